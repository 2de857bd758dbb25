"""Finds how far bounds can be raised, where powers of two break one of the model's shape rules.

A table of 100 positions allows no length of 128, and a reshape into threes allows none of 64.
"""

import bisect
from collections.abc import Callable, Mapping

from tfbridge.runtime.ranges.bounds import rung


def widened(
    own: Mapping[int, int],
    wanted: Mapping[int, int],
    unit: Callable[[int], int],
    works: Callable[[Mapping[int, int]], bool],
) -> dict[int, int]:
    """Bounds that work, by leader. The call's `own` sizes do, and so may multiples of a leader's `unit`."""
    found = {at: rung(size, 1) for at, size in own.items()}
    if found != own and not works(found):
        found = dict(own)
    for at in own:
        if found[at] >= wanted[at] or works(found | {at: wanted[at]}):
            found[at] = max(found[at], wanted[at])
            continue
        step = unit(at)
        sizes = range((found[at] // step + 1) * step, wanted[at] + step, step)
        if sizes and works(found | {at: sizes[-1]}):
            found[at] = sizes[-1]
        elif good := bisect.bisect(sizes[:-1], False, key=lambda size, at=at: not works(found | {at: size})):  # type: ignore[misc]
            found[at] = sizes[good - 1]
    return found
