"""Decides whether the bridge got a case wrong, or only rounded in another order."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfbridge.cli.calls import precision_of
from tfbridge.cli.command import one_line
from tfbridge.cli.faults.cases import Case
from tfbridge.cli.models.base import RefusedError
from tfbridge.cli.tolerances import tolerance_for
from tfbridge.errors import OutOfMemoryError, UnsupportedError
from tfbridge.ir import Array
from tfbridge.ir.comparison import distance, value_distance
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.weights import Weight, Weights

ROUNDING_ALLOWANCE = 2
"""A result may be this many times as far from float64 as stock TensorFlow's is, at the same precision."""


class Reference:
    """TensorFlow's answers to one case, each computed when it is first needed."""

    def __init__(self, case: Case, precision: str, tolerance: float | None) -> None:
        self._case, self._precision, self._tolerance = case, precision, tolerance

    @cached_property
    def _expected(self) -> list[Array]:
        return self._case.stock()

    @cached_property
    def _exact(self) -> list[Array]:
        try:
            return self._case.stock("float64")
        except RefusedError:
            return self._expected

    @cached_property
    def rounding(self) -> list[float]:
        """The error of each of stock TensorFlow's outputs against float64."""
        rounded = self._expected if self._precision == "float32" else self._case.stock(self._precision)
        errors = [
            value_distance(a, b).error if a.shape == b.shape else 0 for a, b in zip(rounded, self._exact)
        ]
        return [error if math.isfinite(error) else 0.0 for error in errors]

    def objection(self, compute: Callable[[], Sequence[Array]]) -> str | None:
        """What is wrong with the outputs that `compute` gives, if anything."""
        expected = self._expected
        try:
            outputs = compute()
        except (UnsupportedError, OutOfMemoryError):
            return None
        except Exception as error:
            return f"it raises {type(error).__name__}: {one_line(error).rstrip('.')}"
        for position, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
            error_seen, flaw = distance(actual, wanted)
            limit = (
                tolerance_for(wanted.dtype, self._precision) if self._tolerance is None else self._tolerance
            )
            if error_seen > limit and (flaw or not self._is_rounding(position, actual, limit)):
                return flaw or f"its error is {error_seen:.1e}"
        return None

    def _is_rounding(self, position: int, actual: Array, limit: float) -> bool:
        if self._tolerance is not None or actual.shape != self._exact[position].shape:
            return False
        limit = max(limit, ROUNDING_ALLOWANCE * self.rounding[position])
        return value_distance(actual, self._exact[position]).error <= limit


@dataclass(frozen=True)
class CaseJudge:
    like: Executable
    """Cases run with its options."""
    tolerance: float | None

    def reference(self, case: Case) -> Reference:
        return Reference(case, precision_of(self.like), self.tolerance)

    def run(self, case: Case, backend: str | None = None) -> list[Array]:
        options = replace(self.like.options, offload="all", backend=backend or self.like.backend.name)
        executable = Executable(case.subgraph, options, self.like.settings.tf32)
        return executable.run(case.inputs, Weights(map(Weight, case.weights)))

    def objection(self, case: Case) -> str | None:
        return self.reference(case).objection(lambda: self.run(case))
