"""Places a program's temporary buffers in one block, where those whose lives do not overlap share room."""

import bisect
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TypeVar

from tfbridge.backends.gpu.devices.base import rounded
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer

T = TypeVar("T")


def plan_memory(
    launches: Sequence[Launch], external: Container[Buffer], replaces: Mapping[Buffer, Sequence[Buffer]]
) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer that is not `external`, and the block's size."""
    uses = [[p.buffer for p in launch.pointers if p.buffer not in external] for launch in launches]
    return share_block(uses, lambda buffer: buffer.type.nbytes, replaces)


def share_block(
    uses: Sequence[Sequence[T]], nbytes_of: Callable[[T], int], replaces: Mapping[T, Sequence[T]]
) -> tuple[dict[T, int], int]:
    """Each buffer lives from the first step that uses it to the last."""
    last_use = {buffer: step for step, used in enumerate(uses) for buffer in used}
    offsets: dict[T, int] = {}
    live: list[tuple[int, int]] = []
    size = 0
    for step, used in enumerate(map(dict.fromkeys, uses)):
        for buffer in used:
            if buffer in offsets:
                continue
            dying = [x for x in replaces.get(buffer, ()) if x in used and last_use[x] == step]
            if dying:
                offsets[buffer] = offsets[dying[0]]
                last_use[dying[0]] = -1
            else:
                nbytes = rounded(nbytes_of(buffer))
                start = offsets[buffer] = _tightest_gap(live, nbytes)
                bisect.insort(live, (start, start + nbytes))
                size = max(size, start + nbytes)
        for buffer in used:
            if last_use[buffer] == step:
                del live[bisect.bisect_left(live, (offsets[buffer], 0))]
    return offsets, size


def _tightest_gap(live: Sequence[tuple[int, int]], nbytes: int) -> int:
    ends = [0, *(end for _, end in live)]
    gaps = [(start - end, end) for (start, _), end in zip(live, ends) if start - end >= nbytes]
    return min(gaps)[1] if gaps else ends[-1]
