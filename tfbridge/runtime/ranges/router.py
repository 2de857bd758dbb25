"""Finds the route for each signature of a cluster, and has better programs built in the background."""

import threading
import weakref
from collections.abc import Hashable, Sequence
from functools import partial

from tfbridge.backends import background
from tfbridge.errors import BridgeError, InputError, OutOfMemoryError
from tfbridge.ir import TensorType
from tfbridge.runtime.compiler import Compiler, Request
from tfbridge.runtime.programs import Entry, Programs, clock
from tfbridge.runtime.ranges.choosing import Choice, choose
from tfbridge.runtime.ranges.churn import Churn
from tfbridge.runtime.ranges.counting import joined
from tfbridge.runtime.ranges.dimensions import Dimensions
from tfbridge.runtime.ranges.family import Family
from tfbridge.runtime.ranges.route import Route
from tfbridge.runtime.ranges.tightening import savings
from tfbridge.runtime.weights import Weights, signature_of
from tfbridge.translate import NeedsExact

MOST_ROUTES = 4096
MOST_FAMILIES = 64
TIMED_BACKENDS = {"GPU"}
"""The others are there to be right, so a tighter program buys nothing on them."""


class _Routes(dict[Hashable, Route]):
    """Any change among the programs forgets them all, since a route is soon found again."""

    era = 0

    def forget(self) -> None:
        self.era += 1
        self.clear()


class Router:
    def __init__(self, compiler: Compiler, names: Sequence[str]) -> None:
        """`names` are the user's, for the inputs and then the weights."""
        self.compiler, self.names, self.routes = compiler, names, _Routes()
        self.ranging = compiler.for_ranges(compiler.subgraph)
        self.tightens = compiler.backend.name in TIMED_BACKENDS
        # Routes lead to the programs, and a cycle would keep a dropped model's weights on the GPU.
        routes = weakref.proxy(self.routes)
        self._programs, self._churn = Programs(lambda: routes.forget()), Churn(names)
        self._families: dict[Hashable, Family] = {}
        self._tightening: list[Entry] = []
        self._latest_weights: tuple[tuple[TensorType, ...], bytes] = (), signature_of(())
        self._lock = threading.Lock()

    def new_route(self, signature: Hashable, request: Request, weights: Weights) -> Route:
        family = self.family(request)
        point, era = family.dimensions.point(request), self.routes.era
        route = Route(family, point, request.streamed, choose(family, point, request.streamed, weights))
        entry = route.entry
        # What follows a question is compiled when it is answered, so a call would wait for a tighter one.
        may_tighten = not entry.bounds.is_exact and not entry.asks
        if may_tighten and self.tightens:
            seen = family.including(point)
            route.savings = savings(seen, point, family.pinned, entry.bounds, entry.microseconds)
        if len(self.routes) >= MOST_ROUTES:
            self.routes.clear()
        self.routes[signature] = route
        if era != self.routes.era:
            self.routes.pop(signature, None)
        return route

    def exact_route(self, request: Request, weights: Weights) -> Route:
        family = self.family(request)
        point = family.dimensions.point(request)
        entry = family.exact(point, request.streamed, weights)
        if entry.sizes and not entry.asks:
            family.counting = joined(family.counting, entry.request.sizing)
        self.routes.forget()
        return Route(family, point, request.streamed, Choice(entry))

    def family(self, request: Request) -> Family:
        subgraph = self.compiler.subgraph
        dimensions = Dimensions(request, len(subgraph.inputs), subgraph.updated_ports().values())
        # Without a history, each signature is a family of its own.
        point = self.compiler.options.deterministic and dimensions.point(request)
        key = dimensions.family, self._signature_of(request.types[len(subgraph.inputs) :]), point
        with self._lock:
            if key not in self._families:
                self._make_room()
                self._families[key] = Family(
                    dimensions, self.compiler, self.ranging, self._programs, self._churn.note
                )
            family = self._families[key]
        family.last_use = next(clock)
        return family

    def families(self) -> list[Family]:
        return list(self._families.values())

    def note_waste(self, route: Route, weights: Weights) -> None:
        """A padded program has served a call. One tighter program is built at a time."""
        family = route.family
        if route.savings and not self._tightening and (bounds := family.accounts.credit(route.savings)):
            entry = family.entry(bounds, family.counting, route.streamed, is_spare=True)
            if not (entry.sizes or entry.is_refused):
                self._tightening.append(entry)
                background.submit(partial(self._tighten, entry, weights))

    def build_spare(self, entry: Entry, weights: Weights) -> None:
        """One that cannot be built keeps its place, so that it is not tried again."""
        try:
            entry.make_ready(weights, binds=True)
        except OutOfMemoryError:
            raise
        except (NeedsExact, InputError, BridgeError):
            entry.is_refused = True
        else:
            self.routes.forget()

    def _signature_of(self, weights: tuple[TensorType, ...]) -> bytes:
        """Hashing hundreds of types takes longer than a small call. Comparing the same objects is quick."""
        latest, signature = self._latest_weights
        if weights != latest:
            signature = signature_of(weights)
        self._latest_weights = weights, signature
        return signature

    def _tighten(self, entry: Entry, weights: Weights) -> None:
        try:
            self.build_spare(entry, weights)
        finally:
            self._tightening.remove(entry)

    def _make_room(self) -> None:
        def last_use(key: Hashable) -> int:
            return max([self._families[key].last_use, *(x.last_use for x in self._families[key].entries())])

        if len(self._families) >= MOST_FAMILIES:
            family = self._families.pop(min(self._families, key=last_use))
            family.drop(*family.entries())
