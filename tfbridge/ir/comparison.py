"""How far a result is from the one that was expected."""

import math
from typing import NamedTuple

import numpy as np

from tfbridge.ir import Array, TensorType
from tfbridge.ir.types import C128, COMPLEX, F64, FLOATS

_DOUBLE = np.finfo(F64)


class Distance(NamedTuple):
    error: float
    """The relative L2 error; for exact types, the share of elements that differ. Infinite with a `flaw`."""
    flaw: str = ""


def distance(actual: Array, expected: Array) -> Distance:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return Distance(math.inf, f"it is {TensorType.of(actual)}, not {TensorType.of(expected)}")
    return value_distance(actual, expected)


def value_distance(actual: Array, expected: Array) -> Distance:
    """For arrays of one shape, whose float types may differ."""
    if expected.dtype not in FLOATS and expected.dtype not in COMPLEX:
        return Distance(int(np.count_nonzero(actual != expected)) / max(expected.size, 1))
    wide = C128 if expected.dtype in COMPLEX else F64
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected)
    if not (np.isfinite(actual[finite]).all() and np.array_equal(actual[~finite], expected[~finite], True)):
        return Distance(math.inf, "NaN or infinity is in other places")
    actual, expected = actual[finite], expected[finite]
    # Scaled by a power of two, so that the squares of very large or very small numbers survive.
    largest = max(np.abs(expected).max(initial=0), np.abs(actual).max(initial=0))
    scale = 2.0 ** (math.frexp(np.clip(largest, _DOUBLE.tiny, _DOUBLE.max))[1] - 1)
    error, size = np.linalg.norm(actual / scale - expected / scale), np.linalg.norm(expected / scale)
    return Distance(float(error / size) if size else float(error > 0))
