"""A cluster compiled for one signature, or for a range of them."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from tfbridge.backends.base import Backend, Program, Settings, WeightSet
from tfbridge.backends.padding import Trim
from tfbridge.ir import Array, Graph, Premise, Shape, all_nodes
from tfbridge.runtime.preparation import Prepared
from tfbridge.runtime.ranges.work import work_of
from tfbridge.runtime.weight_work import Recipes, WeightWork
from tfbridge.runtime.weights import Weights
from tfbridge.translate import Given


class Unserved(Exception):
    """A program has written nothing, and has neither results nor an error for this call."""

    def __init__(self, outgrown: Mapping[str, int]) -> None:
        self.outgrown = outgrown
        """The counts that are above their capacities. Without any, a check, guard or premise has failed."""


class Fit(NamedTuple):
    """What a padded program must be told of the sizes of one signature."""

    arguments: list[Array]
    trim: Trim


class Compiled:
    def __init__(
        self,
        prepared: Prepared,
        backend: Backend,
        settings: Settings,
        history: dict[Any, Any],
        recipes: Recipes,
    ) -> None:
        self._backend, self._settings = backend, replace(settings, streamed=False)
        self.program = backend.compile(
            prepared.main, replace(settings, ends_in_verdict=bool(prepared.checks)), history
        )
        self._weight_work = WeightWork(prepared.weight_work, backend, self._settings, recipes)
        self._checks = prepared.checks or None
        self._lock = threading.Lock()
        self.sizes, self.microseconds = prepared.sizes, work_of(prepared.main, settings.tf32)
        self.is_padded = not self.sizes.is_exact
        self.has_premise = any(isinstance(node.op, Premise) for node in all_nodes(prepared.optimized))
        self.is_final = not (self.is_padded or self.has_premise or self.sizes.asks)
        """Whether a run always ends the call."""
        updates, inputs, outputs = prepared.main.updates, prepared.main.inputs, prepared.optimized.outputs
        self._updates_state = bool(updates)
        inputs = inputs[: len(inputs) - bool(self.sizes.arguments)]
        outputs = outputs[: len(outputs) - bool(self.sizes.counted)]
        self._result_shapes = {at: x.shape for at, x in enumerate(outputs) if at not in updates}
        self.input_bytes = [x.type.nbytes for at, x in enumerate(inputs) if at not in updates.values()]
        self.output_bytes = sum(outputs[at].type.nbytes for at in self._result_shapes)
        """At the bounds, if there are any."""

    def bind(self, weights: Weights) -> WeightSet:
        bound = weights.bound.get(self)
        if bound is None:
            with self._lock:
                if (bound := weights.bound.get(self)) is None:
                    bound = weights.bound[self] = self._weight_work.bind(weights.each, self.program.reads)
        return bound

    def fit(self, given: Mapping[Given, int]) -> Fit:
        sizes, at_bounds = self.sizes, self._result_shapes

        def shapes(counts: Array | None) -> list[Shape]:
            return list((at_bounds | sizes.shapes(given, () if counts is None else counts.tolist())).values())

        known = None if sizes.counted else shapes(None)
        trim = Trim(True, shapes) if known is None else Trim(False, lambda _: known)
        return Fit([sizes.argument(given)] if sizes.arguments else [], trim)

    def run(
        self, inputs: Sequence[Any], weights: Weights, to_host: bool, fit: Fit | None = None
    ) -> list[Any]:
        """A program with given sizes needs a `fit`. One that is not final may raise Unserved."""
        if self.is_padded:
            return self._run_padded(inputs, weights, to_host, fit or self.fit({}))
        outputs = self.program.run(inputs, self.bind(weights), to_host)
        if self._checks and not outputs.pop():
            if self.has_premise:
                raise Unserved({})
            raise self._checks.failure(self._run_aside(self._details, inputs, weights))
        return outputs

    def _run_padded(self, inputs: Sequence[Any], weights: Weights, to_host: bool, fit: Fit) -> list[Any]:
        inputs = [*inputs, *fit.arguments]
        outputs = self.program.run(inputs, self.bind(weights), to_host, fit.trim)
        holds = not self._checks or outputs.pop()
        counts = outputs.pop() if self.sizes.counted else ()
        if holds:
            return outputs
        if self.sizes.counted and self._updates_state:
            (counts,) = self._run_aside(self._counts, inputs, weights, Trim(True, lambda _: []))
        raise Unserved(self.sizes.outgrown(counts))

    def _run_aside(
        self, program: Program, inputs: Sequence[Any], weights: Weights, trim: Trim | None = None
    ) -> list[Array]:
        return program.run(inputs, self._weight_work.bind(weights.each, program.reads), True, trim)

    @cached_property
    def _details(self) -> Program:
        assert self._checks
        return self._compile_aside(self._checks.details())

    @cached_property
    def _counts(self) -> Program:
        """A program that stops short of its first write may not have got to its counts."""
        assert self._checks
        return self._compile_aside(self._checks.last_output())

    def _compile_aside(self, graph: Graph) -> Program:
        return self._backend.compile(graph, self._settings, {})
