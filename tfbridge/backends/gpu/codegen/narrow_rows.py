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
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, bytes_touched, position
from tfbridge.backends.gpu.kernel_ir.scalars import Change, Load, Reduction, literal, postorder
from tfbridge.ir.index import Axis, Index
from tfbridge.ir.types import EIGHT_BITS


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
    """The kernel has a sum along its depth, or one for each slice of its columns."""
    kernel, (row, column, *depth_axes) = kernel.regrouped(tiling.groups)
    share, within = Axis(column.extent // tiling.columns), Axis(tiling.columns)
    depth = list(map(Dim, depth_axes, (tiling.outer, tiling.inner)))
    sides = [Dim(row, power_of_two(row.extent)), Dim(within, tiling.columns)]
    shared = kernel.substituted({column: position([share, within])})
    stores, totals = shared.stores, shared.every(Reduction)
    dtype = totals[0].dtype

    source = Source(kernel, numbers)
    if (weights := max(kernel.loads, key=bytes_touched)).dtype in EIGHT_BITS:
        source.prefetch(weights.buffer)  # Packed weights gain nothing: their arithmetic takes the time.
    blocks = source.open_grid([Dim(share, 1)])
    source.open_whole(sides)
    result, tile = Tile(source, sides), Tile(source, depth)
    for scalar in postorder((x for store in stores for x in store.children), lambda x: x in totals):
        if isinstance(scalar, Load) and set(totals).isdisjoint(postorder([scalar])):
            result.value(scalar)

    points = itertools.product(range(row.extent), range(within.extent))
    places = [Change({row: Index({}, r), within: Index({}, c)}) for r, c in points]
    sums = [[source.variable(tile.full(0, dtype)) for _ in places] for _ in totals]
    with source.loop(depth):
        terms = [place.scalar(total.operand) for total in totals for place in places]
        for scalar in postorder(terms):
            if isinstance(scalar, Load):
                tile.value(scalar)
        for name, term in zip(itertools.chain(*sums), terms):
            value = tile.value(term)
            if mask := tile.mask(depth_axes):
                value = f"tl.where({mask}, {value}, {tile.value(literal(0, dtype))})"
            source.line(f"{name} = {name} + {value}")

    stacked = source.variable(_stacked([_stacked(each) for each in sums]))
    for axis in reversed(range(len(tile.shape))):
        stacked = source.variable(f"rows.sum_along({stacked}, {axis})")
    for number, total in enumerate(totals):
        part = source.picked(stacked, number, len(totals))
        result.define(total, source.variable(f"tl.reshape({part}, {result.shape})"))
    for store in stores:
        result.store(store)
    return source.finish(blocks, tiling.warps, contract=True)


def _stacked(names: Sequence[str]) -> str:
    """Along new last axes of two, which stay in each thread's registers. The first fills any gap."""
    names = [*names, *[names[0]] * (power_of_two(len(names)) - len(names))]
    return names[0] if len(names) == 1 else f"tl.join({_stacked(names[::2])}, {_stacked(names[1::2])})"
