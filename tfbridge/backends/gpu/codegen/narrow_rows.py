"""Writes a product of a few rows with narrow weights in plain arithmetic, as fast as the weights arrive.

A block's threads lie along the depth. Each of its columns is a tensor of its own, so that all have one
layout, nothing passes through shared memory before the sums, and every load is in flight at once.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tfbridge.backends.gpu.codegen.source import Dim, Numbers, Source
from tfbridge.backends.gpu.codegen.tile import Tile
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, position
from tfbridge.backends.gpu.kernel_ir.scalars import Change, Load, Reduction, literal, postorder
from tfbridge.ir.index import Axis, Index


@dataclass(frozen=True)
class RowTiling:
    groups: tuple[tuple[Axis, ...], ...]
    """The rows, the columns, and the outer and the inner depth."""
    columns: int
    """It divides their number."""
    outer: int
    inner: int
    warps: int


def write_narrow_rows(kernel: Kernel, tiling: RowTiling, numbers: Numbers) -> Launch:
    """The kernel has one sum, along its depth."""
    kernel, (row, column, *depth_axes) = kernel.regrouped(tiling.groups)
    share, within = Axis(column.extent // tiling.columns), Axis(tiling.columns)
    depth = list(map(Dim, depth_axes, (tiling.outer, tiling.inner)))
    sides = [Dim(row, power_of_two(row.extent)), Dim(within, tiling.columns)]
    split = Change({column: position([share, within])})
    stores, total = (
        [store.rebuilt(split) for store in kernel.stores],
        split.scalar(kernel.every(Reduction)[0]),
    )
    assert isinstance(total, Reduction)

    source = Source(kernel, numbers)
    blocks = source.open_grid([Dim(share, 1)])
    source.open_whole(sides)
    result, tile = Tile(source, sides), Tile(source, depth)
    for scalar in postorder((x for store in stores for x in store.children), lambda x: x is total):
        if isinstance(scalar, Load) and total not in postorder([scalar]):
            result.value(scalar)

    places = list(itertools.product(range(row.extent), range(within.extent)))
    sums = [source.variable(tile.full(0, total.dtype)) for _ in places]
    with source.loop(depth):
        terms = [Change({row: Index({}, r), within: Index({}, c)}).scalar(total.operand) for r, c in places]
        for scalar in postorder(terms):
            if isinstance(scalar, Load):
                tile.value(scalar)
        for name, term in zip(sums, terms):
            value = tile.value(term)
            if mask := tile.mask(depth_axes):
                value = f"tl.where({mask}, {value}, {tile.value(literal(0, total.dtype))})"
            source.line(f"{name} = {name} + {value}")

    sums += sums[:1] * (sides[0].block * tiling.columns - len(sums))
    stacked = source.variable(_stacked(sums))
    for axis in reversed(range(len(tile.shape))):
        stacked = source.variable(f"rows.sum_along({stacked}, {axis})")
    result.define(total, source.variable(f"tl.reshape({stacked}, {result.shape})"))
    for store in stores:
        result.store(store)
    return source.finish(blocks, tiling.warps, contract=True)


def _stacked(names: Sequence[str]) -> str:
    """Along new last axes of two, which stay in each thread's registers."""
    return names[0] if len(names) == 1 else f"tl.join({_stacked(names[::2])}, {_stacked(names[1::2])})"
