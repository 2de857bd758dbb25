"""Decides when the time lost to padding has paid for a tighter program."""

from collections.abc import Collection
from typing import NamedTuple

from tfbridge.runtime.ranges.bounds import FINEST, Bounds, Point
from tfbridge.runtime.ranges.sightings import Sightings

PRICE_MICROSECONDS = 200_000
LEAST_SAVING = 0.05
MASKING_SHARE, MASKING_MICROSECONDS = 0.05, 20.0
"""What a padded program costs beyond an exact one of its bounds."""
STREAK = 8
"""So many calls in a row make a shape a fixed one. Each that is found so makes the next streak longer."""
MOST_ACCOUNTS = 4096


class Saving(NamedTuple):
    bounds: Bounds
    microseconds: float


def savings(
    seen: Sightings, point: Point, pinned: Collection[int], serving: Bounds, microseconds: float
) -> list[Saving]:
    """What each tighter program would save one call, from the widest to the exact one."""
    volume, found = seen.volume(serving.most), {}
    for per_octave in (1 << power for power in range(FINEST.bit_length())):
        bounds = seen.bounds(point, seen.on_ladder(point, pinned, per_octave))
        if (share := 1 - seen.volume(bounds.most) / volume) >= LEAST_SAVING:
            found[bounds] = share * microseconds
    share = 1 - (1 - MASKING_SHARE) * seen.volume(point) / volume
    found[Bounds.exactly(point)] = share * microseconds + MASKING_MICROSECONDS
    return [Saving(*each) for each in found.items()]


class Accounts:
    """Credits each possible program with what it would have saved. Threads may lose each other's credits."""

    def __init__(self) -> None:
        self._credits: dict[Bounds, float] = {}
        self._last: Bounds | None = None
        self._streak = self._streaks = 0

    def credit(self, savings: list[Saving]) -> Bounds | None:
        """Note one call, and return the program that is now paid for."""
        exact = savings[-1].bounds
        self._last, self._streak = exact, self._streak + 1 if exact == self._last else 1
        if self._streak == STREAK * (1 + self._streaks):
            self._streaks += 1
            return exact
        credits = self._credits
        for bounds, microseconds in savings:
            credits[bounds] = credit = credits.get(bounds, 0) + microseconds
            if credit >= PRICE_MICROSECONDS:
                # The new program saves most of what those within it were credited with.
                self._credits = {x: n for x, n in credits.copy().items() if not bounds.covers(x.most)}
                return bounds
        if len(credits) > MOST_ACCOUNTS:
            richest = sorted(credits.copy().items(), key=lambda item: -item[1])
            self._credits = dict(richest[: MOST_ACCOUNTS // 2])
        return None
