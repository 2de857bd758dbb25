"""Ops with a parameter for each channel: biases and batch norms. Also LRN, which mixes nearby channels."""

import functools
import math
from dataclasses import dataclass

from tfbridge.ir import Builder, Combine, Fn, Value, Window
from tfbridge.ir.types import F16, F32, HALVES, NUMBERS
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._numerics import along, widen
from tfbridge.translate.ops._shared import require_min_rank, require_rank, require_same_shape
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import larger


@dataclass(frozen=True)
class _Channels:
    """The channel axis of the operand `name`."""

    b: Builder
    name: str
    x: Value
    data_format: str

    @property
    def axis(self) -> int:
        return 1 if self.data_format.startswith("NC") else self.x.rank - 1

    @property
    def others(self) -> list[int]:
        return [axis for axis in range(self.x.rank) if axis != self.axis]

    @property
    def samples(self) -> int:
        return math.prod(self.x.shape[axis] for axis in self.others)

    def require(self, **vectors: Value) -> None:
        count = self.x.shape[self.axis]
        for name, vector in vectors.items():
            require_rank(name, vector, 1)
            if vector.size != count:
                note = f"data_format={self.data_format} -> dimension {self.axis} is {count}"
                rule = f"{name} must have one element for each channel: {vector.size} vs {count}"
                raise Mismatch(rule, {self.name: note})

    def spread(self, vector: Value) -> Value:
        return along(self.b, vector, self.axis, self.x.rank)

    def sum(self, x: Value) -> Value:
        return self.b.reduce(Combine.SUM, x, self.others, keep_dims=False)


@translates("BiasAdd", dtypes=NUMBERS)
def bias_add(b: Builder, value: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    require_min_rank("value", value, 2)
    channels = _Channels(b, "value", value, data_format)
    channels.require(bias=bias)
    return b.add(value, channels.spread(bias))


@translates("BiasAddGrad", dtypes=NUMBERS)
def bias_add_gradient(b: Builder, out_backprop: Value, *, data_format: str) -> Value:
    require_min_rank("out_backprop", out_backprop, 2)
    return _Channels(b, "out_backprop", out_backprop, data_format).sum(out_backprop)


@translates("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", dtypes=HALVES | {F32})
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
    exponential_avg_factor: float = 1.0,
    node: TFNode,
) -> list[Value]:
    """The result, the running mean and variance, and the mean and variance that the gradient needs."""
    require_rank("x", x, 4, 5)
    channels, wide = _Channels(b, "x", x, data_format), widen(b, x)
    channels.require(scale=scale, offset=offset)
    require_rank("mean", mean, 1)
    require_rank("variance", variance, 1)
    if not is_training or exponential_avg_factor != 1:
        channels.require(mean=mean, variance=variance)
    running = [mean, variance]
    if is_training:
        count = channels.samples
        mean = b.div(channels.sum(wide), count)
        wide = b.sub(wide, channels.spread(mean))
        variance = b.div(channels.sum(b.mul(wide, wide)), count)
        latest = mean, b.mul(variance, b.div(b.constant(count, F32), larger(count - 1, 1)))
        running = [_blend(b, old, new, exponential_avg_factor) for old, new in zip(running, latest)]
    elif x.size == 0:
        running = [b.full(scale.shape, math.nan, F32)] * 2
    factor = b.mul(scale, b.apply(Fn.RSQRT, b.add(variance, epsilon)))
    # Multiplied out, a large mean would cancel only after it has been scaled and rounded.
    centred = wide if is_training else b.sub(wide, channels.spread(mean))
    y = b.add(b.mul(centred, channels.spread(factor)), channels.spread(offset))
    scratch = [b.constant(0, F32)] if node.op == "FusedBatchNormV3" else []
    return [b.cast(y, x.dtype), *running, mean, variance, *scratch]


def _blend(b: Builder, old: Value, new: Value, share: float) -> Value:
    return new if share == 1 else b.add(b.mul(old, 1 - share), b.mul(new, share))


@translates("FusedBatchNormGrad", "FusedBatchNormGradV2", dtypes=HALVES | {F32})
def batch_norm_gradient(
    b: Builder,
    y_backprop: Value,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    """The gradients of x, scale and offset, and two outputs that TensorFlow leaves empty."""
    require_rank("x", x, 4, 5)
    require_same_shape("y_backprop", y_backprop.shape, "x", x.shape)
    channels, dy = _Channels(b, "x", x, data_format), widen(b, y_backprop)
    channels.require(scale=scale, mean=mean, variance=variance)
    inverse_deviation = b.apply(Fn.RSQRT, b.add(variance, epsilon))
    normalized = b.mul(b.sub(widen(b, x), channels.spread(mean)), channels.spread(inverse_deviation))
    dscale, doffset = channels.sum(b.mul(dy, normalized)), channels.sum(dy)
    if is_training:
        slope, level = (channels.spread(b.div(total, channels.samples)) for total in (dscale, doffset))
        dy = b.sub(b.sub(dy, level), b.mul(normalized, slope))
    dx = b.mul(dy, channels.spread(b.mul(scale, inverse_deviation)))
    return [b.cast(dx, x.dtype), dscale, doffset, b.constant([], F32), b.constant([], F32)]


@translates("FusedBatchNormGradV3", dtypes=HALVES | {F32})
def batch_norm_gradient_v3(
    b: Builder,
    y_backprop: Value,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    scratch: Value,
    *,
    node: TFNode,
) -> list[Value]:
    attrs = {name: node.attrs[name] for name in ("epsilon", "data_format", "is_training")}
    return batch_norm_gradient(b, y_backprop, x, scale, mean, variance, **attrs)


_across_channels = functools.partial(
    translates,
    dtypes=frozenset({F16, F32}),
    refuses=lambda attrs: "LRN's depth_radius is negative" if attrs["depth_radius"] < 0 else None,
)


def _neighbours(b: Builder, x: Value, depth_radius: int) -> Value:
    """The channels around each one, along a new last axis."""
    radius = min(depth_radius, x.shape[3] - 1)
    margin = 0, 0, 0, radius
    return b.emit(Window(3, 2 * radius + 1), b.pad(x, margin, margin))


def _local_norm(b: Builder, x: Value, depth_radius: int, bias: float, alpha: float) -> Value:
    neighbours = _neighbours(b, x, depth_radius)
    energy = b.reduce(Combine.SUM, b.mul(neighbours, neighbours), [-1], keep_dims=False)
    return b.add(b.mul(energy, alpha), bias)


@_across_channels("LRN")
def local_response_norm(
    b: Builder, input: Value, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Value:
    require_rank("input", input, 4)
    if input.size == 0:
        return input
    x = widen(b, input)
    norm = _local_norm(b, x, depth_radius, bias, alpha)
    return b.cast(b.mul(x, b.apply(Fn.POW, norm, -beta)), input.dtype)


@_across_channels("LRNGrad")
def local_response_norm_gradient(
    b: Builder,
    input_grads: Value,
    input_image: Value,
    output_image: Value,
    *,
    depth_radius: int,
    bias: float,
    alpha: float,
    beta: float,
) -> Value:
    require_rank("input_grads", input_grads, 4)
    for name, image in ("input_image", input_image), ("output_image", output_image):
        require_same_shape(name, image.shape, "input_grads", input_grads.shape)
    if input_grads.size == 0:
        return input_grads
    dy, x, y = (widen(b, each) for each in (input_grads, input_image, output_image))
    norm, is_idle = _local_norm(b, x, depth_radius, bias, alpha), b.apply(Fn.EQ, dy, 0)
    direct = b.select(is_idle, 0, b.mul(dy, b.apply(Fn.POW, norm, -beta)))
    shares = b.select(is_idle, 0, b.mul(dy, b.div(b.mul(y, -2 * alpha * beta), norm)))
    through_norms = b.reduce(Combine.SUM, _neighbours(b, shares, depth_radius), [-1], keep_dims=False)
    return b.cast(b.add(direct, b.mul(x, through_norms)), input_grads.dtype)
