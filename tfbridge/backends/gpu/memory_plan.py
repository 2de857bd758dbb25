"""Places a program's temporary buffers in one block, where those whose lives do not overlap share room."""

import bisect
from collections.abc import Container, Sequence

from tfbridge.backends.gpu.calls import Launch
from tfbridge.backends.gpu.scalars import Buffer

GRAIN = 256


def rounded(nbytes: int) -> int:
    return -(-nbytes // GRAIN) * GRAIN


def plan_memory(launches: Sequence[Launch], external: Container[Buffer]) -> tuple[dict[Buffer, int], int]:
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
            if buffer not in offsets:
                nbytes = rounded(buffer.type.nbytes)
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
