"""How the calls of one signature are run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfbridge.errors import BridgeError, InputError, NotProfitable, OutOfMemoryError
from tfbridge.runtime.compiled import Compiled, Fit, Unserved
from tfbridge.runtime.programs import Entry
from tfbridge.runtime.ranges.bounds import Bounds, Point
from tfbridge.runtime.ranges.choosing import Choice, choose
from tfbridge.runtime.ranges.counting import with_capacities, with_room
from tfbridge.runtime.ranges.family import Family
from tfbridge.runtime.ranges.tightening import Saving
from tfbridge.runtime.weights import Weights
from tfbridge.translate import ALL, NeedsExact, Sizing


class Route:
    """The program that they begin with."""

    __slots__ = ("_fit", "entry", "family", "pinned", "point", "savings", "streamed")

    def __init__(self, family: Family, point: Point, streamed: bool, choice: Choice) -> None:
        self.family, self.point, self.streamed = family, point, streamed
        self.entry, self.pinned = choice
        self.savings: list[Saving] = []
        self._fit: Fit | None = None

    def run(self, inputs: Sequence[Any], weights: Weights, to_host: bool) -> tuple[Compiled, list[Any]]:
        """The outputs, after the program that gave them."""
        compiled = self.entry.compiled(weights)
        if compiled.is_final:
            return compiled, compiled.run(inputs, weights, to_host)
        return _Journey(self, weights).finish(inputs, to_host)

    def fit(self, entry: Entry, compiled: Compiled) -> Fit:
        if entry is not self.entry:
            return compiled.fit(self.family.dimensions.given(self.point))
        self._fit = self._fit or compiled.fit(self.family.dimensions.given(self.point))
        return self._fit


class _Journey:
    """One call. A program that has no results for it has written nothing, and leads to the next."""

    def __init__(self, route: Route, weights: Weights) -> None:
        self._route, self._family, self._weights = route, route.family, weights
        self._pinned = route.pinned
        self._outgrown: list[Entry] = []
        self._room: dict[str, int] = {}

    def finish(self, inputs: Sequence[Any], to_host: bool) -> tuple[Compiled, list[Any]]:
        entry = self._route.entry
        while True:
            compiled, sizing = entry.compiled(self._weights), entry.request.sizing
            compiled.bind(self._weights)  # A lack of room for these is no fault of the bounds.
            try:
                compiled, outputs = self._attempt(entry, compiled, inputs, to_host)
            except Unserved as unserved:
                entry = self._roomier(entry, unserved.outgrown) if unserved.outgrown else self._exact()
            except (OutOfMemoryError, MemoryError):
                if compiled.sizes.is_exact:
                    raise
                entry = self._smaller(entry)
            else:
                if (site := compiled.sizes.asks) is None:
                    self._teach(entry)
                    return compiled, outputs
                entry = self._next(entry, replace(sizing, answers={**sizing.answers, site: outputs[0]}))

    def _attempt(
        self, entry: Entry, compiled: Compiled, inputs: Sequence[Any], to_host: bool
    ) -> tuple[Compiled, list[Any]]:
        fit, to_host = self._route.fit(entry, compiled), to_host or compiled.sizes.asks is not None
        try:
            return compiled, compiled.run(inputs, self._weights, to_host, fit)
        except Unserved as unserved:
            if unserved.outgrown or not compiled.has_premise:
                raise
        plain = entry.assuming_nothing()
        return plain, plain.run(inputs, self._weights, to_host, fit)

    def _roomier(self, entry: Entry, counts: Mapping[str, int]) -> Entry:
        """A wider program that is ready may have the room."""
        family, route = self._family, self._route
        sizing = with_room(entry.request.sizing, counts)
        self._outgrown.append(entry)
        self._room |= sizing.capacities
        for other in () if sizing.answers or sizing.exact is ALL else family.covering(route.point, False):
            if (
                other.has_room_for(counts)
                and other not in self._outgrown
                and family.admits(other, route.point)
            ):
                return other
        return self._next(entry, sizing)

    def _next(self, entry: Entry, sizing: Sizing) -> Entry:
        family = self._family
        roomy = with_capacities(sizing, family.counting.capacities)
        try:
            if family.admits(
                following := family.ready(entry.bounds, roomy, self._weights), self._route.point
            ):
                return following
        except NeedsExact as need:
            self._pinned |= family.dimensions.positions(need.causes)
        except NotProfitable:
            raise
        except (InputError, BridgeError):
            if sizing.exact is ALL:
                raise
        return self._exact()

    def _exact(self) -> Entry:
        """Only this one's errors are those of the model."""
        return self._family.ready(Bounds.exactly(self._route.point), Sizing(exact=ALL), self._weights)

    def _smaller(self, entry: Entry) -> Entry:
        if entry.bounds.is_exact or self._outgrown:
            return self._exact()
        self._family.note_too_large(entry)
        return choose(self._family, self._route.point, self._route.streamed, self._weights).entry

    def _teach(self, served: Entry) -> None:
        if served is not self._route.entry:
            family, sizing = self._family, with_capacities(served.request.sizing, self._room)
            family.learn(self._route.point, self._pinned, sizing)
            if sizing.exact is not ALL and not family.options.deterministic:
                family.drop(*self._outgrown)
