"""Where resizes and crops sample an image. Coordinates are computed in float32, as TensorFlow does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfbridge.ir import Array, Builder, Fn, Gather, Shape, Value
from tfbridge.ir.types import F32, F64, I32
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._indices import require_in_range, take
from tfbridge.translate.ops._numerics import along, clip, is_finite, repeat
from tfbridge.translate.ops._shared import host_ints, index_dtype, replaced, require_rank, require_same_shape
from tfbridge.translate.sizes import at_most


def conflicting_alignment(attrs: Mapping[str, Any]) -> str | None:
    if attrs["align_corners"] and attrs.get("half_pixel_centers"):
        return "align_corners and half_pixel_centers exclude each other"
    return None


def height_and_width(name: str, size: Array) -> Shape:
    sizes = host_ints(name, size)
    if len(sizes) != 2 or not all(at_most(1, size) for size in sizes):
        raise Mismatch(f"{name} must be a positive height and width, but is {list(sizes)}")
    return sizes


def require_pixels(name: str, images: Value, *axes: int) -> None:
    require_rank(name, images, 4)
    for axis in axes:
        if images.shape[axis] < 1:
            raise Mismatch(f"{name} must have pixels, but dimension {axis} is 0")


def pixel_scale(old: int, new: int, align_corners: bool) -> np.float32:
    """How many old pixels a new one is from the next."""
    inset = int(align_corners and new > 1)
    return np.float32(old - inset) / np.float32(new - inset)


def _coordinates(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    scale = pixel_scale(old, new, align_corners)
    return (np.arange(new, dtype=F32) + np.float32(0.5 * half_pixel_centers)) * scale


def padded_coordinates(
    b: Builder, old: int, new: int, align_corners: bool, half_pixel_centers: bool
) -> Value:
    """The same on the device, for sizes that only a call knows."""
    inset = int(align_corners and new > 1)
    # The quotient of two float32 numbers rounds the same by way of float64, whatever the chip's own division.
    scale = b.cast(b.div(b.constant(old - inset, F64), new - inset), F32)
    return b.mul(b.add(b.cast(b.iota([new], 0), F32), 0.5 * half_pixel_centers), scale)


def take_pixels(b: Builder, x: Value, axis: int, positions: Array | Value) -> Value:
    if isinstance(positions, Value):
        return take(b, x, clip(b, b.cast(positions, I32), 0, x.shape[axis] - 1), axis)
    size, count = x.shape[axis], len(positions)
    indices = np.clip(positions, 0, size - 1).astype(I32)
    if count % size == 0 and np.array_equal(indices, np.arange(count) // (count // size)):
        return repeat(b, x, axis, count // size)
    steps = np.unique(np.diff(indices))
    if len(steps) == 1 and steps[0] > 0:
        return b.part(x, axis, int(indices[0]), count, int(steps[0]))
    spread = b.broadcast(along(b, b.constant(indices), axis, x.rank), replaced(x.shape, axis, count))
    return b.emit(Gather(axis), x, spread)


def box_coordinates(b: Builder, boxes: Value, axis: int, size: int, count: int) -> Value:
    """Where each box samples the image's `axis`, shaped to broadcast over the result."""
    start, end = (
        along(b, b.slice_axis(boxes, 1, range(column, column + 1)), 0, 4) for column in (axis - 1, axis + 1)
    )
    if count == 1:
        return b.mul(b.mul(b.add(start, end), 0.5), size - 1)
    step = b.div(b.mul(b.sub(end, start), size - 1), count - 1)
    return b.add(b.mul(start, size - 1), b.mul(along(b, b.constant(np.arange(count), F32), axis, 4), step))


def nearest_pixels(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """For each new pixel along an axis, the old one that it copies. It may lie beyond the edge."""
    return np.floor(
        _coordinates(old, new, align_corners, half_pixel_centers).astype(float) + 0.5 * align_corners
    )


def bilinear_coordinates(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """For each new pixel along an axis, where it lies among the old ones."""
    return _coordinates(old, new, align_corners, half_pixel_centers) - np.float32(0.5 * half_pixel_centers)


def require_boxes(b: Translation, boxes: Value, box_ind: Value, batch: int) -> None:
    require_rank("box_ind", box_ind, 1)
    require_same_shape("boxes", boxes.shape, "four corners for each of box_ind", (box_ind.size, 4))
    require_in_range(b, box_ind, batch, "dimension 0 of image")
    b.require(is_finite(b, boxes), "boxes must be finite")


def is_inside(b: Builder, coordinates: Value, size: int) -> Value:
    return b.apply(Fn.AND, b.apply(Fn.GE, coordinates, 0), b.apply(Fn.LE, coordinates, size - 1))


def pixel_numbers(b: Builder, image: Shape, box_ind: Value, y: Value, x: Value) -> Value:
    """Each sample's place among the pixels of the whole batch."""
    batch, height, width, _ = image
    dtype = index_dtype(batch * height * width)
    first_row = b.mul(along(b, b.cast(box_ind, dtype), 0, 4), height)
    return b.add(b.mul(b.add(first_row, b.cast(y, dtype)), width), b.cast(x, dtype))
