"""Measures how large each activation gets, and chooses where to clip it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfbridge.errors import InputError
from tfbridge.ir import Array
from tfbridge.ir.types import F32
from tfbridge.runtime.bundle import Contents
from tfbridge.runtime.quantization.layers import giving
from tfbridge.translate import Ref

LARGEST_CODE = 127
_BINS = 0x7F80
"""A magnitude's bin is the upper half of its float32, so each is under 1% wide. Infinity would be next."""
_TRIED = np.geomspace(1, 1 / 32, 64)
"""The limits that are tried, as shares of the largest magnitude."""


def calibrate(
    contents: Contents, tensors: Sequence[Ref], batches: Iterable[Sequence[Array]], options: Mapping[str, Any]
) -> dict[Ref, float]:
    """For each tensor, the magnitude that the largest code is to stand for."""
    model, counts = giving(contents, tensors, **options), np.zeros((len(tensors), _BINS), np.int64)
    for batch in batches:
        for ref, row, values in zip(tensors, counts, model(*batch)):
            bins = np.abs(values.astype(F32, copy=False)).reshape(-1).view(np.uint32) >> 16
            if bins.max(initial=0) >= _BINS:
                raise InputError(f"On these inputs {ref.node!r} holds NaN or infinity, and so has no range.")
            row += np.bincount(bins, minlength=_BINS)
    return dict(zip(tensors, map(best_limit, counts)))


def best_limit(counts: Array) -> float:
    """The limit at which rounding and clipping together leave the least squared error."""
    (bins,) = np.nonzero(counts[1:])
    if not bins.size:
        return 1.0
    sizes = ((bins.astype(np.uint32) + 1 << 16) + 0xFFFF).view(F32).astype(np.float64)
    limits = sizes[-1] * _TRIED[:, None]
    rounding = np.minimum(sizes**2, (limits / LARGEST_CODE) ** 2 / 12)
    errors = np.where(sizes > limits, (sizes - limits) ** 2 + rounding, rounding) @ counts[1:][bins]
    return float(limits[errors.argmin(), 0])
