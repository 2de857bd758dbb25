"""A cluster compiled for one signature, or for a range of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tfbridge.backends.base import Program, WeightSet
from tfbridge.backends.padding import Trim
from tfbridge.ir import Array, Graph, Shape
from tfbridge.runtime.checks import Checks
from tfbridge.runtime.runner import Runner
from tfbridge.runtime.signature_plan import SignaturePlan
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
        plan: SignaturePlan,
        runner: Runner,
        checks: Callable[[], Checks],
        compile_aside: Callable[[Graph], Program],
    ) -> None:
        """The last two are called only once a check has failed."""
        self.runner, self._make_checks, self._compile_aside = runner, checks, compile_aside
        self.sizes, self.microseconds, self.has_premise = plan.sizes, plan.microseconds, plan.has_premise
        self.input_bytes, self.output_bytes = plan.input_bytes, plan.output_bytes
        self.is_padded = not self.sizes.is_exact or bool(self.sizes.counted)
        self.is_final = not (self.is_padded or self.has_premise or self.sizes.asks)
        """Whether a run always ends the call."""
        self._has_checks, self._updates_state = plan.has_checks, plan.updates_state
        self._result_shapes = plan.result_shapes

    @property
    def program(self) -> Program:
        """Tuning replaces it."""
        return self.runner.program

    def bind(self, weights: Weights) -> WeightSet:
        return self.runner.bind(weights)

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
        outputs = self.runner.run(inputs, weights, to_host)
        if self._has_checks and not outputs.pop():
            if self.has_premise:
                raise Unserved({})
            raise self._checks.failure(self.runner.run_aside(self._details, inputs, weights))
        return outputs

    def _run_padded(self, inputs: Sequence[Any], weights: Weights, to_host: bool, fit: Fit) -> list[Any]:
        inputs = [*inputs, *fit.arguments]
        outputs = self.runner.run(inputs, weights, to_host, fit.trim)
        holds = not self._has_checks or outputs.pop()
        counts = outputs.pop() if self.sizes.counted else ()
        if holds:
            return outputs
        if self.sizes.counted and self._updates_state:
            (counts,) = self.runner.run_aside(self._counts, inputs, weights, Trim(True, lambda _: []))
        if (outgrown := self.sizes.outgrown(counts)) or self.has_premise or not self.sizes.is_exact:
            raise Unserved(outgrown)
        raise self._checks.failure(self.runner.run_aside(self._details, inputs, weights))

    @cached_property
    def _checks(self) -> Checks:
        return self._make_checks()

    @cached_property
    def _details(self) -> Program:
        return self._compile_aside(self._checks.details())

    @cached_property
    def _counts(self) -> Program:
        """A program that stops short of its first write may not have got to its counts."""
        return self._compile_aside(self._checks.last_output())
