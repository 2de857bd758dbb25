"""Chooses the program with which a call begins. It waits for a compile only if none covers it."""

import bisect
import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from absl import logging

from tfbridge.errors import BridgeError, InputError
from tfbridge.runtime import profit
from tfbridge.runtime.programs import Entry
from tfbridge.runtime.ranges.bounds import FINEST, Bounds, Point, rung
from tfbridge.runtime.ranges.family import Family
from tfbridge.runtime.weights import Weights
from tfbridge.translate import NeedsExact


class Choice(NamedTuple):
    entry: Entry
    pinned: frozenset[int] = frozenset()
    """The dimensions that must stay exact, if the call is a valid one."""


def choose(family: Family, point: Point, streamed: bool, weights: Weights) -> Choice:
    if entry := _tightest(family, point, streamed):
        pays = entry.bounds.is_exact or _pays(family, point)
        choice = Choice(entry if pays else family.exact(point, streamed, weights))
    else:
        with family.compiling:
            entry = _tightest(family, point, streamed)
            choice = Choice(entry) if entry else _Search(family, point, weights).choice(streamed)
    if choice.entry.sizes and not choice.entry.asks:  # Else some of the cluster has not seen these sizes yet.
        family.learn(point, choice.pinned, choice.entry.request.sizing)
    return choice


def _tightest(family: Family, point: Point, streamed: bool) -> Entry | None:
    covering = family.covering(point, streamed)
    return next(
        (x for x in covering if family.admits(x, point) or (x.is_refused and x.bounds.is_exact)), None
    )


def _pays(family: Family, point: Point) -> bool:
    """Whether the call is worth its trip. Its gain is taken to shrink no faster than its volume."""
    if family.options.offload != "profitable":
        return True
    if family.most_profitable:
        (known, margin), volume = family.most_profitable, family.including(point).volume
        if margin * volume(point) >= volume(known):
            return True
    try:
        graph, sizes = family.translated(Bounds.exactly(point))
    except (InputError, BridgeError):
        return False
    if (times := profit.estimate(graph)).pays:
        family.most_profitable = point, times.host / times.trip
    return times.pays or sizes.asks is not None


class _Search:
    """For the widest sensible program that serves a call."""

    def __init__(self, family: Family, point: Point, weights: Weights) -> None:
        self._family, self._point, self._weights = family, point, weights
        self._seen, self._pinned = family.including(point), set(family.pinned)

    def choice(self, streamed: bool) -> Choice:
        family, point, entry = self._family, self._point, None
        expected = [x.bounds for x in family.covering(point, streamed) if not (x.sizes or x.is_refused)]
        is_ranged = not expected[0].is_exact if expected else self._seen.leaders(point, self._pinned)
        if is_ranged and _pays(family, point):
            try:
                entry = (self._admitting(expected[0]) if expected else None) or self._ranged()
            except Exception:
                logging.exception("tfbridge failed to compile for a range of sizes, so it compiles for each.")
                self._pinned.update(self._seen.changing)
        return Choice(entry or family.exact(point, streamed, self._weights), frozenset(self._pinned))

    def _ranged(self) -> Entry | None:
        seen, point = self._seen, self._point
        while own := seen.leaders(point, self._pinned):
            wanted = seen.generous(point, self._pinned)
            if not self._fits(wanted):
                wanted = seen.on_ladder(point, self._pinned, FINEST)
            if entry := self._reaching(wanted):
                return entry
            try:
                if not self._would_admit(own):
                    return None
            except NeedsExact as need:
                self._pinned |= self._family.dimensions.positions(need.causes)
                continue
            found = self._widened(own, wanted)
            return None if found == wanted else self._reaching(found)
        return None

    def _widened(self, own: dict[int, int], wanted: Mapping[int, int]) -> dict[int, int]:
        """As far from the call's own sizes as the model's rules allow.

        A table of 100 positions allows no length of 128, and a reshape into threes allows none of 64.
        """
        found = {at: min(rung(size, 1), wanted[at]) for at, size in own.items()}
        if found != own and not self._works(found):
            found = dict(own)
        for at in own:
            found[at] = self._furthest(found, at, wanted[at])
        return found

    def _furthest(self, found: dict[int, int], at: int, wanted: int) -> int:
        def fails(size: int) -> bool:
            return not self._works(found | {at: size})

        if found[at] == wanted or not fails(wanted):
            return wanted
        step = self._seen.unit(at)
        sizes = range((found[at] // step + 1) * step, wanted + step, step)
        good = len(sizes) if not fails(sizes[-1]) else bisect.bisect(sizes[:-1], False, key=fails)
        return sizes[good - 1] if good else found[at]

    def _fits(self, leaders: Mapping[int, int]) -> bool:
        most = self._seen.bounds(self._point, leaders).most
        return self._seen.volume(most) < self._family.too_large and self._family.dimensions.fits_the_dtypes(
            most
        )

    def _reaching(self, leaders: Mapping[int, int]) -> Entry | None:
        bounds = self._seen.bounds(self._point, leaders)
        return self._admitting(bounds) if self._fits(leaders) and not bounds.is_exact else None

    def _admitting(self, bounds: Bounds) -> Entry | None:
        with contextlib.suppress(NeedsExact, InputError, BridgeError):
            entry = self._family.ready(bounds, self._family.counting, self._weights)
            return entry if self._family.admits(entry, self._point) else None
        return None

    def _works(self, leaders: Mapping[int, int]) -> bool:
        with contextlib.suppress(NeedsExact):
            return self._fits(leaders) and self._would_admit(leaders)
        return False

    def _would_admit(self, leaders: Mapping[int, int]) -> bool:
        with contextlib.suppress(InputError, BridgeError):
            _, sizes = self._family.translated(self._seen.bounds(self._point, leaders))
            return sizes.admits(self._family.dimensions.given(self._point))
        return False
