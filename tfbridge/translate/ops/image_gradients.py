"""The gradients of resizing and cropping."""

import itertools
import math

import numpy as np

from tfbridge.ir import Array, Builder, Combine, DType, Fn, Scatter, Shape, Value
from tfbridge.ir.types import BF16, F32, FLOATS, I8, I32, U8, accumulator
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._indices import spread
from tfbridge.translate.ops._numerics import round_half_up
from tfbridge.translate.ops._resampling import (
    bilinear_coordinates,
    box_coordinates,
    conflicting_alignment,
    height_and_width,
    is_inside,
    nearest_pixels,
    pixel_numbers,
    require_boxes,
    require_pixels,
    take_pixels,
)
from tfbridge.translate.ops._shared import host_sizes, require_rank
from tfbridge.translate.registry import translates


def _readers(pixels: Array, size: int) -> Array:
    """For each of `size` pixels, a row of the places in `pixels` that name it, filled up with -1."""
    pixels = np.clip(pixels, 0, size - 1).astype(np.int64)
    order, counts = np.argsort(pixels, kind="stable"), np.bincount(pixels, minlength=size)
    table = np.full((size, counts.max()), -1)
    table[np.arange(counts.max()) < counts[:, None]] = order
    return table


def _gathered_back(
    b: Builder, grads: Value, readers: list[Array], weights: list[Array] | None, dtype: DType
) -> Value:
    """Each pixel's sum over the resized pixels that read it. Unlike a scatter, it adds in a fixed order.

    For the height and the width, `readers` and `weights` have a row for each pixel. A reader of -1 is none.
    """

    def on_axis(table: Array, axis: int) -> Value:
        return b.constant(table.reshape(table.shape + (1,) * (3 - 2 * axis)))

    for axis, table in enumerate(readers, 1):
        grads = take_pixels(b, grads, axis, table.reshape(-1))
    terms = b.reshape(grads, (grads.shape[0], *readers[0].shape, *readers[1].shape, grads.shape[3]))
    for axis, table in enumerate(weights or ()):
        terms = b.mul(terms, on_axis(table, axis))
    for axis, table in enumerate(readers):
        if table.min() < 0:
            terms = b.select(on_axis(table >= 0, axis), terms, 0)
    return b.cast(b.reduce(Combine.SUM, b.cast(terms, accumulator(dtype)), [2, 4], keep_dims=False), dtype)


@translates(
    "ResizeNearestNeighborGrad",
    dtypes=FLOATS | {I8, I32, U8},
    host_inputs=("size",),
    refuses=conflicting_alignment,
)
def resize_nearest_gradient(
    b: Builder, grads: Value, size: Array, *, align_corners: bool, half_pixel_centers: bool = False
) -> Value:
    require_rank("grads", grads, 4)
    sizes = height_and_width("size", size)
    if grads.size == 0:
        return b.full((grads.shape[0], *sizes, grads.shape[3]), 0, grads.dtype)
    readers = [
        _readers(nearest_pixels(old, new, align_corners, half_pixel_centers), old)
        for old, new in zip(sizes, grads.shape[1:])
    ]
    return _gathered_back(b, grads, readers, None, grads.dtype)


@translates(
    "ResizeBilinearGrad", dtypes=FLOATS, shape_inputs=("original_image",), refuses=conflicting_alignment
)
def resize_bilinear_gradient(
    b: Builder, grads: Value, original_image: Value, *, align_corners: bool, half_pixel_centers: bool = False
) -> Value:
    require_pixels("grads", grads, 1, 2)
    require_pixels("original_image", original_image, 1, 2)
    readers, weights = [], []
    for old, new in zip(original_image.shape[1:3], grads.shape[1:3]):
        # TensorFlow does not align a single pixel, which decides where infinity meets a weight of zero.
        at = bilinear_coordinates(old, new, align_corners and old > 1, half_pixel_centers)
        fraction = at - np.floor(at)
        # A resized pixel reads two, so it has two places in these lists.
        places = _readers(np.stack([np.floor(at), np.ceil(at)], 1).reshape(-1), old)
        readers.append(places // 2)
        weights.append(np.stack([1 - fraction, fraction], 1).reshape(-1)[places])
    return _gathered_back(b, grads, readers, weights, original_image.dtype)


def _image_shape(grads: Value, image_size: Array) -> Shape:
    image = host_sizes("image_size", image_size)
    if len(image) != 4 or 0 in image[1:3]:
        raise Mismatch(f"image_size must be 4 sizes with a positive height and width, but is {list(image)}")
    if image[3] != grads.shape[3]:
        raise Mismatch(f"image_size and grads must have the same channels: {image[3]} vs {grads.shape[3]}")
    return image


def _taps(b: Builder, coordinates: Value, method: str) -> list[tuple[Value, Value]]:
    """The pixels that each sample reads along one axis, with their weights."""
    if method == "nearest":
        return [(round_half_up(b, coordinates), b.constant(1, F32))]
    first = b.apply(Fn.FLOOR, coordinates)
    fraction = b.sub(coordinates, first)
    return [(first, b.sub(1, fraction)), (b.apply(Fn.CEIL, coordinates), fraction)]


@translates("CropAndResizeGradImage", dtypes=FLOATS - {BF16}, host_inputs=("image_size",))
def crop_and_resize_gradient(
    b: Translation, grads: Value, boxes: Value, box_ind: Value, image_size: Array, *, T: DType, method: str
) -> Value:
    require_pixels("grads", grads, 1, 2)
    image = _image_shape(grads, image_size)
    require_boxes(b, boxes, box_ind, image[0])
    if grads.shape[0] != box_ind.size:
        raise Mismatch(f"grads must have one crop for each box: {grads.shape[0]} vs {box_ind.size}")
    if grads.size == 0 or image[0] == 0:
        return b.full(image, 0, T)
    ys, xs = (box_coordinates(b, boxes, axis, image[axis], grads.shape[axis]) for axis in (1, 2))
    inside = b.apply(Fn.AND, is_inside(b, ys, image[1]), is_inside(b, xs, image[2]))
    corners = list(itertools.product(_taps(b, ys, method), _taps(b, xs, method)))
    pixels = b.concat(
        [b.select(inside, pixel_numbers(b, image, box_ind, y, x), -1) for (y, _), (x, _) in corners], 0
    )
    shares = b.concat([b.mul(b.mul(grads, down), across) for (_, down), (_, across) in corners], 0)
    total = b.full((math.prod(image[:3]), image[3]), 0, accumulator(T))
    places = spread(b, pixels, total.shape, 0)
    updates = b.reshape(b.cast(shares, total.dtype), places.shape)
    return b.cast(b.reshape(b.emit(Scatter(Combine.SUM, 0), total, places, updates), image), T)
