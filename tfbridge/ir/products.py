"""Matrix products. Half types accumulate in float32. int8 gives int32, and float8 gives float32."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tfbridge.ir.graph import Op, require
from tfbridge.ir.types import (
    FLOAT8S,
    NUMBERS,
    Array,
    Shape,
    TensorType,
    format_shape,
    product_dtype,
    summable,
    summed,
)


@dataclass(frozen=True)
class Layout:
    """How a product reads or writes a tensor: as a row-major array whose axes are these labels.

    The tensor's own shape does not matter, so a reshape is free, a transpose reorders the labels,
    and a broadcast leaves one out.
    """

    labels: tuple[int, ...]
    conjugate: bool = False

    def __repr__(self) -> str:
        names = (chr(ord("a") + label) if label < 26 else f"<{label}>" for label in self.labels)
        return "".join(names) + "*" * self.conjugate


@dataclass(frozen=True, repr=False)
class BatchMatMulTranspose(Op):
    """A batched product whose operands and result each go through a layout.

    Label i runs over `extents[i]` values. It is a batch label if all three layouts have it, a row label
    if y lacks it, a column label if x lacks it, and contracted if the result lacks it.
    """

    extents: Shape
    x: Layout
    y: Layout
    out: Layout
    shape: Shape

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(i for i in self.out.labels if i in self.x.labels and i in self.y.labels)

    @property
    def rows(self) -> tuple[int, ...]:
        return tuple(i for i in self.out.labels if i not in self.y.labels)

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(i for i in self.out.labels if i not in self.x.labels)

    @property
    def contracted(self) -> tuple[int, ...]:
        return tuple(i for i in self.x.labels if i not in self.out.labels)

    def sizes(self, labels: Iterable[int]) -> Shape:
        return tuple(self.extents[label] for label in labels)

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        alike = x.dtype == y.dtype and x.dtype in NUMBERS | FLOAT8S
        require(alike, "a product takes numbers of one dtype", x, y)
        layouts = self.x, self.y, self.out
        for layout, size in zip(layouts, (x.size, y.size, math.prod(self.shape))):
            fits = (
                len(set(layout.labels)) == len(layout.labels) and math.prod(self.sizes(layout.labels)) == size
            )
            require(fits, "a layout covers its tensor once", self, x, y)
        for label in range(len(self.extents)):
            require(sum(label in layout.labels for layout in layouts) > 1, "two layouts share a label", self)
        require(not self.out.conjugate, "only operands are conjugated", self)
        return TensorType(product_dtype(x.dtype), self.shape)

    def evaluate(self, x: Array, y: Array) -> Array:
        left = self._matrices(x, self.x, self.rows, self.contracted)
        right = self._matrices(y, self.y, self.contracted, self.columns)
        labels = self.batch + self.rows + self.columns
        result = summed(np.matmul(left, right), x.dtype).reshape(self.sizes(labels))
        return result.transpose([labels.index(label) for label in self.out.labels]).reshape(self.shape)

    def _matrices(self, x: Array, layout: Layout, rows: tuple[int, ...], columns: tuple[int, ...]) -> Array:
        groups = self.batch, rows, columns
        x = summable(x, math.prod(self.sizes(self.contracted))).reshape(self.sizes(layout.labels))
        x = x.transpose([layout.labels.index(label) for group in groups for label in group])
        x = x.reshape([math.prod(self.sizes(group)) for group in groups])
        return x.conj() if layout.conjugate else x

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.x},{self.y}->{self.out}, extents={format_shape(self.extents)})"


@dataclass(frozen=True, repr=False)
class Dot(BatchMatMulTranspose):
    """The product of two matrices, either of which may be read transposed."""

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        require(x.rank == y.rank == len(self.shape) == 2 and not self.batch, "Dot takes matrices", x, y, self)
        return super().infer(x, y)
