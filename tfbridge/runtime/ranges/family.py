"""The calls of a cluster that differ only in their sizes, their programs, and what they have taught."""

import math
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from operator import attrgetter

import numpy as np

from tfbridge.errors import BridgeError, InputError, OutOfMemoryError
from tfbridge.ir import Graph
from tfbridge.runtime.compiler import Compiler, Request
from tfbridge.runtime.programs import Entry, Programs, clock
from tfbridge.runtime.ranges.bounds import Bounds, Point
from tfbridge.runtime.ranges.counting import is_within, joined, with_exact_sites
from tfbridge.runtime.ranges.dimensions import Dimensions
from tfbridge.runtime.ranges.sightings import Sightings
from tfbridge.runtime.ranges.tightening import Accounts
from tfbridge.runtime.weights import Weights
from tfbridge.translate import NeedsExact, Sizes, Sizing


class Family:
    """It learns only from calls that are known to be valid, so that a wrong one cannot slow the rest."""

    def __init__(
        self,
        dimensions: Dimensions,
        compiler: Compiler,
        ranging: Compiler,
        programs: Programs,
        waited: Callable[[Request], None],
    ) -> None:
        """`ranging` compiles the programs that are not exact. `waited` hears of each that stalls a call."""
        self.dimensions, self.options = dimensions, compiler.options
        self._compiler, self._ranging, self._programs, self._waited = compiler, ranging, programs, waited
        self._token = object()
        self.seen: Sightings | None = None
        self.pinned = frozenset[int]()
        """The dimensions that must stay exact."""
        self.counting = Sizing()
        """The capacities that calls have needed, and the sites that must stay exact."""
        self.too_large = math.inf
        """The least volume for which there was no memory."""
        self.most_profitable: tuple[Point, float] | None = None
        """A call that pays for its trip, and how many times over."""
        self.accounts = Accounts()
        self.last_use = next(clock)
        self.compiling = threading.Lock()

    def including(self, point: Point) -> Sightings:
        if self.seen is None:
            return Sightings([place.port for place in self.dimensions.places], [point])
        return self.seen.including(point)

    def learn(self, point: Point, pinned: Collection[int], served: Sizing) -> None:
        """A call has needed these dimensions exact, and this sizing."""
        self.seen, known = self.including(point), self.counting
        if not self.pinned.issuperset(pinned):
            self.pinned = self.pinned.union(pinned)
            self.drop(*[x for x in self.entries() if not self.pinned.isdisjoint(x.bounds.ranged)])
        served = replace(served, capacities={}) if self.options.deterministic else served
        self.counting = joined(known, served)
        if (exact := self.counting.exact) != known.exact:
            self.drop(*[x for x in self.entries() if x.asks and x.request.sizing.exact != exact])

    def note_too_large(self, entry: Entry) -> None:
        volume = (self.seen or self.including(entry.bounds.most)).volume(entry.bounds.most)
        self.too_large = min(self.too_large, volume)
        self.drop(entry)

    def takes(self, weights: Weights) -> bool:
        types = self.dimensions.sample.types[len(self._compiler.subgraph.inputs) :]
        return types == weights.types

    def entries(self) -> list[Entry]:
        return self._programs.of(self._token)

    def drop(self, *entries: Entry) -> None:
        if entries:
            self._programs.drop(self._token, entries)

    def covering(self, point: Point, streamed: bool) -> Iterator[Entry]:
        """Among those with which a call may begin, the tightest first. Some may not be ready."""
        return (
            entry
            for entry in sorted(self.entries(), key=attrgetter("bulk"))
            if entry.bounds.covers(point)
            and (entry.request.streamed == streamed or not entry.bounds.is_exact)
            and is_within(entry.request.sizing, self.counting)
        )

    def admits(self, entry: Entry, point: Point) -> bool:
        return entry.sizes is not None and entry.sizes.admits(self.dimensions.given(point))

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

        return self._programs.entry(self._token, key, make)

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
                counting = with_exact_sites(counting, error)

    def exact(self, point: Point, streamed: bool, weights: Weights) -> Entry:
        """It may hold a refusal."""
        bounds = Bounds.exactly(point)
        try:
            return self.ready(bounds, self.counting, weights, streamed)
        except OutOfMemoryError:
            raise
        except BridgeError:
            return self.entry(bounds, self.counting, streamed)

    def translated(self, bounds: Bounds) -> tuple[Graph, Sizes]:
        """What `ready` would compile, in a fraction of the time."""
        counting, compiler = self.counting, self._compiler if bounds.is_exact else self._ranging
        while True:
            try:
                return compiler.translate(self.dimensions.request(bounds, counting, False))
            except NeedsExact as need:
                if self.dimensions.positions(need.causes):
                    raise
                counting = with_exact_sites(counting, need)
