"""How the calls of one signature are run."""

from collections.abc import Sequence
from typing import Any

from tfbridge.errors import BridgeError, InputError, NotProfitable, OutOfMemoryError
from tfbridge.runtime.compiled import Compiled, Fit, Unserved
from tfbridge.runtime.programs import Entry
from tfbridge.runtime.ranges.bounds import Bounds, Point
from tfbridge.runtime.ranges.family import Family
from tfbridge.runtime.ranges.tightening import Saving
from tfbridge.runtime.weights import Weights
from tfbridge.translate import ALL, NeedsExact, Sizing


class Route:
    """The program that they begin with. One without results has written nothing, and leads to the next."""

    __slots__ = ("_fit", "entry", "family", "point", "savings", "streamed")

    def __init__(self, family: Family, point: Point, streamed: bool, entry: Entry) -> None:
        self.family, self.point, self.streamed, self.entry = family, point, streamed, entry
        self.savings: list[Saving] = []
        self._fit: Fit | None = None

    def run(self, inputs: Sequence[Any], weights: Weights, to_host: bool) -> tuple[Compiled, list[Any]]:
        """The outputs, after the program that gave them."""
        entry = self.entry
        compiled = entry.compiled(weights)
        if compiled.is_final:
            return compiled, compiled.run(inputs, weights, to_host)
        while True:
            compiled.bind(weights)  # A lack of room for these is no fault of the bounds.
            try:
                compiled, outputs = self._attempt(entry, compiled, inputs, weights, to_host)
                if (site := compiled.sizes.asks) is None:
                    return compiled, outputs
                entry = self._next(entry.bounds, self.family.answered(entry, site, outputs[0]), weights)
            except Unserved as unserved:
                if unserved.outgrown:
                    entry = self._next(entry.bounds, self.family.with_room(entry, unserved.outgrown), weights)
                else:
                    entry = self._all_exact(weights)
            except OutOfMemoryError:
                if compiled.sizes.is_exact:
                    raise
                entry = self._smaller(entry, weights)
            compiled = entry.compiled(weights)

    def _attempt(
        self, entry: Entry, compiled: Compiled, inputs: Sequence[Any], weights: Weights, to_host: bool
    ) -> tuple[Compiled, list[Any]]:
        fit = self._fit if entry is self.entry else None
        if fit is None and compiled.is_padded:
            fit = compiled.fit(self.family.dimensions.given(self.point))
            self._fit = fit if entry is self.entry else self._fit
        to_host |= compiled.sizes.asks is not None
        try:
            return compiled, compiled.run(inputs, weights, to_host, fit)
        except Unserved as unserved:
            if unserved.outgrown or not compiled.has_premise:
                raise
        plain = entry.assuming_nothing()
        return plain, plain.run(inputs, weights, to_host, fit)

    def _next(self, bounds: Bounds, counting: Sizing, weights: Weights) -> Entry:
        family = self.family
        try:
            entry = family.ready(bounds, counting, weights)
            if entry.sizes and entry.sizes.admits(family.dimensions.given(self.point)):
                return entry
        except NeedsExact as need:
            family.pin(need.causes)
            return family.choose(self.point, self.streamed, weights)
        except NotProfitable:
            raise
        except (InputError, BridgeError):
            if counting.exact is ALL:
                raise
        return self._all_exact(weights)

    def _all_exact(self, weights: Weights) -> Entry:
        """Only this one's errors are those of the model."""
        return self.family.ready(Bounds.exactly(self.point), Sizing(exact=ALL), weights)

    def _smaller(self, entry: Entry, weights: Weights) -> Entry:
        if entry.bounds.is_exact:
            return self._all_exact(weights)
        self.family.note_too_large(entry)
        return self.family.choose(self.point, self.streamed, weights)
