"""Random bits as a pure function of a key and a position, so that they can be recomputed anywhere."""

from dataclasses import dataclass

import numpy as np

from tfbridge.ir.elementwise import Pointwise
from tfbridge.ir.graph import require
from tfbridge.ir.types import I32, I64, U32, U64, Array, TensorType

WORDS_IN_A_BLOCK = 4

_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
_LOW_HALF, _HALF = np.uint64(2**32 - 1), np.uint64(32)
_BLOCKS_IN_CACHE = 1 << 13


@dataclass(frozen=True)
class Philox(Pointwise):
    """One uint32 of the stream of Philox 4x32-10.

    The operands are the key and the counter's low and high half, all uint64; how many blocks to go on from
    that counter, never negative; and which of the block's four words to take, as int32.
    """

    def infer(self, *operands: TensorType) -> TensorType:
        dtypes = [x.dtype for x in operands]
        valid = dtypes in ([U64, U64, U64, I32, I32], [U64, U64, U64, I64, I32])
        valid &= len({x.shape for x in operands}) == 1
        require(valid, "Philox takes a key, a counter's halves, a block and a word", *operands)
        return TensorType(U32, operands[0].shape)

    def evaluate(self, key: Array, low: Array, high: Array, block: Array, word: Array) -> Array:
        stream, rows = (key, low, high), np.arange(block.size).reshape(block.shape)
        is_one_stream = block.size and not any(any(x.strides) for x in stream)
        if is_one_stream and block.min() >= 0 and (last := int(block.max())) < block.size:
            # Neighbours share a block, which is computed once.
            rows, block = block, np.arange(last + 1)
            key, low, high = (np.broadcast_to(x.flat[0], block.shape) for x in stream)
        operands = [x.reshape(-1) for x in (key, low, high, block)]
        blocks = np.empty((block.size, WORDS_IN_A_BLOCK), U32)
        for start in range(0, block.size, _BLOCKS_IN_CACHE):
            part = slice(start, start + _BLOCKS_IN_CACHE)
            blocks[part] = _blocks(*(x[part] for x in operands))
        return blocks[rows, word & 3]


def _blocks(key: Array, low: Array, high: Array, block: Array) -> Array:
    """A row of four words for each element. Each word is held in 64 bits, where a whole product fits."""
    moved = low + block.astype(U64)
    high = high + (moved < low).astype(U64)
    c0, c1, c2, c3 = moved & _LOW_HALF, moved >> _HALF, high & _LOW_HALF, high >> _HALF
    k0, k1 = key.astype(U32), (key >> _HALF).astype(U32)
    for _ in range(_ROUNDS):
        p0, p2 = c0 * _MULTIPLIERS[0], c2 * _MULTIPLIERS[1]
        c0, c1, c2, c3 = (p2 >> _HALF) ^ c1 ^ k0, p2 & _LOW_HALF, (p0 >> _HALF) ^ c3 ^ k1, p0 & _LOW_HALF
        k0, k1 = k0 + np.uint32(_KEY_STEPS[0]), k1 + np.uint32(_KEY_STEPS[1])
    return np.stack([c0, c1, c2, c3], axis=-1)
