"""Gives each channel of a product's input a limit of its own, where that serves the product better.

A transformer has a few channels that are far larger than the rest. The weights take up the channels' scales,
so it costs nothing in a call, but they then round less well themselves. Half of the spread goes to each side.
"""

from collections.abc import Sequence

import numpy as np

from tfbridge.ir import Array
from tfbridge.ir.types import F32
from tfbridge.runtime.quantization.layers import Layer
from tfbridge.runtime.quantization.rounding import LARGEST_CODE, rounded_weights, scale_of

WIDEST_SPREAD = 256
"""A channel that the samples hardly use still gets room."""


def balanced(limit: Array, peaks: Array, rows: Array, layers: Sequence[Layer]) -> Array:
    """The limit or limits with which the layers' results are best for a sample of their input's rows.

    `peaks` are the channels' largest magnitudes.
    """
    matrices = [np.moveaxis(x.weights, x.summed_axes, 0).reshape(len(peaks), -1).astype(F32) for x in layers]
    strongest = np.max([np.abs(matrix).max(1) for matrix in matrices], 0)
    if not (peaks.any() and strongest.any()):
        return limit
    shares = np.sqrt(np.divide(*(np.maximum(x / x.max(), 1 / WIDEST_SPREAD) for x in (peaks, strongest))))

    def error(limits: Array) -> float:
        steps, total = np.broadcast_to(scale_of(limits), peaks.shape), 0.0
        codes = np.clip(np.rint(rows / steps), -LARGEST_CODE, LARGEST_CODE)
        for matrix in matrices:
            weights, scales = rounded_weights(matrix * steps[:, None], (0,))
            total += float(np.square(codes @ (weights * scales) - rows @ matrix, dtype=np.float64).sum())
        return total

    return min([limit, np.asarray(peaks.max()), shares * (peaks / shares).max()], key=error)
