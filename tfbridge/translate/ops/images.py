"""Resizing and cropping."""

import math

import numpy as np

from tfbridge.ir import Array, Builder, Fn, Gather, Value
from tfbridge.ir.types import BF16, F32, F64, REALS, U32, U64
from tfbridge.translate.driver import Translation
from tfbridge.translate.ops._numerics import along, round_half_up
from tfbridge.translate.ops._resampling import (
    bilinear_coordinates,
    box_coordinates,
    conflicting_alignment,
    height_and_width,
    is_inside,
    nearest_pixels,
    padded_coordinates,
    pixel_numbers,
    require_boxes,
    require_pixels,
    take_pixels,
)
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import is_padded, same

_PIXELS = REALS - {U32, U64}


def _lerp(b: Builder, start: Value, end: Value, fraction: Value) -> Value:
    start, end = b.cast(start, F32), b.cast(end, F32)
    return b.add(start, b.mul(b.sub(end, start), fraction))


@translates("ResizeNearestNeighbor", dtypes=_PIXELS, host_inputs=("size",), refuses=conflicting_alignment)
def resize_nearest(
    b: Builder, images: Value, size: Array, *, align_corners: bool, half_pixel_centers: bool = False
) -> Value:
    require_pixels("images", images, 1, 2, 3)
    for axis, new in enumerate(height_and_width("size", size), 1):
        settings = images.shape[axis], new, align_corners, half_pixel_centers
        if is_padded(*settings):
            pixels: Array | Value = b.add(b.cast(padded_coordinates(b, *settings), F64), 0.5 * align_corners)
        else:
            pixels = nearest_pixels(*settings)
        images = take_pixels(b, images, axis, pixels)
    return images


def _neighbours(
    b: Builder, old: int, new: int, align_corners: bool, half_pixel_centers: bool
) -> tuple[Array | Value, Array | Value, Value]:
    """For each new pixel along an axis, the old ones on both sides, and its way from first to second."""
    if not is_padded(old, new):
        places = bilinear_coordinates(old, new, align_corners, half_pixel_centers)
        return np.floor(places), np.ceil(places), b.constant(places - np.floor(places))
    found = b.sub(
        padded_coordinates(b, old, new, align_corners, half_pixel_centers), 0.5 * half_pixel_centers
    )
    return b.apply(Fn.FLOOR, found), b.apply(Fn.CEIL, found), b.sub(found, b.apply(Fn.FLOOR, found))


@translates("ResizeBilinear", dtypes=_PIXELS, host_inputs=("size",), refuses=conflicting_alignment)
def resize_bilinear(
    b: Builder, images: Value, size: Array, *, align_corners: bool, half_pixel_centers: bool = False
) -> Value:
    require_pixels("images", images, 1, 2, 3)
    sizes = height_and_width("size", size)
    if same(sizes, images.shape[1:3]):
        return b.cast(images, F32)
    (above, below, down), (left, right, across) = (
        _neighbours(b, old, new, align_corners, half_pixel_centers)
        for old, new in zip(images.shape[1:], sizes)
    )

    def blended(rows: Value) -> Value:
        return _lerp(b, take_pixels(b, rows, 2, left), take_pixels(b, rows, 2, right), along(b, across, 2, 4))

    top, bottom = blended(take_pixels(b, images, 1, above)), blended(take_pixels(b, images, 1, below))
    return _lerp(b, top, bottom, along(b, down, 1, 4))


@translates("CropAndResize", dtypes=_PIXELS - {BF16}, host_inputs=("crop_size",))
def crop_and_resize(
    b: Translation,
    image: Value,
    boxes: Value,
    box_ind: Value,
    crop_size: Array,
    *,
    method: str,
    extrapolation_value: float,
) -> Value:
    require_pixels("image", image, 1, 2)
    batch, height, width, channels = image.shape
    shape = box_ind.size, *height_and_width("crop_size", crop_size), channels
    require_boxes(b, boxes, box_ind, batch)
    if 0 in (batch, *shape):
        return b.full(shape, 0, F32)
    ys, xs = (box_coordinates(b, boxes, axis, image.shape[axis], shape[axis]) for axis in (1, 2))
    pixels = b.reshape(image, (batch * height * width, channels))

    def sample(y: Value, x: Value) -> Value:
        index = pixel_numbers(b, image.shape, box_ind, y, x)
        indices = b.broadcast(b.reshape(index, (index.size, 1)), (math.prod(shape[:3]), channels))
        return b.cast(b.reshape(b.emit(Gather(0), pixels, indices), shape), F32)

    def across(y: Value) -> Value:
        left = b.apply(Fn.FLOOR, xs)
        return _lerp(b, sample(y, left), sample(y, b.apply(Fn.CEIL, xs)), b.sub(xs, left))

    if method == "nearest":
        crops = sample(round_half_up(b, ys), round_half_up(b, xs))
    else:
        top = b.apply(Fn.FLOOR, ys)
        crops = _lerp(b, across(top), across(b.apply(Fn.CEIL, ys)), b.sub(ys, top))
    for coordinates, size in (ys, height), (xs, width):
        crops = b.select(is_inside(b, coordinates, size), crops, extrapolation_value)
    return crops
