"""Builds each of a cluster's programs."""

import contextlib
import copy
import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from absl import logging

from tfbridge.backends import background
from tfbridge.backends.base import Backend, Program, Settings
from tfbridge.backends.gpu.workers import Workers
from tfbridge.counters import count
from tfbridge.errors import BackendError, OutOfMemoryError, UnsupportedError
from tfbridge.ir import Array, Graph, TensorType
from tfbridge.passes import Judge
from tfbridge.runtime.compiled import Compiled
from tfbridge.runtime.options import Options
from tfbridge.runtime.preparation import Prepared, prepare
from tfbridge.runtime.runner import Runner
from tfbridge.runtime.signature_plan import SignaturePlan
from tfbridge.runtime.stored_plans import Hearing, StoredPlans
from tfbridge.runtime.weight_work import Derived, PiecePlan, Recipes, WeightWork, plan_pieces
from tfbridge.translate import Sizes, Sizing, Subgraph, translate_sized


@dataclass(frozen=True, eq=False)
class Request:
    """With the cluster and what holds of its weights, all that decides a program."""

    types: tuple[TensorType, ...]
    """Of the inputs and then the weights. They hold the bounds, and so do `values`."""
    values: Mapping[int, Array]
    in_place: tuple[int, ...]
    """The outputs that are written into a Variable."""
    streamed: bool = False
    sizing: Sizing = field(default_factory=Sizing)

    @property
    def volume(self) -> int:
        """The elements of its inputs and weights, times its ranged values."""
        values = [bound for given, bound in self.sizing.bounds.items() if given.of_value]
        return max(sum(type.size for type in self.types), 1) * math.prod(values)


class _Planned(NamedTuple):
    request: Request
    plan: SignaturePlan
    hearing: Hearing
    prepared: Prepared | None = None
    pieces: list[PiecePlan] | None = None


_NOT_PLANNED_BY: dict[str, Any] = {
    name: getattr(Options, name) for name in ("backend", "strict", "device", "memory_limit")
}


class Compiler:
    def __init__(self, subgraph: Subgraph, options: Options, backend: Backend, settings: Settings) -> None:
        self.subgraph, self.options, self.backend, self.settings = subgraph, options, backend, settings
        self.recipes = Recipes()
        self.history: dict[Any, Any] = {}
        """What tuning has learnt from earlier requests. It can be pickled, for another process to plan by."""
        self._stored = self._stored_plans()
        self._weight_works: weakref.WeakValueDictionary[Derived, WeightWork] = weakref.WeakValueDictionary()

    def for_ranges(self, subgraph: Subgraph) -> "Compiler":
        """A twin that weighs no profit, for this cluster under its own or another process's names."""
        twin = copy.copy(self)
        twin.subgraph, twin.options = subgraph, replace(self.options, offload="all")
        twin._stored = twin._stored_plans()
        return twin

    def afresh(self) -> "Compiler":
        """A twin that borrows nothing, and so plans each request as if it were the cluster's first."""
        twin = copy.copy(self)
        twin.history = {}
        return twin

    def translate(self, request: Request) -> tuple[Graph, Sizes]:
        """The first and shortest step alone, to see what would come of a request."""
        return translate_sized(self._subgraph(request), request.types, request.values, request.sizing)

    def compile(self, request: Request, judge: Judge) -> Compiled:
        """Safe to call from several threads. Raises NeedsExact if the request's sizes cannot be padded.

        Unless the options are deterministic, it times nothing, and leaves that to the background.
        """
        tuned = self.options.deterministic
        with background.urgent():
            if found := self._find(request, judge, tuned):
                if found.plan.stopgap and not tuned:
                    found = found._replace(plan=replace(found.plan, main=found.plan.stopgap))
                try:
                    return self._load(found)
                except OutOfMemoryError:
                    raise
                except BackendError as error:
                    logging.vlog(1, "tfbridge cannot use a stored plan: %s", error)
            return self._load(self._plan(request, judge, tuned))

    def store_plan(self, request: Request, judge: Judge) -> None:
        """Only see to it that the backend's store has the plan."""
        if not self._find(request, judge, tuned=False):
            self._plan(request, judge, tuned=False)

    def _stored_plans(self) -> StoredPlans:
        options, settings = (
            replace(self.options, **_NOT_PLANNED_BY),
            replace(self.settings, memory_limit=None, only_borrows=False),
        )
        return StoredPlans(self.backend.store, self.subgraph, options, settings)

    def _find(self, request: Request, judge: Judge, tuned: bool) -> _Planned | None:
        found = self._stored.find(request, judge)
        return _Planned(request, *found) if found and (found[0].main.is_final or not tuned) else None

    def _plan(self, request: Request, judge: Judge, tuned: bool) -> _Planned:
        self.backend.expect_plans()
        hearing = Hearing()
        prepared = self._prepare(request, hearing.before(judge))
        derived = Derived.by(prepared.weight_work)
        with contextlib.closing(Workers(1, "tfbridge-plan")) as beside:
            # The kernels of both then compile at once.
            lacking = [] if derived in self._weight_works else [prepared.weight_work]
            pieces = beside.map(lambda graph: self._pieces(derived, lambda: graph), lacking)
            main = self.backend.plan(prepared.main, self._settings_of(request, prepared), self.history, tuned)
            plan = SignaturePlan.of(prepared, main, derived, self.settings)
            planned = _Planned(request, plan, hearing, prepared, next(pieces, None))
        self._stored.keep(request, hearing, plan)
        return planned

    def _prepare(self, request: Request, judge: Judge) -> Prepared:
        subgraph = self._subgraph(request)
        prepared = prepare(
            subgraph, request.types, request.values, self.options, judge=judge, sizing=request.sizing
        )
        for output in () if prepared.sizes.asks else subgraph.updates.keys() - prepared.main.updates.keys():
            port = subgraph.updated_ports()[output]
            raise UnsupportedError(
                f"The variable '{subgraph.updates[output]}' is {request.types[port]}, "
                f"and so cannot take {prepared.main.outputs[output].type} in place."
            )
        return prepared

    def _settings_of(self, request: Request, prepared: Prepared) -> Settings:
        streamed = (
            request.streamed
            and prepared.sizes.is_exact
            and not (prepared.sizes.asks or prepared.sizes.counted)
        )
        return replace(self.settings, streamed=streamed, ends_in_verdict=bool(prepared.checks))

    def _pieces(self, derived: Derived, graph: Callable[[], Graph]) -> list[PiecePlan]:
        """All requests that derive the same from the weights share them."""
        if not derived.keys:
            return []
        if (pieces := self._stored.get("pieces", derived.keys)) is None:
            pieces = plan_pieces(graph(), self.backend, self.settings)
            self._stored.put("pieces", derived.keys, item=pieces)
        return pieces

    def _load(self, planned: _Planned) -> Compiled:
        """What it returns holds no graph. The few calls that need one translate again."""
        request, plan, hearing, _, pieces = planned
        again = partial(self._prepare, request, hearing.replayed())
        derived = plan.derived
        if (work := self._weight_works.get(derived)) is None:
            work = self._weight_works[derived] = WeightWork(
                derived,
                lambda: pieces or self._pieces(derived, lambda: again().weight_work),
                self.backend,
                self.settings,
                self.recipes,
            )
        runner = Runner(self.backend.load(plan.main, self.settings), work, self.settings, plan.main.is_final)
        if not plan.main.is_final:
            background.submit_tuning(partial(self._tune, planned, weakref.ref(runner)))
        count(cluster_compiles=1)
        return Compiled(plan, runner, lambda: again().checks, self._compile_aside)

    def _tune(self, planned: _Planned, serving: "weakref.ref[Runner]") -> None:
        request, plan, hearing, prepared, _ = planned
        if serving() is None:
            return
        if found := self._find(request, hearing.replayed(), tuned=True):
            main = found.plan.main
        else:
            prepared = prepared or self._prepare(request, hearing.replayed())
            main = self.backend.plan(prepared.main, self._settings_of(request, prepared), self.history, True)
            stopgap = plan.main if main.loads_slowly else None
            self._stored.keep(request, hearing, replace(plan, main=main, stopgap=stopgap))
        if runner := serving():
            runner.hand_over(self.backend.load(main, self.settings))

    def _compile_aside(self, graph: Graph) -> Program:
        return self.backend.load(self.backend.plan(graph, self.settings, {}, tuned=False), self.settings)

    def _subgraph(self, request: Request) -> Subgraph:
        return replace(self.subgraph, updates={at: self.subgraph.updates[at] for at in request.in_place})
