"""Max and average pools and their gradients, as reductions over views of a padded image."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfbridge.errors import UnsupportedError
from tfbridge.ir import Array, Builder, Combine, DType, Fn, Gather, Shape, Value, Window
from tfbridge.ir.types import BF16, F32, FLOATS, REALS, U32, U64
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._numerics import repeat, widen, without_nan
from tfbridge.translate.ops._shared import host_ints, host_sizes, index_dtype
from tfbridge.translate.ops._sliding import (
    Slide,
    Sliding,
    require_result_shape,
    unsupported_window,
    windows_of,
)
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import is_padded, larger

_pools = functools.partial(translates, refuses=unsupported_window)
_DTYPES_3D = frozenset({BF16, F32})
_TIE_3D = 1e-5


def _plan(node: TFNode, image: Shape) -> tuple[Sliding, list[Slide], Shape]:
    """The attributes, each spatial axis's slide, and the result's shape."""
    sliding = Sliding(node.attrs)
    if len(image) != sliding.rank:
        raise Mismatch(f"the input must have rank {sliding.rank}, but has rank {len(image)}")
    slides = sliding.slides(image, sliding.spatial(node.attrs["ksize"]))
    positions = [slide.positions for slide in slides]
    return sliding, slides, sliding.shape(image[0], positions, image[sliding.channel_axis])


def _reduce_windows(b: Builder, combine: Combine, x: Value, keep_dims: bool = False) -> Value:
    spatial_rank = (x.rank - 2) // 2
    return b.reduce(combine, x, range(-spatial_rank, 0), keep_dims)


def _overlap(slide: Slide) -> int:
    """The most windows that one element lies in."""
    return -(-slide.window // slide.stride)


def _covering(b: Builder, pooled: Value, slides: Sequence[Slide], fill: float) -> Value:
    """[batch, *image, channels, *overlap]: for each element, the last windows to start at or before it.

    Gradients gather from these and do not scatter, which keeps their sums in a fixed order.
    """
    lead = [_overlap(s) - 1 for s in slides]
    trail = [larger(-(-(s.before + s.size) // s.stride) - s.positions, 0) for s in slides]
    x = b.pad(pooled, [0, *lead, 0], [0, *trail, 0], fill)
    for axis, slide in enumerate(slides, 1):
        x = repeat(b, b.emit(Window(axis, _overlap(slide)), x), axis, slide.stride)
        x = b.part(x, axis, slide.before, slide.size)
    return x


def _sum_of_shares(b: Builder, shares: Value, slides: Sequence[Slide]) -> Value:
    """Adds up what `_covering` gives. The earliest of an element's windows may end before it."""
    for axis, slide in enumerate(slides, 1):
        if slide.window % slide.stride:
            shape = [1] * shares.rank
            shape[axis], shape[len(slides) + 1 + axis] = slide.size, _overlap(slide)
            offsets = b.apply(Fn.REM, b.add(b.iota(shape, axis), slide.before), slide.stride)
            earlier = b.sub(_overlap(slide) - 1, b.iota(shape, len(slides) + 1 + axis))
            taps = b.add(offsets, b.mul(earlier, slide.stride))
            shares = b.select(b.apply(Fn.LT, taps, slide.window), shares, 0)
    return _reduce_windows(b, Combine.SUM, shares)


def _counts(b: Builder, slides: Sequence[Slide], dtype: DType) -> Value:
    """How many elements of each window are not padding."""
    if any(is_padded(slide.size) for slide in slides):
        ones = b.full((1, *(slide.size for slide in slides), 1), 1, dtype)
        return _reduce_windows(b, Combine.SUM, windows_of(b, ones, slides, 0))
    counts = np.ones((), np.int64)
    for slide in slides:
        starts = np.arange(slide.positions) * slide.stride - slide.before
        inside = np.minimum(starts + slide.window, slide.size) - np.maximum(starts, 0)
        counts = np.multiply.outer(counts, inside if np.ptp(inside) else inside[:1])
    return b.constant(counts[..., None], dtype)


@_pools("MaxPool", dtypes=REALS - {U32, U64})
@_pools("MaxPool3D", dtypes=_DTYPES_3D)
def max_pool(b: Builder, input: Value, *, node: TFNode) -> Value:
    sliding, slides, result = _plan(node, input.shape)
    if 0 in input.shape + result:
        return b.full(result, 0, input.dtype)
    windows = windows_of(b, sliding.channels_last(b, input), slides, Combine.MAX.identity(input.dtype))
    return sliding.restored(b, _reduce_windows(b, Combine.MAX, without_nan(b, windows, Combine.MAX)))


@_pools("AvgPool", dtypes=FLOATS)
@_pools("AvgPool3D", dtypes=_DTYPES_3D)
def average_pool(b: Builder, value: Value, *, node: TFNode) -> Value:
    sliding, slides, result = _plan(node, value.shape)
    if 0 in result:
        return b.full(result, 0, value.dtype)
    total = _reduce_windows(
        b, Combine.SUM, widen(b, windows_of(b, sliding.channels_last(b, value), slides, 0))
    )
    return sliding.restored(b, b.cast(b.div(total, _counts(b, slides, total.dtype)), value.dtype))


@_pools("AvgPoolGrad", dtypes=FLOATS, host_inputs=("orig_input_shape",))
@_pools("AvgPool3DGrad", dtypes=_DTYPES_3D, host_inputs=("orig_input_shape",))
def average_pool_gradient(b: Builder, orig_input_shape: Array, grad: Value, *, node: TFNode) -> Value:
    image = host_sizes("orig_input_shape", orig_input_shape)
    sliding, slides, result = _plan(node, image)
    require_result_shape("grad", grad, result)
    if 0 in result:
        return b.full(image, 0, grad.dtype)
    wide = widen(b, sliding.channels_last(b, grad))
    shares = _covering(b, b.div(wide, _counts(b, slides, wide.dtype)), slides, 0)
    return sliding.restored(b, b.cast(_sum_of_shares(b, shares, slides), grad.dtype))


@_pools("MaxPoolGrad", dtypes=REALS, shape_inputs=("orig_output",))
def max_pool_gradient(
    b: Builder, orig_input: Value, orig_output: Value, grad: Value, *, node: TFNode
) -> Value:
    sliding, slides, result = _plan(node, orig_input.shape)
    require_result_shape("orig_output", orig_output, result)
    require_result_shape("grad", grad, result)
    if 0 in orig_input.shape + result:
        return b.full(orig_input.shape, 0, grad.dtype)
    x = sliding.channels_last(b, orig_input)
    places = _places(b, x)
    own_place = b.reshape(places, places.shape + (1,) * len(slides))
    won = b.apply(Fn.EQ, _covering(b, _winners(b, x, slides), slides, places.size), own_place)
    shares = b.select(won, _covering(b, sliding.channels_last(b, grad), slides, 0), 0)
    return sliding.restored(b, _reduce_windows(b, Combine.SUM, shares))


def _places(b: Builder, x: Value) -> Value:
    """Each pixel's flat position in its image."""
    count = math.prod(x.shape[1:-1])
    return b.reshape(b.iota([count], 0, index_dtype(count)), (1, *x.shape[1:-1], 1))


def _winners(b: Builder, x: Value, slides: Sequence[Slide]) -> Value:
    """The place of each window's first largest element, or of its first element if that is NaN."""
    places, lowest = _places(b, x), Combine.MAX.identity(x.dtype)
    values, window_places = windows_of(b, x, slides, lowest), windows_of(b, places, slides, places.size)
    if x.dtype in FLOATS:
        is_first = b.apply(Fn.EQ, window_places, _first_places(b, slides, places.dtype))
        for_nan = b.select(is_first, b.constant(math.inf, x.dtype), lowest)
        values = b.select(b.apply(Fn.NE, values, values), for_nan, values)
    is_largest = b.apply(Fn.EQ, values, _reduce_windows(b, Combine.MAX, values, keep_dims=True))
    return _reduce_windows(b, Combine.MIN, b.select(is_largest, window_places, places.size))


def _unsupported_argmax(attrs: Mapping[str, Any]) -> str | None:
    return unsupported_window({**attrs, "data_format": "NHWC"})


@translates("MaxPoolWithArgmax", dtypes=REALS, refuses=_unsupported_argmax)
def max_pool_with_argmax(
    b: Builder, input: Value, *, Targmax: DType, include_batch_in_index: bool, node: TFNode
) -> list[Value]:
    _, slides, result = _plan(TFNode("", "MaxPool", attrs={**node.attrs, "data_format": "NHWC"}), input.shape)
    if 0 in input.shape + result:
        return [b.full(result, 0, input.dtype), b.full(result, 0, Targmax)]
    (batch, height, width, channels), winners = input.shape, _winners(b, input, slides)
    pixels = b.reshape(input, (batch, height * width, channels))
    largest = b.emit(Gather(1), pixels, b.reshape(winners, (batch, result[1] * result[2], channels)))
    places = b.cast(winners, Targmax)
    if include_batch_in_index:
        places = b.add(places, b.mul(b.iota(result, 0, Targmax), height * width))
    return [b.reshape(largest, result), b.add(b.mul(places, channels), b.iota(result, 3, Targmax))]


def _first_places(b: Builder, slides: Sequence[Slide], dtype: DType) -> Value:
    """The flat position in the image of each window's first element that is not padding."""
    places = b.constant(0, dtype)
    for axis, slide in enumerate(slides):
        column = [slide.positions] + [1] * (2 * len(slides) - axis)
        starts = b.sub(b.mul(b.iota(column, 0, dtype), slide.stride), slide.before)
        places = b.add(b.mul(places, slide.size), b.apply(Fn.MAX, starts, 0))
    return places


def _unsupported_3d_gradient(attrs: Mapping[str, Any]) -> str | None:
    return unsupported_window(attrs) if attrs["T"] == attrs["TInput"] else "T and TInput must be one dtype"


@translates("MaxPool3DGrad", dtypes=_DTYPES_3D, refuses=_unsupported_3d_gradient)
def max_pool_3d_gradient(
    b: Builder, orig_input: Value, orig_output: Value, grad: Value, *, node: TFNode
) -> Value:
    """Unlike in two dimensions, each element that ties with a window's largest gets all of its gradient."""
    sliding, slides, result = _plan(node, orig_input.shape)
    require_result_shape("orig_output", orig_output, result)
    require_result_shape("grad", grad, result)
    if 0 in orig_input.shape + result:
        return b.full(orig_input.shape, 0, grad.dtype)
    x, largest, shares = (sliding.channels_last(b, each) for each in (orig_input, orig_output, grad))
    gap = b.sub(b.reshape(x, x.shape + (1,) * len(slides)), _covering(b, largest, slides, 0))
    shares = b.select(b.apply(Fn.LT, b.apply(Fn.ABS, gap), _TIE_3D), _covering(b, shares, slides, 0), 0)
    return sliding.restored(b, _sum_of_shares(b, shares, slides))


def _unsupported_format(attrs: Mapping[str, Any]) -> str | None:
    return unsupported_window({"strides": (1, 1, 1, 1), **attrs})


def _with_window(ksize: Array, strides: Array, padding: str, data_format: str) -> TFNode:
    """A pool that has its window as attributes, and so needs it exactly."""
    given = {"ksize": ksize, "strides": strides}
    window = {name: tuple(map(int, host_ints(name, sizes))) for name, sizes in given.items()}
    for name, sizes in window.items():
        if len(sizes) != 4 or min(sizes) < 1:
            raise Mismatch(f"{name} must be 4 positive numbers, but is {list(sizes)}")
    attrs = {**window, "padding": padding, "data_format": data_format}
    if reason := unsupported_window(attrs):
        raise UnsupportedError(f"In a max pool, {reason}.")
    return TFNode("", "MaxPool", attrs=attrs)


_fed_pools = functools.partial(translates, host_inputs=("ksize", "strides"), refuses=_unsupported_format)


@_fed_pools("MaxPoolV2", dtypes=REALS - {U32, U64})
def max_pool_v2(
    b: Builder, input: Value, ksize: Array, strides: Array, *, padding: str, data_format: str
) -> Value:
    return max_pool(b, input, node=_with_window(ksize, strides, padding, data_format))


@_fed_pools("MaxPoolGradV2", dtypes=REALS, shape_inputs=("orig_output",))
def max_pool_gradient_v2(
    b: Builder,
    orig_input: Value,
    orig_output: Value,
    grad: Value,
    ksize: Array,
    strides: Array,
    *,
    padding: str,
    data_format: str,
) -> Value:
    node = _with_window(ksize, strides, padding, data_format)
    return max_pool_gradient(b, orig_input, orig_output, grad, node=node)
