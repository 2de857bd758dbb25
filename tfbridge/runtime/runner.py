"""A program with its weights, whose place a better program can take between two calls."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

from tfbridge.backends import background
from tfbridge.backends.base import Program, Read, Settings, WeightSet
from tfbridge.backends.padding import Trim
from tfbridge.errors import BackendError
from tfbridge.runtime.weight_work import WeightWork
from tfbridge.runtime.weights import Weights


class Runner:
    def __init__(self, program: Program, weight_work: WeightWork, settings: Settings, is_final: bool) -> None:
        self.program, self._weight_work, self._limit = program, weight_work, settings.memory_limit
        rearranged = [read.position for read in program.reads if read.arrangement]
        self._spares = [] if is_final or self._limit else list(map(Read, rearranged))
        """Plain copies, from which a successor's can be made without another upload."""
        self._former: Program | None = None
        """Kept until its successor has served a call, since that may need more memory than there is."""
        self._latest: weakref.ref[Weights] | None = None
        self._binding = threading.Lock()

    def bind(self, weights: Weights) -> WeightSet:
        return self._bind(self.program, weights)

    def run(
        self, inputs: Sequence[Any], weights: Weights, to_host: bool, trim: Trim | None = None
    ) -> list[Any]:
        program, former = self.program, self._former
        try:
            outputs = program.run(inputs, self._bind(program, weights), to_host, trim)
        except BackendError:
            if former is None or former is program:
                raise
        else:
            if former is not None and former is not program:
                self._settle(program, former, weights)
            return outputs
        self._settle(former, program, weights)
        return former.run(inputs, self._bind(former, weights), to_host, trim)

    def run_aside(
        self, program: Program, inputs: Sequence[Any], weights: Weights, trim: Trim | None = None
    ) -> list[Any]:
        """Another program of the same weights."""
        return program.run(inputs, self._weight_work.bind(weights.each, program.reads), True, trim)

    def hand_over(self, successor: Program) -> None:
        """Its weights are readied here, unless that could take memory from a call or race with a write."""
        weights = self._latest() if self._latest else None
        if weights and not weights.follow_variables and self._limit is None:
            with background.without_rests():
                weights.bound[successor] = self._weight_work.bind(weights.each, successor.reads)
        if self._latest:
            self._former = self.program
        else:
            self._spares = []
        self.program = successor

    def _bind(self, program: Program, weights: Weights) -> WeightSet:
        bound = weights.bound.get(program)
        if bound is None:
            with background.urgent(), self._binding:
                if (bound := weights.bound.get(program)) is None:
                    self._latest = weakref.ref(weights)
                    copies = self._weight_work.bind(weights.each, [*program.reads, *self._spares])
                    bound = weights.bound[program] = WeightSet(copies[: len(program.reads)])
        return bound

    def _settle(self, kept: Program, dropped: Program, weights: Weights) -> None:
        unread = {*dropped.reads, *self._spares}.difference(kept.reads)
        self.program, self._former, self._spares = kept, None, []
        weights.bound.pop(dropped, None)
        self._weight_work.release(weights.each, unread)
