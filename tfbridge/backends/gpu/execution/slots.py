"""Places an outline's slots in one block."""

from collections.abc import Mapping

from tfbridge.backends.gpu.execution.memory_plan import share_block
from tfbridge.backends.gpu.outline.tasks import Outline, Slot, every_task, own_slots


def plan_slots(outline: Outline, elsewhere: Mapping[Slot, int]) -> tuple[dict[Slot, int], int]:
    """The offset of each slot, and the block's size. A slot that a loop uses lives as long as the loop."""
    apart = {*outline.inputs, *elsewhere}
    uses = [
        [slot for task in every_task([outer]) for slot in own_slots(task) if slot not in apart]
        for outer in [*outline.tasks, outline.ending]
    ]
    return share_block(uses, lambda slot: max(slot.type.nbytes, 1), {})
