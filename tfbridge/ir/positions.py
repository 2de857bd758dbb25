"""Reads and writes a block of a tensor at a position that only the run knows.

Both ops take an int32 scalar for each of `axes`: where the block starts. A start is clamped, so that the
block lies inside the tensor. Along every other axis the block is whole. With `inside`, a check fails the
call unless the block lies inside as it is, so that passes need not allow for the clamp.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tfbridge.ir.control import POSITION
from tfbridge.ir.graph import Op, require
from tfbridge.ir.types import Array, Axes, Shape, TensorType


def _require_block(x: TensorType, block: Shape, axes: Axes, starts: Sequence[TensorType]) -> None:
    ordered = list(axes) == sorted(set(axes).intersection(range(x.rank)))
    require(ordered and list(starts) == [POSITION] * len(axes), "one int32 start for each axis", axes, starts)
    fits = len(block) == x.rank and all(
        0 <= size <= whole if axis in axes else size == whole
        for axis, (size, whole) in enumerate(zip(block, x.shape))
    )
    require(fits, "the block fits, and is whole along the axes without a start", x, block, axes)


def _place(shape: Shape, block: Shape, axes: Axes, starts: Sequence[Array]) -> tuple[object, ...]:
    place = [slice(None)] * len(shape)
    for axis, start in zip(axes, starts):
        first = min(max(int(start), 0), shape[axis] - block[axis])
        place[axis] = slice(first, first + block[axis])
    return (*place, ...)


@dataclass(frozen=True)
class DynamicSlice(Op):
    axes: Axes
    shape: Shape
    inside: bool = False

    def infer(self, x: TensorType, *starts: TensorType) -> TensorType:
        _require_block(x, self.shape, self.axes, starts)
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array, *starts: Array) -> Array:
        # A view would keep the next DynamicUpdate from writing in place.
        return x[_place(x.shape, self.shape, self.axes, starts)].copy()  # type: ignore[index]


@dataclass(frozen=True)
class DynamicUpdate(Op):
    """The first input, with the second in the block's place."""

    axes: Axes
    inside: bool = False

    def infer(self, x: TensorType, update: TensorType, *starts: TensorType) -> TensorType:
        require(x.dtype == update.dtype, "an update has its tensor's dtype", x, update)
        _require_block(x, update.shape, self.axes, starts)
        return x

    def evaluate(self, x: Array, update: Array, *starts: Array) -> Array:
        return self.overwrite(x.copy(), update, *starts)

    def overwrite(self, x: Array, update: Array, *starts: Array) -> Array:
        x[_place(x.shape, update.shape, self.axes, starts)] = update  # type: ignore[index]
        return x
