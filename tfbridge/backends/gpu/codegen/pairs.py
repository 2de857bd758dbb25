"""Finds the loads that take the two halves of one 64-bit word, as those of a complex number's parts do.

Apart, each has a stride of two, and so cannot be widened.
"""

from collections.abc import Iterable

from tfbridge.backends.gpu.kernel_ir.scalars import Load


def first_halves(loads: Iterable[Load]) -> dict[Load, Load]:
    """For each load of a pair, that of the lower address."""
    by_place = {(x.buffer, x.offset, x.guard): x for x in loads if x.dtype.itemsize == 4 and _keeps_parity(x)}
    firsts = {}
    for (buffer, offset, guard), x in by_place.items():
        if offset.constant % 2 == 0 and (second := by_place.get((buffer, offset + 1, guard))):
            firsts[x] = firsts[second] = x
    return firsts


def _keeps_parity(x: Load) -> bool:
    return bool(x.offset.terms) and all(weight % 2 == 0 for weight in x.offset.terms.values())
