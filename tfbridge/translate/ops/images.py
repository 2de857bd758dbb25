"""Resizing and cropping. Coordinates are computed in float32, step by step as TensorFlow does."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfbridge.ir import Array, Builder, Fn, Gather, Shape, Value
from tfbridge.ir.types import BF16, F32, I32, I64, REALS, U32, U64
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._indices import require_in_range
from tfbridge.translate.ops._numerics import along, is_finite, repeat, round_half_up
from tfbridge.translate.ops._shared import host_ints, replaced, require_rank, require_same_shape
from tfbridge.translate.registry import translates

_PIXELS = REALS - {U32, U64}


def _conflicting_alignment(attrs: Mapping[str, Any]) -> str | None:
    if attrs["align_corners"] and attrs.get("half_pixel_centers"):
        return "align_corners and half_pixel_centers exclude each other"
    return None


def _height_and_width(name: str, size: Array) -> Shape:
    sizes = host_ints(name, size)
    if len(sizes) != 2 or min(sizes) < 1:
        raise Mismatch(f"{name} must be a positive height and width, but is {list(sizes)}")
    return sizes


def _require_pixels(name: str, images: Value, *axes: int) -> None:
    require_rank(name, images, 4)
    for axis in axes:
        if images.shape[axis] == 0:
            raise Mismatch(f"{name} must have pixels, but dimension {axis} is 0")


def _coordinates(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    inset = int(align_corners and new > 1)
    scale = np.float32(old - inset) / np.float32(new - inset)
    return (np.arange(new, dtype=F32) + np.float32(0.5 * half_pixel_centers)) * scale


def _take(b: Builder, x: Value, axis: int, positions: Array) -> Value:
    size, count = x.shape[axis], len(positions)
    indices = np.clip(positions, 0, size - 1).astype(I32)
    if count % size == 0 and np.array_equal(indices, np.arange(count) // (count // size)):
        return repeat(b, x, axis, count // size)
    spread = b.broadcast(along(b, b.constant(indices), axis, x.rank), replaced(x.shape, axis, count))
    return b.emit(Gather(axis), x, spread)


def _lerp(b: Builder, start: Value, end: Value, fraction: Value) -> Value:
    start, end = b.cast(start, F32), b.cast(end, F32)
    return b.add(start, b.mul(b.sub(end, start), fraction))


@translates("ResizeNearestNeighbor", dtypes=_PIXELS, host_inputs=("size",), refuses=_conflicting_alignment)
def resize_nearest(
    b: Builder, images: Value, size: Array, *, align_corners: bool, half_pixel_centers: bool = False
) -> Value:
    _require_pixels("images", images, 1, 2, 3)
    for axis, new in enumerate(_height_and_width("size", size), 1):
        coordinates = _coordinates(images.shape[axis], new, align_corners, half_pixel_centers)
        images = _take(b, images, axis, np.floor(coordinates.astype(float) + 0.5 * align_corners))
    return images


@translates("ResizeBilinear", dtypes=_PIXELS, host_inputs=("size",), refuses=_conflicting_alignment)
def resize_bilinear(
    b: Builder, images: Value, size: Array, *, align_corners: bool, half_pixel_centers: bool = False
) -> Value:
    _require_pixels("images", images, 1, 2, 3)
    sizes = _height_and_width("size", size)
    if sizes == images.shape[1:3]:
        return b.cast(images, F32)
    ys, xs = (
        _coordinates(old, new, align_corners, half_pixel_centers) - np.float32(0.5 * half_pixel_centers)
        for old, new in zip(images.shape[1:], sizes)
    )

    def across(rows: Value) -> Value:
        left, right = _take(b, rows, 2, np.floor(xs)), _take(b, rows, 2, np.ceil(xs))
        return _lerp(b, left, right, along(b, b.constant(xs - np.floor(xs)), 2, 4))

    top, bottom = across(_take(b, images, 1, np.floor(ys))), across(_take(b, images, 1, np.ceil(ys)))
    return _lerp(b, top, bottom, along(b, b.constant(ys - np.floor(ys)), 1, 4))


def _box_coordinates(b: Builder, boxes: Value, axis: int, size: int, count: int) -> Value:
    """Where each box samples the image's `axis`, shaped to broadcast over the result."""
    start, end = (
        along(b, b.slice_axis(boxes, 1, range(column, column + 1)), 0, 4) for column in (axis - 1, axis + 1)
    )
    if count == 1:
        return b.mul(b.mul(b.add(start, end), 0.5), size - 1)
    step = b.div(b.mul(b.sub(end, start), size - 1), count - 1)
    return b.add(b.mul(start, size - 1), b.mul(along(b, b.constant(np.arange(count), F32), axis, 4), step))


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
    _require_pixels("image", image, 1, 2)
    require_rank("box_ind", box_ind, 1)
    require_same_shape("boxes", boxes.shape, "four corners for each of box_ind", (box_ind.size, 4))
    batch, height, width, channels = image.shape
    shape = box_ind.size, *_height_and_width("crop_size", crop_size), channels
    require_in_range(b, box_ind, batch, "dimension 0 of image")
    b.require(is_finite(b, boxes), "boxes must be finite")
    if 0 in (batch, *shape):
        return b.full(shape, 0, F32)
    ys, xs = (_box_coordinates(b, boxes, axis, image.shape[axis], shape[axis]) for axis in (1, 2))
    pixels = b.reshape(image, (batch * height * width, channels))
    index_type = I32 if pixels.shape[0] < 2**31 else I64
    first_row = b.mul(along(b, b.cast(box_ind, index_type), 0, 4), height)

    def sample(y: Value, x: Value) -> Value:
        index = b.add(b.mul(b.add(first_row, b.cast(y, index_type)), width), b.cast(x, index_type))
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
        inside = b.apply(Fn.AND, b.apply(Fn.GE, coordinates, 0), b.apply(Fn.LE, coordinates, size - 1))
        crops = b.select(inside, crops, extrapolation_value)
    return crops
