"""How far a result is from the one that was expected, and how far it may be."""

import math
from typing import NamedTuple

import numpy as np

from tfbridge.ir import Array, DType, TensorType
from tfbridge.ir.types import BF16, C64, C128, COMPLEX, F16, F32, F64

TOLERANCES = {F16: 2e-3, BF16: 2e-2, F32: 1e-5, C64: 1e-5, F64: 1e-12, C128: 1e-12}
PRECISION_TOLERANCES = {"float32": 0.0, "tf32": 2e-3, "float16": 2e-3, "bfloat16": 2e-2}


class Distance(NamedTuple):
    error: float
    """The relative L2 error; for exact types, the share of elements that differ. Infinite with a `flaw`."""
    flaw: str = ""


def tolerance_for(dtype: DType, precision: str) -> float:
    """Integers, bool and strings must be exact. `precision` is that of float32 products."""
    if dtype not in TOLERANCES:
        return 0.0
    return max(TOLERANCES[dtype], PRECISION_TOLERANCES[precision])


def distance(actual: Array, expected: Array) -> Distance:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return Distance(math.inf, f"it is {TensorType.of(actual)}, not {TensorType.of(expected)}")
    return value_distance(actual, expected)


def value_distance(actual: Array, expected: Array) -> Distance:
    """For arrays of one shape, whose float types may differ."""
    if expected.dtype not in TOLERANCES:
        return Distance(int(np.count_nonzero(actual != expected)) / max(expected.size, 1))
    wide = C128 if expected.dtype in COMPLEX else F64
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected)
    if not (np.isfinite(actual[finite]).all() and np.array_equal(actual[~finite], expected[~finite], True)):
        return Distance(math.inf, "NaN or infinity is in other places")
    actual, expected = actual[finite], expected[finite]
    # Scaled, so that the squares of very large or very small numbers survive.
    scale = max(np.abs(expected).max(initial=0), np.abs(actual).max(initial=0)) or 1.0
    error, size = np.linalg.norm(actual / scale - expected / scale), np.linalg.norm(expected / scale)
    return Distance(float(error / size) if size else float(error > 0))
