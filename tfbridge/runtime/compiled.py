"""A cluster compiled for one signature."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfbridge.backends.base import Backend, Program, Settings, WeightSet
from tfbridge.runtime.preparation import Prepared
from tfbridge.runtime.weight_work import Recipes, WeightWork
from tfbridge.runtime.weights import Weights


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
        self._details: Program | None = None
        self._lock = threading.Lock()
        state = set(prepared.main.updates.values())
        self.input_bytes = [x.type.nbytes for at, x in enumerate(prepared.main.inputs) if at not in state]
        results = enumerate(prepared.optimized.outputs)
        self.output_bytes = sum(value.type.nbytes for at, value in results if at not in prepared.main.updates)

    def bind(self, weights: Weights) -> WeightSet:
        bound = weights.bound.get(self)
        if bound is None:
            with self._lock:
                if (bound := weights.bound.get(self)) is None:
                    bound = weights.bound[self] = self._weight_work.bind(weights.each, self.program.reads)
        return bound

    def run(self, inputs: Sequence[Any], weights: Weights, to_host: bool) -> list[Any]:
        outputs = self.program.run(inputs, self.bind(weights), to_host)
        if self._checks and not outputs.pop():
            if not self._details:
                self._details = self._backend.compile(self._checks.details(), self._settings, {})
            bound = self._weight_work.bind(weights.each, self._details.reads)
            raise self._checks.failure(self._details.run(inputs, bound, to_host=True))
        return outputs
