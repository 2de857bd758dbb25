"""Ways to cut a kernel without a product into tiles, so that each large access is coalesced.

A tile spans the leading groups first, and then takes as much of the other axes as its size allows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfbridge.backends.gpu.codegen.contiguity import (
    LONG_RUN,
    Group,
    by_stride,
    crossing_groups,
    heavy_offsets,
    leading_groups,
)
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Sorted
from tfbridge.backends.gpu.target import Target
from tfbridge.ir.index import Axis


class Size(NamedTuple):
    elements: int
    warps: int

    def __str__(self) -> str:
        return f"{self.elements}/{self.warps}"


POINTWISE_SIZES = [Size(2048, 4), Size(4096, 8), Size(1024, 4), Size(8192, 8)]
ROW_SIZES = [Size(2048, 4), Size(1024, 1), Size(1024, 4), Size(4096, 4)]
MANY_ROUNDS_SIZES = [Size(256, 1), Size(512, 1)]
"""Many reductions of short rows need more registers an element, and no warp should wait for another."""
LONG_ROW_SIZES = [*ROW_SIZES, Size(8192, 8), Size(16384, 16)]
LOOPED_SIZES = [Size(2048, 4), Size(4096, 8)]
SMALLEST_SIZE = Size(512, 4)
LONE_SIZE = Size(128, 4)
"""An element for each thread, where few elements take much work each, as in a token's rotary positions."""
MOST_LONE_ELEMENTS, LEAST_LONE_SCALARS = 8192, 24
SERIAL_LINE = 64
SORTED_BY_A_THREAD = [16, 32]

MOST_IN_REGISTERS = 32768
ROWS_IN_A_LINE = 16
"""Where rows are contiguous, and not the reduced axes, a tile must take this many to read whole lines."""
MOST_PADDING = 1.34
"""How far the tiles along an axis may overhang it."""
TINY_KERNEL = 2**16
"""With so few elements, it does not matter whether the chip is filled."""


@dataclass(frozen=True)
class Tiling:
    groups: tuple[Group, ...]
    blocks: tuple[int, ...]
    warps: int


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


class _Tiler:
    """Makes the tilings of a kernel that share their leading groups."""

    def __init__(self, kernel: Kernel, leads: Sequence[Group], target: Target) -> None:
        self._kernel, self._leads, self._enough_blocks = kernel, leads, 2 * target.filling_blocks
        self._others = list(self._other_groups())

    def candidates(self) -> Iterator[tuple[str, Tiling]]:
        kernel = self._kernel
        if not kernel.reduced:
            count = 1 if len(kernel.axes) == 1 else 2 if len(self._leads) == 1 else None
            lone = volume(kernel.axes) <= MOST_LONE_ELEMENTS and len(kernel.scalars) >= LEAST_LONE_SCALARS
            sizes = [LONE_SIZE] if lone else POINTWISE_SIZES[:count]
            yield from ((str(size), self.tiling(size, True)) for size in sizes)
            return
        row = self._padded_row()
        across_rows = bool(self._leads) and self._is_rows(self._leads[0])
        least_tile = row * ROWS_IN_A_LINE if across_rows else row
        fits = least_tile <= MOST_IN_REGISTERS // 2
        for size in ROW_SIZES if fits and not across_rows else LONG_ROW_SIZES:
            if fits and across_rows:
                size = Size(max(size.elements, least_tile), size.warps)
            yield str(size), self.tiling(size, whole_rows=fits)
        if not across_rows and len(kernel.rounds) > 2:
            yield from (
                (str(size), self.tiling(size, True)) for size in MANY_ROUNDS_SIZES if row <= size.elements
            )
        if fits and across_rows and kernel.passes == 1 and kernel.kind is Kind.REDUCTION:
            yield from ((f"looped {size}", self.tiling(size, False)) for size in LOOPED_SIZES)
        if not fits and row <= MOST_IN_REGISTERS:
            yield "in registers", self.tiling(Size(row, 16), whole_rows=True)

    def tiling(self, size: Size, whole_rows: bool) -> Tiling:
        """With `whole_rows`, a row stays in registers. Otherwise the kernel loops over it."""
        elements = size.elements
        if not self._kernel.reduced:
            share = power_of_two(volume(self._kernel.axes)) // self._enough_blocks
            elements = min(elements, max(share, SMALLEST_SIZE.elements))
        blocks = {
            group: 1 if self._is_rows(group) else power_of_two(volume(group)) if whole_rows else 2
            for group in [*self._leads, *self._others]
        }
        self._grow(blocks, self._leads, elements)
        for group in self._others:
            self._grow(blocks, [group], elements)
        taken = math.prod(blocks.values())
        warps = max(taken // (size.elements // size.warps), min(taken // 128, size.warps), 1)
        return Tiling(tuple(reversed(blocks)), tuple(reversed(blocks.values())), min(warps, 32))

    def _grow(self, blocks: dict[Group, int], groups: Sequence[Group], elements: int) -> None:
        """Double the groups' blocks in turn, until the tile is full or none may grow."""
        growing = list(groups)
        while growing and math.prod(blocks.values()) < elements:
            group = growing.pop(0)
            if self._may_double(blocks, group):
                blocks[group] *= 2
                growing.append(group)

    def _may_double(self, blocks: dict[Group, int], group: Group) -> bool:
        block, extent = blocks[group], volume(group)
        padded = -(-extent // (2 * block)) * 2 * block
        if block >= extent or (block >= 16 and padded > MOST_PADDING * extent):
            return False
        needed_to_coalesce = group in self._leads and block < 4
        if not self._kernel.reduced or not self._is_rows(group) or needed_to_coalesce:
            return True
        # More rows in a tile are fewer blocks on the chip.
        count = math.prod(-(-volume(g) // b) for g, b in blocks.items() if self._is_rows(g))
        return count >= self._enough_blocks or volume(self._kernel.axes) <= TINY_KERNEL

    def _is_rows(self, group: Group) -> bool:
        return group[0] in self._kernel.rows

    def _padded_row(self) -> int:
        """The elements of a tile that holds one whole row."""
        spans = [volume(lead) for lead in self._leads if not self._is_rows(lead)]
        return math.prod(map(power_of_two, [*spans, volume(self._kernel.reduced) // math.prod(spans)]))

    def _other_groups(self) -> Iterator[Group]:
        """What the leads leave of the reduced axes, and then of the rows."""
        kernel, led = self._kernel, {axis for lead in self._leads for axis in lead}
        for axes in kernel.reduced, kernel.rows:
            if group := by_stride([axis for axis in axes if axis not in led], heavy_offsets(kernel)[0]):
                *outer, inner = group
                shares_a_load = any(inner not in x.axes and x.axes.intersection(outer) for x in kernel.loads)
                if shares_a_load and inner.extent >= LONG_RUN and inner in kernel.rows:
                    yield from ((inner,), tuple(outer))
                else:
                    yield group


def _leads_by_name(kernel: Kernel) -> dict[str, list[Group]]:
    leads = leading_groups(kernel)
    if kernel.kind is Kind.SCAN:
        rows = [lead for lead in leads if lead[0] in kernel.rows]
        return {"tiled": [*rows, kernel.reduced] if leads and leads[0] in rows else [kernel.reduced, *rows]}
    if not kernel.reduced and (crossed := crossing_groups(kernel)):
        return {"tiled": leads, "crossed": crossed}
    if all(volume(lead) % 16 == 0 for lead in leads):
        return {"tiled": leads}
    # Awkward extents waste lanes in a tile, but not when the kernel walks its main access as one run.
    flat = [lead for lead in leads[:2] if kernel.reduced and lead[0] in kernel.rows]
    if leads[0][0] in kernel.reduced:
        flat.insert(0, by_stride(kernel.reduced, heavy_offsets(kernel)[0]))
    return {"tiled": leads, "flat": flat}


def _sorting(kernel: Kernel, each_thread: int) -> Tiling:
    """Whole rows, as the tile's last dimension."""
    row = by_stride(kernel.reduced, kernel.every(Sorted)[0].place)
    count = min(max(128 * each_thread // volume(row), 1), power_of_two(volume(kernel.rows)))
    warps = min(max(count * volume(row) // each_thread // 32, 1), 32)
    return Tiling((by_stride(kernel.rows, kernel.stores[0].offset), row), (count, volume(row)), warps)


def tilings(kernel: Kernel, target: Target) -> dict[str, Tiling]:
    """The candidates by name, the default first."""
    if kernel.kind is Kind.SORT:
        return {f"{count} a thread": _sorting(kernel, count) for count in SORTED_BY_A_THREAD}
    names: dict[Tiling, str] = {}
    for walk, leads in _leads_by_name(kernel).items():
        for name, tiling in _Tiler(kernel, leads, target).candidates():
            names.setdefault(tiling, f"{walk} {name}")
    return {name: tiling for tiling, name in names.items()}


def serial_tiling(kernel: Kernel, each_thread: int, beside: Sequence[Axis] = ()) -> Tiling:
    """Each lane walks its own rows, one element a turn. Neighbours along `beside` share loads."""
    offset = heavy_offsets(kernel)[0]
    rows = by_stride(kernel.rows, offset)
    lead, others = rows[-1:], sorted(rows[:-1], key=lambda axis: axis in beside)
    elements = 128 * each_thread
    width = min(power_of_two(volume(lead)), SERIAL_LINE if others else elements)
    while width > SERIAL_LINE // 4 and -(-volume(lead) // width) * width > MOST_PADDING * volume(lead):
        width //= 2
    height = min(elements // width, power_of_two(volume(others)))
    return Tiling((by_stride(kernel.reduced, offset), tuple(others), lead), (1, height, width), 4)


def smallest_tiling(kernel: Kernel, target: Target) -> Tiling:
    """One that fits every chip."""
    if kernel.kind is Kind.SORT:
        return _sorting(kernel, SORTED_BY_A_THREAD[0])
    return _Tiler(kernel, _leads_by_name(kernel)["tiled"], target).tiling(SMALLEST_SIZE, whole_rows=False)
