"""How far outputs are from TensorFlow's, and how far they may be."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfbridge.ir.comparison import value_distance

TOLERANCES = {"float32": 1e-5, "tf32": 2e-3, "float16": 2e-3, "bfloat16": 2e-2, "int8": 1 / 254}
"""In int8 one rounding of a sum may move an activation to the next level, so it has half a level's."""
LEAST_DEPENDENCE = 0.02
"""Ten times TF32's tolerance: a model that ignored one of its inputs could not pass."""
MOST_WIDENING = 20
"""A limit further above its tolerance than this speaks of a chaotic model, or of a wrong reference."""
_MOST_SAMPLES = 32_768


class Answer(NamedTuple):
    """What is kept of one output."""

    shape: tuple[int, ...]
    samples: np.ndarray

    @classmethod
    def of(cls, output: Any) -> "Answer":
        """All of a small output. Of a large one, elements at a stride that meets every index of each axis."""
        array = np.asarray(output)
        strides = itertools.count(max(1, math.ceil(array.size / _MOST_SAMPLES)))
        stride = next(n for n in strides if math.gcd(n, array.size) == 1)
        return cls(array.shape, array.reshape(-1)[::stride].astype(np.float32))


def relative_error(outputs: Sequence[Any], answers: Sequence[Answer]) -> float:
    """The largest relative L2 error of any output. NaN, infinity or an answer of 0 makes it infinite."""
    shapes, expected = [np.shape(output) for output in outputs], [answer.shape for answer in answers]
    if shapes != expected:
        raise ValueError(f"The outputs have the shapes {shapes}, and TensorFlow's have {expected}.")
    if not all(np.isfinite(output).all() for output in outputs):
        return math.inf
    if not all(np.isfinite(answer.samples).all() and answer.samples.any() for answer in answers):
        return math.inf
    return max(
        value_distance(Answer.of(y).samples, answer.samples).error for y, answer in zip(outputs, answers)
    )


def limit(precision: str, stock_errors: Mapping[str, float]) -> float:
    """The precision's tolerance, or twice TensorFlow's own error at that precision if that is more."""
    return max(TOLERANCES[precision], 2 * stock_errors.get(precision, 0.0))
