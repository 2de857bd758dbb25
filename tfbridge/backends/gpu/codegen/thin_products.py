"""Writes a product of a few rows with a large matrix, whose time is that of reading the matrix.

Each block takes a few columns through their whole depth, so no second kernel has to add parts. Where the
work after the product combines slices of the columns, a block takes the same columns of each slice.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tfbridge.backends.gpu.codegen.contiguity import Group, by_stride
from tfbridge.backends.gpu.codegen.matrices import innermost
from tfbridge.backends.gpu.codegen.products import dot, dot_operand
from tfbridge.backends.gpu.codegen.source import Dim, Numbers, Source
from tfbridge.backends.gpu.codegen.tile import Tile
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.fusion.sliced_products import slice_number
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Bound,
    Change,
    Contraction,
    Load,
    Reduction,
    cast,
    load,
    needed,
    postorder,
)
from tfbridge.ir.index import Axis, Index
from tfbridge.ir.types import F32


@dataclass(frozen=True)
class ThinTiling:
    rows: int
    """With 1, the tensor cores are not used."""
    columns: int
    """Of all slices together."""
    depth: int
    warps: int
    stages: int
    splits: int = 1
    """Among how many warps a step's depth is shared. The steps must then divide the depth."""

    def __str__(self) -> str:
        return "x".join(map(str, vars(self).values()))


class Thin(NamedTuple):
    """`few` is [rows, depth], and `matrix` is [slices, columns, depth]."""

    few: Load
    matrix: Load
    rows: Group
    slices: Group
    columns: Group
    depth: Group

    @property
    def along_depth(self) -> bool:
        """Whether the matrix is contiguous in that direction."""
        return innermost(self.matrix) in self.depth


def read_thin(kernel: Kernel) -> Thin | None:
    (contraction,) = kernel.every(Contraction)
    operands = [x for x in contraction.operands if isinstance(x, Load)]
    slices = tuple(axis for axis in kernel.reduced if axis not in contraction.over)
    if len(operands) < 2 or contraction.x.axes & contraction.y.axes != contraction.over:
        return None
    few, matrix = sorted(operands, key=lambda x: (not x.axes.isdisjoint(slices), volume(x.axes)))
    if matrix.guard or not matrix.offset.is_affine:
        return None
    rows = by_stride([axis for axis in kernel.rows if axis not in matrix.axes], few.offset)
    columns = by_stride([axis for axis in kernel.rows if axis in matrix.axes], matrix.offset)
    depth = by_stride([axis for axis in kernel.reduced if axis in contraction.over], matrix.offset)
    return Thin(few, matrix, rows, slices, columns, depth)


class _Writer:
    """The tensor cores see the slices of a tile's columns as one `side`."""

    def __init__(self, kernel: Kernel, found: Thin, tiling: ThinTiling, numbers: Numbers) -> None:
        order = 1 if kernel.every(Contraction)[0].x is found.few else -1
        self._kernel, axes = kernel.regrouped([found.rows, found.slices, found.columns, found.depth])
        (self._contraction,) = self._kernel.every(Contraction)
        self._few, self._matrix = self._contraction.operands[::order]
        self._tiling, self._along_depth, self._depth = tiling, found.along_depth, axes[3]
        count = power_of_two(axes[1].extent)
        self._rows, self._slices, self._columns = map(
            Dim, axes, (tiling.rows, count, tiling.columns // count)
        )
        self._side = Dim(Axis(self._columns.tiles * tiling.columns), tiling.columns)
        self.source = source = Source(self._kernel, numbers)
        self.blocks = source.open_grid([self._columns, self._rows])
        source.open_at([self._side, self._rows], source.block_number)
        source.open_whole([self._slices])
        dims = [self._rows, self._slices, self._columns]
        self._result = Tile(source, dims[::-1] if self._along_depth else dims)

    def _matrix_at(self, depth: Index) -> Load:
        lane, count, width = self._side.axis.index, self._slices.block, self._columns.block
        if self._along_depth:
            number, column = lane % count, lane // count
        else:
            number, column = lane // width % count, lane // self._side.block * width + lane % width
        assert isinstance(self._matrix, Load)
        change = Change({self._slices.axis: number, self._columns.axis: column, self._depth: depth})
        guard = needed([Bound(number, self._slices.axis.extent), Bound(column, self._columns.axis.extent)])
        return load(self._matrix.buffer, change.index(self._matrix.offset), guard)

    def load_for_later(self) -> None:
        """What the work after the product reads arrives while the product runs."""
        stored = (child for store in self._kernel.stores for child in store.children)
        for scalar in postorder(stored, lambda x: x is self._contraction):
            if isinstance(scalar, Load) and self._contraction not in postorder([scalar]):
                self._result.value(scalar)

    def add_up(self) -> str:
        source, depth = self.source, Dim(self._depth, self._tiling.depth)
        tile = Tile(source, [self._side, depth], zero_fill=True)
        total = source.variable(f"tl.full({tile.shape}, 0, tl.float32)")
        with source.loop([depth]):
            terms = [tile.value(cast(x, F32)) for x in (self._matrix_at(self._depth.index), self._few)]
            source.line(f"{total} = {total} + {' * '.join(terms)}")
        return source.let(f"rows.sum_along({total}, 1)")

    def multiply(self, tf32: bool, rounded: bool) -> str:
        source, tiling, side, rows = self.source, self._tiling, self._side, self._rows
        axes = [Axis(1), Axis(1), self._depth]
        if tiling.splits > 1:
            axes = [
                *map(Axis, (self._depth.extent // tiling.depth, tiling.splits, tiling.depth // tiling.splits))
            ]
        steps, splits, depth = map(Dim, axes, (1, tiling.splits, tiling.depth // tiling.splits))
        operands = self._matrix_at(position(axes)), Change({self._depth: position(axes)}).scalar(self._few)
        order = 1 if self._along_depth else -1
        (x, y), (first, second) = operands[::order], (side, rows)[::order]
        total = source.variable(f"tl.full({Tile(source, [splits, first, second]).shape}, 0, tl.float32)")
        with source.loop([steps, splits, depth], rolled=True):
            left = dot_operand(source, x, [splits, first, depth])
            right = dot_operand(source, y, [splits, depth, second])
            source.line(f"{total} = {dot(left, right, total, tf32, (rounded, False)[::order])}")
        return source.let(f"rows.sum_along({total}, 0)") if tiling.splits > 1 else total

    def store(self, total: str) -> None:
        whole = self.source.variable(f"tl.reshape({total}, {self._result.shape})")
        self._result.define(self._contraction, whole)
        for pick in self._kernel.every(Reduction):
            self._result.define(pick, self._slice(whole, slice_number(pick)))
        for store in self._kernel.stores:
            self._result.store(store)

    def _slice(self, whole: str, number: int) -> str:
        """A sum along the slices would leave every warp with all of the work that follows."""
        let, at = self.source.let, self._result.dims.index(self._slices)
        others = [n for n in range(len(self._result.dims)) if n != at]
        bits = range(self._slices.block.bit_length() - 1)
        shape = [*(self._result.shape[n] for n in others), *(2 for _ in bits)]
        stacked = let(f"tl.reshape(tl.permute({whole}, {[*others, at]}), {shape})")
        return let(f"tl.expand_dims({self.source.picked(stacked, number, self._slices.block)}, {at})")


def write_thin(kernel: Kernel, tiling: ThinTiling, tf32: bool, packed: bool, numbers: Numbers) -> Launch:
    """A `packed` matrix is in TF32 already."""
    found = read_thin(kernel)
    assert found
    writer = _Writer(kernel, found, tiling, numbers)
    writer.load_for_later()
    writer.store(writer.add_up() if tiling.rows == 1 else writer.multiply(tf32, packed))
    return writer.source.finish(writer.blocks, tiling.warps, tiling.stages, contract=True)
