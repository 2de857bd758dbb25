"""Places a program's temporary buffers in one block, where those whose lives do not overlap share room."""

import bisect
from collections.abc import Container, Mapping, Sequence

from tfbridge.backends.gpu.devices.base import rounded
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer


def plan_memory(
    launches: Sequence[Launch], external: Container[Buffer], replaces: Mapping[Buffer, Sequence[Buffer]]
) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer that is not `external`, and the block's size."""
    last_use = {p.buffer: step for step, launch in enumerate(launches) for p in launch.pointers}
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int]] = []
    size = 0
    for step, launch in enumerate(launches):
        used = [
            buffer for buffer in dict.fromkeys(p.buffer for p in launch.pointers) if buffer not in external
        ]
        for buffer in used:
            if buffer in offsets:
                continue
            dying = [x for x in replaces.get(buffer, ()) if x in used and last_use[x] == step]
            if dying:
                offsets[buffer] = offsets[dying[0]]
                last_use[dying[0]] = -1
            else:
                nbytes = rounded(buffer.type.nbytes)
                start = offsets[buffer] = tightest_gap(live, nbytes)
                bisect.insort(live, (start, start + nbytes))
                size = max(size, start + nbytes)
        for buffer in used:
            if last_use[buffer] == step:
                del live[bisect.bisect_left(live, (offsets[buffer], 0))]
    return offsets, size


def tightest_gap(live: Sequence[tuple[int, int]], nbytes: int) -> int:
    ends = [0, *(end for _, end in live)]
    gaps = [(start - end, end) for (start, _), end in zip(live, ends) if start - end >= nbytes]
    return min(gaps)[1] if gaps else ends[-1]
