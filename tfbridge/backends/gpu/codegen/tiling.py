"""Ways to cut a kernel without a product into tiles, so that each large access is coalesced."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tfbridge.backends.gpu.kernel import Kernel, Kind, bytes_touched, volume
from tfbridge.backends.gpu.target import Target
from tfbridge.ir.index import Axis, Index

Group: TypeAlias = tuple[Axis, ...]
"""Axes that a kernel walks as one, the last fastest."""

LONG_RUN = 128
"""Contiguous elements beyond which a longer run gains nothing."""
MOST_IN_REGISTERS = 32768
POINTWISE_TILES = [(2048, 4), (4096, 8), (1024, 4), (8192, 8)]
ROW_TILES = [(2048, 4), (1024, 1), (1024, 4), (4096, 4), (8192, 8), (16384, 16)]
LOOPED_TILES = [(2048, 4), (4096, 8)]


@dataclass(frozen=True)
class Tiling:
    groups: tuple[Group, ...]
    blocks: tuple[int, ...]
    warps: int


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def by_stride(axes: Sequence[Axis], offset: Index) -> Group:
    """The axes in the order in which `offset` lays them out; those that it ignores come first."""
    return tuple(sorted(axes, key=lambda axis: -(abs(offset.stride(axis)) or math.inf)))


def heavy_offsets(kernel: Kernel) -> list[Index]:
    """The offsets of the accesses that decide the kernel's speed, the largest first."""
    accesses = sorted(kernel.accesses, key=lambda access: -bytes_touched(access))
    return [a.offset for a in accesses if 8 * bytes_touched(a) >= bytes_touched(accesses[0])]


def _contiguous_axes(kernel: Kernel, offset: Index) -> list[Axis]:
    """From the axis with the smallest stride outward, for as long as there is no gap."""
    axes = [axis for axis in reversed(by_stride(kernel.axes, offset)) if offset.stride(axis)]
    run = axes[:1]
    for axis in axes[1:]:
        if abs(offset.stride(axis)) != abs(offset.stride(run[-1])) * run[-1].extent:
            break
        run.append(axis)
    return run


def _leading_groups(kernel: Kernel) -> list[Group]:
    """For each direction in which memory is contiguous, the axes that a tile should span."""
    runs = {
        run[0]: run for offset in reversed(heavy_offsets(kernel)) if (run := _contiguous_axes(kernel, offset))
    }
    order = [run[0] for offset in heavy_offsets(kernel) if (run := _contiguous_axes(kernel, offset))]
    leads = list(dict.fromkeys(order))[:3]
    taken = set(leads)
    groups, continuations = [], []
    for lead in leads:
        group = [lead]
        for axis in runs[lead][1:]:
            if axis in taken or volume(group) >= LONG_RUN or (len(leads) == 1 and volume(group) % 8 == 0):
                break
            taken.add(axis)
            if (axis in kernel.rows) != (lead in kernel.rows):
                continuations.append((axis,))
                break
            group.insert(0, axis)
        groups.append(tuple(group))
    return groups + continuations


class _Grower:
    """Doubles blocks until the tile is full."""

    def __init__(self, kernel: Kernel, groups: Sequence[Group], size: int, target: Target) -> None:
        self.kernel, self.size, self.target = kernel, size, target
        self.blocks = dict.fromkeys(groups, 1)

    def grow(self, groups: Sequence[Group], coalescing: bool) -> None:
        while groups := [group for group in groups if self._double(group, coalescing)]:
            pass

    def _double(self, group: Group, coalescing: bool) -> bool:
        block, extent = self.blocks[group], volume(group)
        wasteful = block >= 16 and -(-extent // (2 * block)) * 2 * block > 1.34 * extent
        if block >= extent or wasteful or math.prod(self.blocks.values()) >= self.size:
            return False
        if group[0] in self.kernel.rows and self.kernel.reduced and not (coalescing and block < 4):
            programs = math.prod(
                -(-volume(g) // b) for g, b in self.blocks.items() if g[0] in self.kernel.rows
            )
            if programs < 2 * self.target.filling_blocks and volume(self.kernel.axes) > 2**16:
                return False
        self.blocks[group] *= 2
        return True


def _parted(kernel: Kernel, group: Group) -> list[Group]:
    """A long innermost axis apart from the others, if that lets a whole tile share a load."""
    inner, outer = group[-1], group[:-1]
    shared = any(inner not in load.axes and not load.axes.isdisjoint(outer) for load in kernel.loads)
    return [(inner,), outer] if shared and inner.extent >= LONG_RUN and inner in kernel.rows else [group]


def _tiling(
    kernel: Kernel, leads: Sequence[Group], size: int, warps: int, in_registers: bool, target: Target
) -> Tiling:
    main = heavy_offsets(kernel)[0]
    others = [
        [a for a in axes if not any(a in lead for lead in leads)] for axes in (kernel.reduced, kernel.rows)
    ]
    rest = [part for axes in others if axes for part in _parted(kernel, by_stride(axes, main))]
    groups = [*leads, *rest]
    per_warp = size // warps
    if not kernel.reduced:
        size = min(size, max(power_of_two(volume(kernel.axes)) // (2 * target.filling_blocks), 512))
    grower = _Grower(kernel, groups, size, target)
    for group in groups:
        if group[0] in kernel.reduced:
            grower.blocks[group] = power_of_two(volume(group)) if in_registers else 2
    grower.grow(leads, coalescing=True)
    for group in rest:
        grower.grow([group], coalescing=False)
    elements = math.prod(grower.blocks.values())
    warps = min(max(elements // per_warp, min(elements // 128, warps), 1), 32)
    return Tiling(tuple(reversed(groups)), tuple(reversed(grower.blocks.values())), warps)


def _leading_choices(kernel: Kernel) -> dict[str, list[Group]]:
    leads = _leading_groups(kernel)
    if kernel.kind is Kind.SCAN:
        rows = [lead for lead in leads if lead[0] in kernel.rows]
        return {
            "tiled": [kernel.reduced, *rows] if not leads or leads[0] not in rows else [*rows, kernel.reduced]
        }
    choices = {"tiled": leads}
    if any(volume(lead) % 16 for lead in leads):
        # Awkward extents waste lanes in a tile, but not when the kernel walks its main access as one run.
        choices["flat"] = [lead for lead in leads[:2] if kernel.reduced and lead[0] in kernel.rows]
        if kernel.reduced and leads[0][0] in kernel.reduced:
            choices["flat"].insert(0, by_stride(kernel.reduced, heavy_offsets(kernel)[0]))
    return choices


def smallest_tiling(kernel: Kernel, target: Target) -> Tiling:
    """One that fits every chip."""
    return _tiling(kernel, next(iter(_leading_choices(kernel).values())), 512, 4, False, target)


def tilings(kernel: Kernel, target: Target) -> dict[str, Tiling]:
    """The candidates by name, the default first."""
    found: dict[Tiling, str] = {}
    for name, leads in _leading_choices(kernel).items():
        spans = [lead for lead in leads if lead[0] in kernel.reduced]
        unspanned = volume(kernel.reduced) // math.prod(map(volume, spans))
        row = math.prod(power_of_two(n) for n in (*map(volume, spans), unspanned))
        transposed = (
            bool(leads) and any(lead[0] in kernel.rows for lead in leads) and leads[0][0] in kernel.rows
        )
        in_registers = row * (16 if transposed else 1) <= MOST_IN_REGISTERS // 2
        sizes = POINTWISE_TILES[: 1 if len(kernel.axes) == 1 else 2 if len(leads) == 1 else None]
        if kernel.reduced:
            sizes = ROW_TILES[:4] if in_registers and not transposed else ROW_TILES
        for size, warps in sizes:
            size = max(size, 16 * row) if transposed and in_registers and kernel.reduced else size
            found.setdefault(
                _tiling(kernel, leads, size, warps, in_registers, target), f"{name} {size}/{warps}"
            )
        if in_registers and transposed and kernel.passes == 1 and kernel.kind is Kind.REDUCTION:
            for size, warps in LOOPED_TILES:
                found.setdefault(
                    _tiling(kernel, leads, size, warps, False, target), f"{name} looped {size}/{warps}"
                )
        if not in_registers and row <= MOST_IN_REGISTERS:
            found.setdefault(_tiling(kernel, leads, row, 16, True, target), f"{name} in registers")
    return {name: tiling for tiling, name in found.items()}
