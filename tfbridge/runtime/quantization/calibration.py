"""Measures how large each activation gets, and chooses where to clip it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfbridge.errors import InputError
from tfbridge.ir import Array
from tfbridge.ir.types import F32
from tfbridge.runtime.bundle import Contents
from tfbridge.runtime.quantization.balancing import balanced
from tfbridge.runtime.quantization.layers import Layer, giving
from tfbridge.runtime.quantization.placement import Placement
from tfbridge.runtime.quantization.rounding import LARGEST_CODE
from tfbridge.translate import Ref

SAMPLED_ROWS = 512
_BINS = 0x7F80
"""A magnitude's bin is the upper half of its float32, so each is under 1% wide. Infinity would be next."""
_TRIED = np.geomspace(1, 1 / 32, 64)
"""The limits that are tried, as shares of the largest magnitude."""


def calibrate(
    contents: Contents,
    layers: Sequence[Layer],
    batches: Iterable[Sequence[Array]],
    options: Mapping[str, Any],
) -> dict[Ref, Array]:
    """For each tensor that the layers may need rounded, the magnitude that the largest code stands for.

    It is one number, or one for each place along the last axis.
    """
    placement = Placement(contents.subgraph, layers)
    tensors = placement.every_tensor
    model, counts = giving(contents, tensors, **options), np.zeros((len(tensors), _BINS), np.int64)
    peaks: dict[Ref, Array] = {}
    samples: dict[Ref, Array] = {}
    for batch in batches:
        for ref, row, values in zip(tensors, counts, model(*batch)):
            sizes = np.abs(values.astype(F32, copy=False))
            bins = sizes.reshape(-1).view(np.uint32) >> 16
            if bins.max(initial=0) >= _BINS:
                raise InputError(f"On these inputs {ref.node!r} holds NaN or infinity, and so has no range.")
            row += np.bincount(bins, minlength=_BINS)
            if ref in placement.by_channel and values.size:
                peaks[ref] = np.maximum(peaks.get(ref, 0), sizes.reshape(-1, sizes.shape[-1]).max(0))
                samples.setdefault(ref, _some_rows(values))
    limits = {ref: np.array(best_limit(row), F32) for ref, row in zip(tensors, counts)}
    return limits | {x: balanced(limits[x], peaks[x], samples[x], placement.by_channel[x]) for x in peaks}


def _some_rows(values: Array) -> Array:
    rows = values.reshape(-1, values.shape[-1])
    return np.random.default_rng(0).permutation(rows)[:SAMPLED_ROWS].astype(F32)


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
