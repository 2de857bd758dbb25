"""Places an outline's slots in one block."""

import bisect
from collections.abc import Mapping

from tfbridge.backends.gpu.devices.base import rounded
from tfbridge.backends.gpu.execution.memory_plan import tightest_gap
from tfbridge.backends.gpu.outline.tasks import Outline, Slot, every_task, own_slots


def plan_slots(outline: Outline, elsewhere: Mapping[Slot, int]) -> tuple[dict[Slot, int], int]:
    """The offset of each slot, and the block's size. A slot that a loop uses lives as long as the loop."""
    apart = {*outline.inputs, *elsewhere}
    uses = [
        dict.fromkeys(slot for task in every_task([outer]) for slot in own_slots(task) if slot not in apart)
        for outer in [*outline.tasks, outline.ending]
    ]
    last_use = {slot: time for time, slots in enumerate(uses) for slot in slots}
    offsets: dict[Slot, int] = {}
    live: list[tuple[int, int]] = []
    size = 0
    for time, slots in enumerate(uses):
        for slot in slots:
            if slot not in offsets:
                start = offsets[slot] = tightest_gap(live, nbytes := rounded(max(slot.type.nbytes, 1)))
                bisect.insort(live, (start, start + nbytes))
                size = max(size, start + nbytes)
        for slot in slots:
            if last_use[slot] == time:
                del live[bisect.bisect_left(live, (offsets[slot], 0))]
    return offsets, size
