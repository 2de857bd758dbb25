"""The calls of a cluster that differ only in their sizes, and the choice of a program for each."""

import contextlib
import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from absl import logging

from tfbridge.errors import BridgeError, InputError, OutOfMemoryError
from tfbridge.ir import TensorType
from tfbridge.runtime import profit
from tfbridge.runtime.compiler import Compiler, Request
from tfbridge.runtime.programs import Entry, Programs, clock
from tfbridge.runtime.ranges.bounds import FINEST, Bounds, Point
from tfbridge.runtime.ranges.counting import room_for, with_exact_sites
from tfbridge.runtime.ranges.dimensions import Dimensions
from tfbridge.runtime.ranges.sightings import Sightings
from tfbridge.runtime.ranges.tightening import Accounts
from tfbridge.runtime.ranges.widening import widened
from tfbridge.runtime.weights import Weights
from tfbridge.translate import ALL, NeedsExact, Sizing


class Family:
    """Any program that covers a call may serve it, so a call waits for a compile only if none does."""

    def __init__(
        self,
        dimensions: Dimensions,
        compiler: Compiler,
        ranging: Compiler,
        programs: Programs,
        waited: Callable[[Request], None],
    ) -> None:
        self.dimensions, self._compiler, self._programs, self._waited = dimensions, compiler, programs, waited
        self._ranging = ranging
        self.seen: Sightings | None = None
        self.pinned = frozenset[int]()
        """The dimensions that must stay exact."""
        self.counting = Sizing()
        """The capacities that calls have needed, and the sites that must stay exact."""
        self.accounts = Accounts()
        self.last_use = next(clock)
        self._too_large = math.inf
        """The least volume for which there was no memory."""
        self._most_profitable: tuple[Point, float] | None = None
        self._compiling = threading.Lock()

    def choose(self, point: Point, streamed: bool, weights: Weights) -> Entry:
        """The program with which to begin a call."""
        entry = self._cheapest(point, streamed)
        if entry is None:
            with self._compiling:
                entry = self._cheapest(point, streamed) or self._first_to_cover(point, streamed, weights)
        elif not entry.bounds.is_exact and not self._pays(point):
            entry = self.exact(point, streamed, weights)
        if not entry.is_refused:
            self.seen = self.including(point)
        return entry

    def exact(self, point: Point, streamed: bool, weights: Weights) -> Entry:
        """It may hold a refusal."""
        bounds = Bounds.exactly(point)
        try:
            return self.ready(bounds, self.counting, weights, streamed)
        except OutOfMemoryError:
            raise
        except BridgeError:
            return self.entry(bounds, self.counting, streamed)

    def including(self, point: Point) -> Sightings:
        if self.seen is None:
            return Sightings([place.port for place in self.dimensions.places], [point])
        return self.seen.including(point)

    def entry(
        self, bounds: Bounds, counting: Sizing, streamed: bool = False, is_spare: bool = False
    ) -> Entry:
        """It may not have been compiled yet."""
        streamed &= bounds.is_exact
        answers = [(site, np.shape(x), np.asarray(x).tobytes()) for site, x in counting.answers.items()]
        key = bounds, streamed, frozenset(counting.capacities.items()), counting.exact, *answers

        def make() -> Entry:
            compiler = self._compiler if bounds.is_exact else self._ranging
            return Entry(compiler, self.dimensions.request(bounds, counting, streamed), bounds, is_spare)

        return self._programs.entry(self, key, make)

    def ready(self, bounds: Bounds, counting: Sizing, weights: Weights, streamed: bool = False) -> Entry:
        """Compiles for a call that waits. Raises NeedsExact only for dimensions."""
        while True:
            entry = self.entry(bounds, counting, streamed)
            try:
                if entry.sizes is None:
                    entry.make_ready(weights)
                    self._waited(entry.request)
                return entry
            except (NeedsExact, InputError) as error:
                self.drop(entry)
                if not isinstance(error, NeedsExact) or self.dimensions.positions(error.causes):
                    raise
                counting = self._with_exact_sites(counting, error)

    def with_room(self, entry: Entry, outgrown: Mapping[str, int]) -> Sizing:
        """The sizing to try next. Later calls begin with it too, unless they must not depend on this one."""
        room = room_for(outgrown)
        if not self._compiler.options.deterministic:
            kept = self.counting.capacities
            room = {**kept, **{site: max(size, kept.get(site, 0)) for site, size in room.items()}}
            self.counting = replace(self.counting, capacities=room)
            self.drop(entry)
        return replace(entry.request.sizing, capacities={**entry.request.sizing.capacities, **room})

    def answered(self, entry: Entry, site: str, answer: Any) -> Sizing:
        sizing = entry.request.sizing
        capacities = {**sizing.capacities, **self.counting.capacities}
        return replace(sizing, capacities=capacities, answers={**sizing.answers, site: answer})

    def pin(self, causes: set[Any]) -> None:
        """Give up ranges in these dimensions."""
        self.pinned |= self.dimensions.positions(causes)
        self.drop(*[x for x in self.entries() if not self.pinned.isdisjoint(x.bounds.ranged)])

    def note_too_large(self, entry: Entry) -> None:
        assert self.seen
        self._too_large = min(self._too_large, self.seen.volume(entry.bounds.most))
        self.drop(entry)

    def takes(self, weights: Weights) -> bool:
        types = self.dimensions.sample.types[len(self._compiler.subgraph.inputs) :]
        return types == tuple(TensorType.of(weight.stored) for weight in weights.each)

    def entries(self) -> list[Entry]:
        return self._programs.of(self)

    def drop(self, *entries: Entry) -> None:
        self._programs.drop(self, entries)

    def _with_exact_sites(self, counting: Sizing, need: NeedsExact) -> Sizing:
        counting = with_exact_sites(counting, need)
        self.counting = replace(self.counting, exact=counting.exact)
        return counting

    def _covering(self, point: Point, streamed: bool) -> list[Entry]:
        """Among those with which a call may begin, the tightest first."""
        found = [
            entry
            for entry in self.entries()
            if entry.bounds.covers(point)
            and (entry.request.streamed == streamed or not entry.bounds.is_exact)
            and self._may_begin(entry)
        ]
        return sorted(found, key=attrgetter("bulk"))

    def _may_begin(self, entry: Entry) -> bool:
        sizing = entry.request.sizing
        follows_history = self._compiler.options.deterministic and sizing.capacities
        return not (sizing.answers or sizing.exact is ALL or follows_history)

    def _cheapest(self, point: Point, streamed: bool) -> Entry | None:
        given = self.dimensions.given(point)
        for entry in self._covering(point, streamed):
            if entry.sizes.admits(given) if entry.sizes else entry.is_refused and entry.bounds.is_exact:
                return entry
        return None

    def _first_to_cover(self, point: Point, streamed: bool, weights: Weights) -> Entry:
        seen, pinned = self.including(point), set(self.pinned)
        expected = [x.bounds for x in self._covering(point, streamed) if not (x.sizes or x.is_refused)]
        entry = None
        is_ranged = not expected[0].is_exact if expected else seen.leaders(point, pinned)
        if is_ranged and self._pays(point):
            try:
                entry = self._admitting(point, expected[0], weights) if expected else None
                entry = entry or self._ranged(seen, point, pinned, weights)
            except Exception:
                logging.exception("tfbridge failed to compile for a range of sizes, so it compiles for each.")
                pinned.update(seen.changing)
        entry = entry or self.exact(point, streamed, weights)
        self.pinned |= pinned  # Only now is the call known to be a valid one.
        return entry

    def _ranged(self, seen: Sightings, point: Point, pinned: set[int], weights: Weights) -> Entry | None:
        """Adds to `pinned` what it finds that no range can be had for."""
        while own := seen.leaders(point, pinned):
            wanted = seen.generous(point, pinned)
            if seen.volume(seen.bounds(point, wanted).most) >= self._too_large:
                wanted = seen.on_ladder(point, pinned, FINEST)
            if entry := self._fitting(seen, point, wanted, weights):
                return entry
            try:
                if not self._would_admit(point, seen.bounds(point, own)):
                    return None
            except NeedsExact as error:
                pinned |= self.dimensions.positions(error.causes)
                continue
            found = widened(own, wanted, seen.unit, partial(self._works, seen, point))
            return None if found == wanted else self._fitting(seen, point, found, weights)
        return None

    def _fitting(
        self, seen: Sightings, point: Point, leaders: Mapping[int, int], weights: Weights
    ) -> Entry | None:
        bounds = seen.bounds(point, leaders)
        fits = seen.volume(bounds.most) < self._too_large and self.dimensions.fits_the_dtypes(bounds.most)
        return self._admitting(point, bounds, weights) if fits and not bounds.is_exact else None

    def _admitting(self, point: Point, bounds: Bounds, weights: Weights) -> Entry | None:
        with contextlib.suppress(NeedsExact, InputError, BridgeError):
            entry = self.ready(bounds, self.counting, weights)
            return entry if entry.sizes and entry.sizes.admits(self.dimensions.given(point)) else None
        return None

    def _works(self, seen: Sightings, point: Point, leaders: Mapping[int, int]) -> bool:
        bounds = seen.bounds(point, leaders)
        with contextlib.suppress(NeedsExact):
            return self.dimensions.fits_the_dtypes(bounds.most) and self._would_admit(point, bounds)
        return False

    def _would_admit(self, point: Point, bounds: Bounds) -> bool:
        """From translation alone. Raises NeedsExact only for dimensions."""
        counting = self.counting
        while True:
            try:
                _, sizes = self._ranging.translate(self.dimensions.request(bounds, counting, False))
                return sizes.admits(self.dimensions.given(point))
            except NeedsExact as error:
                if self.dimensions.positions(error.causes):
                    raise
                counting = self._with_exact_sites(counting, error)
            except (InputError, BridgeError):
                return False

    def _pays(self, point: Point) -> bool:
        """Whether the call is worth its trip. Its gain is taken to shrink no faster than its volume."""
        if self._compiler.options.offload != "profitable":
            return True
        volume = self.including(point).volume
        if self._most_profitable and self._most_profitable[1] * volume(point) >= volume(
            self._most_profitable[0]
        ):
            return True
        try:
            request = self.dimensions.request(Bounds.exactly(point), self.counting, False)
            graph, sizes = self._compiler.translate(request)
        except (NeedsExact, InputError, BridgeError):
            return False
        if (times := profit.estimate(graph)).pays:
            self._most_profitable = point, times.host / times.trip
        return times.pays or sizes.asks is not None
