"""The pixels and weights of each resizing filter along one axis, in float32 as TensorFlow finds them."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tfbridge.ir import Array
from tfbridge.ir.types import F32
from tfbridge.translate.ops._resampling import bilinear_coordinates, pixel_scale

_CUBIC_STEPS = 1024
"""ResizeBicubic rounds a position to this fraction of a pixel."""
_LEAST_TOTAL = 1000 * np.finfo(F32).tiny


class Taps(NamedTuple):
    """A row for each new pixel. A pixel beyond the edge stands for the one at the edge."""

    first: Array
    weights: Array
    counts: Array
    """How many neighbouring pixels it reads, from `first` on."""


def _normalized(weights: Array) -> Array:
    total = weights.sum(1, keepdims=True)
    return np.divide(weights, total, out=np.zeros_like(weights), where=np.abs(total) >= _LEAST_TOTAL)


def _cubic(sharpness: float, x: Array) -> Array:
    near = ((sharpness + 2) * x - (sharpness + 3)) * x * x + 1
    return np.where(x < 1, near, (((x - 5) * x + 8) * x - 4) * sharpness * (x < 2))


def bicubic_taps(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    at = bilinear_coordinates(old, new, align_corners, half_pixel_centers)
    fraction = np.rint((at - np.floor(at)) * _CUBIC_STEPS).astype(float) / _CUBIC_STEPS
    offsets = np.arange(-1, 3)
    weights = _cubic(-0.5 if half_pixel_centers else -0.75, np.abs(fraction[:, None] - offsets))
    pixels = np.floor(at)[:, None] + offsets
    if half_pixel_centers:
        weights = _normalized(weights * ((pixels >= 0) & (pixels < old)))
    return Taps(pixels[:, 0], weights, np.full(new, 4))


def area_taps(old: int, new: int, align_corners: bool) -> Taps:
    scale = pixel_scale(old, new, align_corners and old > 1)
    edges = np.arange(new + 1, dtype=F32)[:, None] * scale
    start, end = edges[:-1], edges[1:]
    counts = (np.ceil(end) - np.floor(start)).astype(int)[:, 0]
    pixels = np.floor(start) + np.arange(max(counts.max(), 1), dtype=F32)
    is_last = pixels + 1 > end
    covered = np.where(
        pixels < start, np.where(is_last, scale, pixels + 1 - start), np.where(is_last, end - pixels, 1)
    )
    return Taps(pixels[:, 0], covered / scale, counts)


def _lanczos(radius: int, x: Array) -> Array:
    return np.where(x <= 1e-3, 1, np.sinc(x) * np.sinc(x / radius) * (x <= radius))


def _mitchell(x: Array) -> Array:
    far = ((2 - 7 / 18 * x) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, (7 / 6 * x - 2) * x * x + 8 / 9, far * (x < 2))


KERNELS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: (x < 0.5) + 0.5 * (x == 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, partial(_cubic, -0.5)),
    "mitchellcubic": (2, _mitchell),
}
"""Each one's radius, and its weight at a distance."""


def kernel_taps(old: int, new: int, scale: Array, shift: Array, kernel: str, antialias: bool) -> Taps:
    radius, weigh = KERNELS[kernel]
    step = 1 / scale
    width = np.maximum(step * antialias, 1)
    centers = ((np.arange(new, dtype=F32) + 0.5) * step - step * shift)[:, None]
    first = np.clip(np.ceil(centers - radius * width - 0.5), 0, old - 1)
    last = np.clip(np.floor(centers + radius * width - 0.5), 0, old - 1)
    pixels = first + np.arange(max(math.ceil((last - first).max()), 0) + 1, dtype=F32)
    weights = weigh(np.abs((pixels + 0.5 - centers) * (1 / width)).astype(float))
    inside = (pixels <= last) & (centers >= 0) & (centers <= old)
    return Taps(first[:, 0], _normalized(weights * inside), inside.sum(1))
