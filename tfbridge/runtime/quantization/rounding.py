"""Rounds arrays to int8."""

import numpy as np

from tfbridge.ir import Array, Axes
from tfbridge.ir.types import F32, I8

LARGEST_CODE = 127
LEAST_SCALE = 2.0**-40
"""Smaller ones would keep a layer from running in int8."""


def rounded_weights(weights: Array, summed_axes: Axes) -> tuple[Array, Array]:
    """Their codes, and a scale for each place along the other axes."""
    weights = weights.astype(F32)
    scales = np.maximum(np.abs(weights).max(summed_axes, keepdims=True) / LARGEST_CODE, LEAST_SCALE)
    return np.rint(weights / scales).astype(I8), scales


def scale_of(limit: Array) -> Array:
    """What one step of an activation's codes stands for."""
    return np.asarray(np.maximum(limit / LARGEST_CODE, LEAST_SCALE), F32)
