"""A product with weights of four or eight bits, which stay packed until they are multiplied."""

from dataclasses import dataclass

import numpy as np

from tfbridge.ir.graph import Op, require
from tfbridge.ir.types import F32, HALVES, I16, I32, Array, TensorType

WORD_BITS = 32


@dataclass(frozen=True)
class PackedProduct(Op):
    """(x, words, zeros) or (x, words, zeros, scales) -> x @ ((fields - zeros) * scales).T, in float32.

    x is [rows, depth]. Zeros and scales are [columns, groups], for equal groups along the depth.
    Words are [columns, blocks, width]: field j of word i, counted from the lowest bits and unsigned, is for
    element j * width + i of its block. So one field of neighbouring words meets neighbouring elements of x.
    A kernel may round each weight to x's dtype.
    """

    bits: int

    @property
    def fields(self) -> int:
        return WORD_BITS // self.bits

    def infer(self, x: TensorType, words: TensorType, zeros: TensorType, *scales: TensorType) -> TensorType:
        seen = x, words, zeros, *scales
        require((x.rank, words.rank, zeros.rank) == (2, 3, 2), "a packed product takes matrices", *seen)
        dtypes = words.dtype == I32 and zeros.dtype == I16 and {x.dtype, *(s.dtype for s in scales)}
        require(bool(dtypes and dtypes <= HALVES | {F32}), "the dtypes must suit a packed product", *seen)
        columns, blocks, width = words.shape
        fits = x.shape[1] == blocks * width * self.fields and zeros.shape[0] == columns
        grouped = blocks % zeros.shape[1] == 0 and all(s.shape == zeros.shape for s in scales)
        require(fits and grouped, "the words cover the depth, and a group is whole blocks", *seen)
        return TensorType(F32, (x.shape[0], columns))

    def evaluate(self, x: Array, words: Array, zeros: Array, *scales: Array) -> Array:
        shifts = np.arange(0, WORD_BITS, self.bits, dtype=I32)[:, None]
        fields = (words[:, :, None] >> shifts & (1 << self.bits) - 1).reshape(*zeros.shape, -1)
        weights = (fields - zeros[..., None]).astype(F32)
        for scale in scales:
            weights *= scale.astype(F32)[..., None]
        return x.astype(F32) @ weights.reshape(len(words), -1).T
