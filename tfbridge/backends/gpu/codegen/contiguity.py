"""Finds the directions in which a kernel's large accesses run through memory."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, bytes_touched, volume
from tfbridge.ir.index import Axis, Index

Group: TypeAlias = tuple[Axis, ...]
"""Axes that a kernel walks as one, the last fastest."""

LONG_RUN = 128
"""Contiguous elements beyond which a longer run gains nothing."""
MOST_DIRECTIONS = 3
VECTOR = 8
"""The most elements that one instruction loads."""


def by_stride(axes: Sequence[Axis], offset: Index) -> Group:
    """The axes in the order in which `offset` lays them out; those that it ignores come first."""
    return tuple(sorted(axes, key=lambda axis: -(abs(offset.stride(axis)) or math.inf)))


@lru_cache(16)
def heavy_offsets(kernel: Kernel) -> list[Index]:
    """The offsets of the accesses that decide the kernel's speed, the largest first."""
    accesses = sorted(kernel.accesses, key=lambda access: -bytes_touched(access))
    return [a.offset for a in accesses if 8 * bytes_touched(a) >= bytes_touched(accesses[0])]


def _run(kernel: Kernel, offset: Index) -> list[Axis]:
    """From the axis with the smallest stride outward, for as long as there is no gap."""
    axes = [axis for axis in reversed(by_stride(kernel.axes, offset)) if offset.stride(axis)]
    run = axes[:1]
    for axis in axes[1:]:
        if abs(offset.stride(axis)) != abs(offset.stride(run[-1])) * run[-1].extent:
            break
        run.append(axis)
    return run


def _directions(kernel: Kernel) -> list[list[Axis]]:
    """For each axis that is innermost in a heavy access, the run of the heaviest such access."""
    runs: dict[Axis, list[Axis]] = {}
    for offset in heavy_offsets(kernel):
        if run := _run(kernel, offset):
            runs.setdefault(run[0], run)
    return list(runs.values())[:MOST_DIRECTIONS]


def leading_groups(kernel: Kernel) -> list[Group]:
    """The axes that a tile should span, so that it reads and writes whole lines in each direction.

    A group is all rows or all reduced axes. An axis that continues a run in the other kind comes last.
    """
    runs = _directions(kernel)
    taken = {run[0] for run in runs}
    groups: list[Group] = []
    continuations: list[Group] = []
    for innermost, *outer in runs:
        group: Group = (innermost,)
        for axis in outer:
            long_enough = volume(group) >= LONG_RUN or (len(runs) == 1 and volume(group) % VECTOR == 0)
            if axis in taken or long_enough:
                break
            taken.add(axis)
            if (axis in kernel.rows) != (innermost in kernel.rows):
                continuations.append((axis,))
                break
            group = (axis, *group)
        groups.append(group)
    return groups + continuations


def crossing_groups(kernel: Kernel) -> list[Group]:
    """For accesses that share a very short innermost axis, as complex numbers do, and then part ways."""
    offsets = sorted(heavy_offsets(kernel), key=lambda offset: offset != kernel.stores[0].offset)
    runs = [run for offset in offsets if len(run := _run(kernel, offset)) > 1]
    innermost, seconds = {run[0] for run in runs}, dict.fromkeys(run[1] for run in runs)
    if len(innermost) != 1 or len(seconds) < 2 or volume(innermost) >= VECTOR:
        return []
    return [(axis,) for axis in (*innermost, *seconds)]
