"""Resizes that weigh several pixels, along one axis and then along the other."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfbridge.ir import Array, Builder, Combine, Value
from tfbridge.ir.types import F32, I32, REALS, U32, U64
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._filters import KERNELS, Taps, area_taps, bicubic_taps, kernel_taps
from tfbridge.translate.ops._indices import take
from tfbridge.translate.ops._resampling import (
    conflicting_alignment,
    height_and_width,
    require_pixels,
    take_pixels,
)
from tfbridge.translate.registry import translates

_PIXELS = REALS - {U32, U64}
_MOST_UNROLLED = 12
"""Up to so many taps are terms of one expression. More are a reduction."""


def _filtered(b: Builder, x: Value, axis: int, taps: Taps) -> Value:
    new, count = taps.weights.shape

    def weighted(pixels: Value, weights: Array, is_read: Array) -> Value:
        spread = weights.shape + (1,) * (x.rank - 1 - axis)
        terms = b.mul(b.cast(pixels, F32), b.constant(weights.reshape(spread), F32))
        # A weight of zero would not hide a pixel that is not finite.
        return terms if is_read.all() else b.select(b.constant(is_read.reshape(spread)), terms, 0)

    def tap(number: int) -> Value:
        pixels = take_pixels(b, x, axis, taps.first + number)
        return weighted(pixels, taps.weights[:, number], number < taps.counts)

    if count <= _MOST_UNROLLED:
        return functools.reduce(b.add, map(tap, range(count)))
    places = b.add(b.constant(taps.first[:, None], I32), b.iota((new, count), 1))
    terms = weighted(take(b, x, places, axis), taps.weights, np.arange(count) < taps.counts[:, None])
    return b.reduce(Combine.SUM, terms, [axis + 1], keep_dims=False)


def _resized(b: Builder, images: Value, each_axis: Iterable[Taps]) -> Value:
    for axis, taps in enumerate(each_axis, 1):
        images = _filtered(b, images, axis, taps)
    return images


def _old_and_new(images: Value, size: Array) -> list[tuple[int, int]]:
    require_pixels("images", images, 1, 2, 3)
    return list(zip(images.shape[1:], height_and_width("size", size)))


@translates("ResizeBicubic", dtypes=_PIXELS, host_inputs=("size",), refuses=conflicting_alignment)
def resize_bicubic(
    b: Builder, images: Value, size: Array, *, align_corners: bool, half_pixel_centers: bool = False
) -> Value:
    axes = _old_and_new(images, size)
    return _resized(b, images, (bicubic_taps(*sizes, align_corners, half_pixel_centers) for sizes in axes))


@translates("ResizeArea", dtypes=_PIXELS, host_inputs=("size",))
def resize_area(b: Builder, images: Value, size: Array, *, align_corners: bool) -> Value:
    return _resized(b, images, (area_taps(*sizes, align_corners) for sizes in _old_and_new(images, size)))


def _unknown_kernel(attrs: Mapping[str, Any]) -> str | None:
    return (
        None
        if attrs["kernel_type"].lower() in KERNELS
        else f"kernel_type {attrs['kernel_type']!r} is unknown"
    )


@translates(
    "ScaleAndTranslate", dtypes=_PIXELS, host_inputs=("size", "scale", "translation"), refuses=_unknown_kernel
)
def scale_and_translate(
    b: Builder,
    images: Value,
    size: Array,
    scale: Array,
    translation: Array,
    *,
    kernel_type: str,
    antialias: bool,
) -> Value:
    axes = _old_and_new(images, size)
    for name, pair in ("scale", scale), ("translation", translation):
        if pair.shape != (2,) or not np.isfinite(pair).all():
            raise Mismatch(f"{name} must be two finite numbers, for the height and the width")
    if scale.min() <= 0:
        raise Mismatch(f"scale must be positive, but is {scale.tolist()}")
    moves = zip(axes, scale, translation)
    return _resized(
        b,
        images,
        (
            kernel_taps(*sizes, factor, shift, kernel_type.lower(), antialias)
            for sizes, factor, shift in moves
        ),
    )
