"""Convolutions in two and three dimensions, depthwise too, and their gradients."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfbridge.errors import UnsupportedError
from tfbridge.ir import (
    Array,
    Builder,
    Convolution,
    ConvolutionFilterGradient,
    ConvolutionImageGradient,
    Convolving,
    Fn,
    Geometry,
    Shape,
    Value,
)
from tfbridge.ir.types import F64, FLOATS, I32, I64
from tfbridge.translate.mismatch import Mismatch, name_node
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._shared import host_sizes, require_rank
from tfbridge.translate.ops._sliding import Sliding, require_result_shape, unsupported_window
from tfbridge.translate.registry import translates

_convolves = functools.partial(translates, dtypes=FLOATS, refuses=unsupported_window)


@dataclass(frozen=True)
class _Forward:
    """A forward convolution. `filters` is a shape in the IR's form, `result` one in the op's format."""

    geometry: Geometry
    filters: Shape
    result: Shape
    is_empty: bool


def _groups(sliding: Sliding, image: Shape, filters: Shape, depthwise: bool) -> int:
    channels, depth, features = image[sliding.channel_axis], filters[-2], filters[-1]
    seen = (
        f"dimension {sliding.channel_axis} of the input ({sliding.data_format}) is {channels} "
        f"and dimension {len(filters) - 2} of the filter is {depth}"
    )
    # Only Conv2D has groups.
    if (depthwise or sliding.rank == 5) and channels != depth:
        raise Mismatch(f"the input and the filter must have the same channels, but {seen}")
    if not depthwise and (depth == 0 or channels % depth):
        raise Mismatch(f"the input's channels must be a multiple of the filter's, but {seen}")
    groups = max(channels if depthwise else channels // depth, 1)
    if not depthwise and features % groups:
        raise Mismatch(
            f"the features must divide among {groups} groups, since {seen}, "
            f"but dimension {len(filters) - 1} of the filter is {features}"
        )
    return groups


def _forward(node: TFNode, image: Shape, filters: Shape) -> _Forward:
    sliding, depthwise = Sliding(node.attrs), node.op.startswith("Depthwise")
    for name, shape in ("the input", image), ("the filter", filters):
        if len(shape) != sliding.rank:
            raise Mismatch(f"{name} must have rank {sliding.rank}, but has rank {len(shape)}")
    groups, window = _groups(sliding, image, filters, depthwise), filters[:-2]
    if 0 in window and "BackpropFilter" not in node.op:
        # TensorFlow's kernels do not agree on whether this is an error.
        raise UnsupportedError(f"{name_node(node)}dimension {window.index(0)} of the filter's window is 0.")
    if depthwise:
        filters = (*window, 1, filters[-2] * filters[-1])
    slides = sliding.slides(image, window)
    strides, dilations, before, after = zip(*((s.stride, s.dilation, s.before, s.after) for s in slides))
    result = sliding.shape(image[0], [slide.positions for slide in slides], filters[-1])
    is_empty = 0 in image + filters + result
    return _Forward(Geometry(strides, dilations, before, after, groups), filters, result, is_empty)


def _convolve(b: Builder, op: Convolving, x: Value, y: Value) -> Value:
    """int32 goes by its halves in float64, which holds sums of two million of their products exactly."""
    if x.dtype != I32:
        return b.emit(op, x, y)
    (x_low, x_high), (y_low, y_high) = (
        (b.cast(b.apply(Fn.AND, z, 0xFFFF), F64), b.cast(b.apply(Fn.SHIFT_RIGHT, z, 16), F64)) for z in (x, y)
    )
    pairs = (x_low, y_low), (x_low, y_high), (x_high, y_low)
    low, *crossed = (b.cast(b.emit(op, *pair), I64) for pair in pairs)
    return b.cast(b.add(low, b.apply(Fn.SHIFT_LEFT, b.add(*crossed), 16)), I32)


@_convolves("Conv2D", dtypes=FLOATS | {I32})
@_convolves("Conv3D", "DepthwiseConv2dNative")
def convolution(b: Builder, input: Value, filter: Value, *, node: TFNode) -> Value:
    sliding, forward = Sliding(node.attrs), _forward(node, input.shape, filter.shape)
    if forward.is_empty:
        return b.full(forward.result, 0, input.dtype)
    operands = sliding.channels_last(b, input), b.reshape(filter, forward.filters)
    return sliding.restored(b, _convolve(b, Convolution(forward.geometry), *operands))


def _with_a_rank(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Conv's attributes as Conv2D or Conv3D has them."""
    rank = len(attrs["strides"])
    return {
        **attrs,
        "data_format": "NDHWC" if rank == 5 else "NHWC",
        "dilations": attrs["dilations"] or (1,) * rank,
    }


def _unsupported_general(attrs: Mapping[str, Any]) -> str | None:
    if attrs["groups"] != 1 or attrs["data_format"] != "CHANNELS_LAST" or attrs["batch_dims"] < 0:
        return "Conv takes only groups=1, CHANNELS_LAST, and batch_dims of 0 or more"
    if attrs["padding"] == "EXPLICIT" and len(attrs["strides"]) == 5:
        return "Conv takes no explicit padding in three dimensions"
    return unsupported_window(_with_a_rank(attrs))


@translates("Conv", dtypes=FLOATS | {I32}, refuses=_unsupported_general)
def general_convolution(b: Builder, input: Value, filter: Value, *, batch_dims: int, node: TFNode) -> Value:
    require_rank("input", input, batch_dims + len(node.attrs["strides"]) - 1)
    batch = input.shape[:batch_dims]
    images = b.reshape(input, (math.prod(batch), *input.shape[batch_dims:]))
    result = convolution(b, images, filter, node=TFNode(node.name, node.op, attrs=_with_a_rank(node.attrs)))
    return b.reshape(result, batch + result.shape[1:])


@_convolves("Conv2DBackpropInput", dtypes=FLOATS | {I32}, host_inputs=("input_sizes",))
@_convolves(
    "Conv3DBackpropInputV2",
    "DepthwiseConv2dNativeBackpropInput",
    host_inputs=("input_sizes",),
)
def input_gradient(
    b: Builder, input_sizes: Array, filter: Value, out_backprop: Value, *, node: TFNode
) -> Value:
    sliding, image = Sliding(node.attrs), host_sizes("input_sizes", input_sizes)
    if node.op == "Conv2DBackpropInput" and len(image) == 2 and filter.rank == out_backprop.rank == 4:
        image = sliding.shape(out_backprop.shape[0], image, filter.shape[2])
    forward = _forward(node, image, filter.shape)
    require_result_shape("out_backprop", out_backprop, forward.result)
    if forward.is_empty:
        return b.full(image, 0, filter.dtype)
    shape = image[0], *sliding.spatial(image), image[sliding.channel_axis]
    operands = sliding.channels_last(b, out_backprop), b.reshape(filter, forward.filters)
    return sliding.restored(b, _convolve(b, ConvolutionImageGradient(forward.geometry, shape), *operands))


@_convolves(
    "Conv2DBackpropFilter",
    "Conv3DBackpropFilterV2",
    "DepthwiseConv2dNativeBackpropFilter",
    host_inputs=("filter_sizes",),
)
def filter_gradient(
    b: Builder, input: Value, filter_sizes: Array, out_backprop: Value, *, node: TFNode
) -> Value:
    sliding, filters = Sliding(node.attrs), host_sizes("filter_sizes", filter_sizes)
    forward = _forward(node, input.shape, filters)
    require_result_shape("out_backprop", out_backprop, forward.result)
    if forward.is_empty:
        return b.full(filters, 0, input.dtype)
    operands = sliding.channels_last(b, input), sliding.channels_last(b, out_backprop)
    return b.reshape(b.emit(ConvolutionFilterGradient(forward.geometry, forward.filters), *operands), filters)
