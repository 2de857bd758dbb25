"""Convolutions with the channels last, which is also how PyTorch is given them."""

import math
from typing import Any

from tools.benchmarks.sweep.case import (
    F16,
    FLOATS,
    Case,
    Input,
    Shape,
    named,
    with_gradients,
)
from tools.benchmarks.sweep.drawing import Draw, draws


def convolution(
    dtype: str, x: Shape, window: int, filters: int, stride: int = 1, dilation: int = 1, groups: int = 1
) -> Case:
    rank, reach = len(x) - 2, dilation * (window // 2)
    w = (*[window] * rank, x[-1] // groups, filters)
    order = (rank + 1, *range(rank + 1))
    # SAME pads a strided image of even size unevenly, which PyTorch could only match with a copy.
    padding = "SAME" if stride == 1 or x[1] % 2 else [[0, 0], *[[reach, reach]] * rank, [0, 0]]

    def in_tensorflow(tf: Any, x: Any, w: Any) -> Any:
        if rank == 1:
            return tf.nn.conv1d(x, w, stride, padding, dilations=dilation)
        strides, dilations = ([1, *[step] * rank, 1] for step in (stride, dilation))
        return getattr(tf.nn, f"conv{rank}d")(x, w, strides, padding, dilations=dilations)

    def in_torch(torch: Any, x: Any, w: Any) -> Any:
        x, w = x.movedim(-1, 1), w.permute(order).movedim(-1, 1)
        if rank == 1:  # Only images have a channels-last layout.
            y = torch.conv2d(
                x[:, :, None], w[:, :, None], None, (1, stride), (0, reach), (1, dilation), groups
            )
            return y[:, :, 0].movedim(1, -1)
        return getattr(torch, f"conv{rank}d")(x, w, None, stride, reach, dilation, groups).movedim(1, -1)

    return Case(
        named(f"conv{rank}d", dtype, x, w, f"s{stride}", f"d{dilation}", f"g{groups}"),
        [Input(dtype, x), Input(dtype, w, deviation=math.prod(w[:-1]) ** -0.5, torch_order=order)],
        in_tensorflow,
        in_torch,
        math.prod(_result(x, stride, 1)) * math.prod(w),
    )


def depthwise(dtype: str, x: Shape, window: int, stride: int = 1) -> Case:
    channels, reach = x[-1], window // 2
    padding = "SAME" if stride == 1 or x[1] % 2 else [[0, 0], [reach, reach], [reach, reach], [0, 0]]

    def in_torch(torch: Any, x: Any, w: Any) -> Any:
        return torch.conv2d(
            x.movedim(-1, 1), w.permute(2, 3, 0, 1), None, stride, reach, 1, channels
        ).movedim(1, -1)

    return Case(
        named("depthwise", dtype, x, window, f"s{stride}"),
        [
            Input(dtype, x),
            Input(dtype, (window, window, channels, 1), deviation=1 / window, torch_order=(2, 0, 1, 3)),
        ],
        lambda tf, x, w: tf.nn.depthwise_conv2d(x, w, [1, stride, stride, 1], padding),
        in_torch,
        math.prod(_result(x, stride, channels)) * window**2,
    )


def _result(x: Shape, stride: int, filters: int) -> Shape:
    return x[0], *(-(-size // stride) for size in x[1:-1]), filters


def _drawn(d: Draw, kind: str, gradients: bool) -> Case:
    dtype, side = d.pick(F16, *FLOATS), d.size(14, 28, 33, 56, 64)
    image, channels, filters = (side, side), d.size(64, 96, 128, 256), d.size(64, 128, 256)
    window, stride, dilation, groups = 3, 1, 1, 1
    match kind:
        case "stem":
            image, channels, filters = (d.size(224, 299),) * 2, 3, d.size(32, 64)
            window, stride = d.pick(3, 7), 2
        case "pointwise":
            window, filters = 1, d.size(24, 144, 512)
        case "strided":
            stride = 2
        case "odd":
            window, channels, filters = d.pick(3, 5), d.size(17, 35, 50), d.size(3, 21, 70)
        case "dilated":
            dilation = d.pick(2, 4, 6)
        case "grouped":
            groups = d.size(4, 8, 32)
            channels = filters = groups * d.size(4, 8, 24)
        case "1d":
            image, window = (d.size(1000, 3000, 16000),), d.pick(3, 5, 9)
        case "3d":
            image, channels, filters = (
                (d.size(8, 16), *[d.size(28, 32)] * 2),
                d.size(16, 32, 64),
                d.size(32, 64),
            )
    passes, pixels = 3 if gradients else 1, math.prod(image) // stride ** len(image)
    work = pixels * window ** len(image) * channels * filters // groups
    batch = d.to_multiply(dtype, passes * work, passes * (math.prod(image) * channels + pixels * filters))
    x = (batch, *image, channels)
    case = convolution(dtype, x, window, filters, stride, dilation, groups)
    return with_gradients(case, _result(x, stride, filters), 2) if gradients else case


@draws(9)
def forward(d: Draw) -> Case:
    kinds = "plain", "stem", "pointwise", "strided", "odd", "dilated", "grouped", "1d", "3d"
    return _drawn(d, d.in_turn(*kinds), gradients=False)


@draws(4)
def backward(d: Draw) -> Case:
    return _drawn(
        d, d.in_turn("plain", "strided", d.pick("grouped", "dilated"), d.pick("3d", "1d")), gradients=True
    )


@draws(5)
def by_channel(d: Draw) -> Case:
    dtype, side, channels = d.pick(*FLOATS), d.size(14, 28, 57, 112), d.size(32, 96, 144, 384)
    window, stride, gradients = d.in_turn(
        (3, 1, False),
        (d.pick(3, 5), 2, False),
        (d.pick(5, 7, 9), 1, False),
        (3, d.pick(1, 2), True),
        (d.pick(5, 7), 1, True),
    )
    x = (d.to_move(dtype, (5 if gradients else 2) * side**2 * channels), side, side, channels)
    case = depthwise(dtype, x, window, stride)
    return with_gradients(case, _result(x, stride, channels), 2) if gradients else case


@draws(3)
def transposed(d: Draw) -> Case:
    dtype, side, window = d.pick(*FLOATS), d.size(16, 32, 60), d.in_turn(4, 3, 2)
    channels, filters, gradients = d.size(64, 128, 256), d.size(32, 64, 128), d.in_turn(False, False, True)
    w, pixels = (window, window, filters, channels), (3 if gradients else 1) * side**2
    batch = d.to_multiply(dtype, pixels * math.prod(w), pixels * (channels + 4 * filters))
    x, result = (batch, side, side, channels), (batch, 2 * side, 2 * side, filters)

    def in_torch(torch: Any, x: Any, w: Any) -> Any:
        y = torch.conv_transpose2d(x.movedim(-1, 1), w.permute(3, 2, 0, 1), None, 2, (window - 2) // 2)
        return y.movedim(1, -1)[:, : 2 * side, : 2 * side]

    case = Case(
        named("transposed", dtype, x, w),
        [Input(dtype, x), Input(dtype, w, deviation=channels**-0.5, torch_order=(3, 0, 1, 2))],
        lambda tf, x, w: tf.nn.conv2d_transpose(x, w, result, 2, "SAME"),
        in_torch,
        batch * side**2 * math.prod(w),
    )
    return with_gradients(case, result, 2) if gradients else case
