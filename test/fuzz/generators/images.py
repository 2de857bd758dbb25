"""Convolutions, pools, channel-wise ops and resizing. The CPU's kernels want the channels last."""

import numpy as np

from test.fuzz.generators.registry import generates
from tfbridge.ir.types import F32, I32


def sliding(g, image, dilates=False, explicit=False):
    """A window that fits the image, the op's attributes, and the result's height and width."""
    spatial = image[1:-1]
    padding = "SAME" if 0 in spatial else g.pick(["SAME", "VALID", "EXPLICIT"][: 2 + explicit])
    strides = [g.pick([1, 1, 2, 3]) for _ in spatial]
    dilations = [g.pick([1, 2]) if dilates and size > 2 else 1 for size in spatial]
    room = [3 if padding == "SAME" else min((n - 1) // d + 1, 3) for n, d in zip(spatial, dilations)]
    window = [g.between(1, max(most, 1)) for most in room]
    margins = [[g.between(0, taps - 1) * (padding == "EXPLICIT") for _ in "ba"] for taps in window]
    attrs = {"strides": [1, *strides, 1], "padding": padding}
    if dilates:
        attrs["dilations"] = [1, *dilations, 1]
    if padding == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *(margin for pair in margins for margin in pair), 0, 0]
    return window, attrs


def _positions(image, window, attrs):
    for axis, taps in enumerate(window, 1):
        size = image[axis] + sum(attrs.get("explicit_paddings", [])[2 * axis : 2 * axis + 2])
        dilation = attrs["dilations"][axis] if "dilations" in attrs else 1
        span = 1 if attrs["padding"] == "SAME" else (taps - 1) * dilation + 1
        yield max((size - span) // attrs["strides"][axis] + 1, 0)


@generates("Conv2D", weight=3)
@generates(
    """Conv2DBackpropFilter Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2
    DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput"""
)
def convolution(g, op):
    x = g.operand(rank=5 if "3D" in op else 4)
    window, attrs = sliding(g, x.shape, dilates=g.chance(0.3), explicit=x.rank == 4)
    channels, features = x.shape[-1], g.pick([1, 2, 3, 4, 8])
    filters = (*window, channels, features)
    if op.startswith("Depthwise"):
        attrs["strides"][2], multiplier = attrs["strides"][1], g.between(1, 2)
        filters, features = (*window, channels, multiplier), channels * multiplier
    elif op == "Conv2D" and channels % 2 == 0 and g.chance(0.3):
        filters = (*window, channels // 2, 2 * features)
    result = (x.shape[0], *_positions(x.shape, window, attrs), features)
    if "BackpropFilter" in op:
        g.emit(op, x, g.ints(filters, I32), g.like(x.dtype, result), **attrs)
    elif "BackpropInput" in op:
        g.emit(op, g.ints(x.shape, I32), g.like(x.dtype, filters), g.like(x.dtype, result), **attrs)
    else:
        g.emit(op, x, g.like(x.dtype, filters), **attrs)


@generates("AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad MaxPool MaxPool3D MaxPool3DGrad MaxPoolGrad")
def pool(g, op):
    x = g.operand(rank=5 if "3D" in op else 4)
    window, attrs = sliding(g, x.shape, explicit=op in ("MaxPool", "MaxPoolGrad"))
    attrs["ksize"] = [1, *window, 1]
    if not op.endswith("Grad"):
        g.emit(op, x, **attrs)
        return
    gradient = g.like(x.dtype, (x.shape[0], *_positions(x.shape, window, attrs), x.shape[-1]))
    forward = [x, g.emit(op.removesuffix("Grad"), x, **attrs)] if "Max" in op else [g.ints(x.shape, I32)]
    g.emit(op, *forward, gradient, **attrs)


@generates("MaxPoolV2 MaxPoolGradV2")
def pool_with_a_window_as_input(g, op):
    x = g.operand(rank=4)
    window, attrs = sliding(g, x.shape)
    sizes = g.ints([1, *window, 1], I32), g.ints(attrs.pop("strides"), I32)
    y = g.emit("MaxPoolV2", x, *sizes, **attrs)
    if op == "MaxPoolGradV2":
        g.emit(op, x, y, g.like(x.dtype, y.shape), *sizes, **attrs)


@generates("BiasAdd", weight=3)
@generates("BiasAddGrad")
def bias(g, op):
    layout = g.pick(["NHWC", "NHWC", "NCHW"])
    x = g.operand(least_rank=2 + (layout == "NCHW"))
    vectors = [g.like(x.dtype, [x.shape[1 if layout == "NCHW" else -1]])] if op == "BiasAdd" else []
    g.emit(op, x, *vectors, data_format=layout)


@generates(
    """FusedBatchNorm FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3 FusedBatchNormV2
    FusedBatchNormV3"""
)
def batch_norm(g, op):
    layout = g.pick(["NHWC", "NHWC", "NCHW", *(["NDHWC", "NCDHW"] if op.endswith("V3") else [])])
    x = g.operand(rank=len(layout), dtypes=None if op[-2] == "V" else {F32})
    channels = [x.shape[layout.index("C")]]
    scale, mean, variance = g.like(F32, channels), g.like(F32, channels), g.like(F32, channels, positive=True)
    attrs = {"epsilon": g.pick([1e-3, 0.1]), "data_format": layout, **g.flags("is_training")}
    if "Grad" in op:
        scratch = [g.constant(0, F32)] if op.endswith("V3") else []
        g.emit(op, g.like(x.dtype, x.shape), x, scale, mean, variance, *scratch, **attrs)
    else:
        g.emit(
            op,
            x,
            scale,
            g.like(F32, channels),
            mean,
            variance,
            exponential_avg_factor=g.pick([1.0, 0.25]),
            **attrs,
        )


@generates("LRN LRNGrad")
def local_response_norm(g, op):
    attrs = {"bias": g.pick([1.0, 2.0]), "alpha": g.pick([1.0, 0.1]), "beta": g.pick([0.5, 0.75, 1.0])}
    x, attrs["depth_radius"] = g.operand(rank=4), g.between(0, 5)
    y = g.emit("LRN", x, **attrs)
    if op == "LRNGrad":
        g.emit(op, g.like(x.dtype, x.shape), x, y, **attrs)


def new_size(g):
    return g.ints([g.between(1, 7), g.between(1, 7)], I32)


@generates("ResizeBilinear ResizeBilinearGrad ResizeNearestNeighbor ResizeNearestNeighborGrad")
def resize(g, op):
    alignment = g.pick([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    if op == "ResizeBilinearGrad":
        x = g.operand(rank=4, dtypes={F32})
        original = g.like(g.dtype(), (x.shape[0], g.between(1, 5), g.between(1, 5), x.shape[3]))
        g.emit(op, x, original, **alignment)
    else:
        g.emit(op, g.operand(rank=4), new_size(g), **alignment)


def _boxes(g, count):
    return g.leaf(np.asarray(g.arrays.uniform(-0.2, 1.2, (count, 4)), F32))


@generates("CropAndResizeGradImage")
def crop_and_resize_gradient(g, op):
    x, batch = g.operand(rank=4, dtypes={F32}), g.between(1, 2)
    image = g.ints([batch, g.between(1, 5), g.between(1, 5), x.shape[3]], I32)
    boxes = _boxes(g, x.shape[0]), g.indices(x.shape[:1], batch, I32)
    g.emit(op, x, *boxes, image, T=g.dtype(), method=g.pick(["bilinear", "nearest"]))


@generates("CropAndResize")
def crop_and_resize(g, op):
    x, count = g.operand(rank=4), min(g.size(), 3)
    boxes = _boxes(g, count)
    attrs = {"method": g.pick(["bilinear", "nearest"]), "extrapolation_value": g.pick([0.0, -2.0])}
    g.emit(op, x, boxes, g.indices([count], x.shape[0], I32), new_size(g), **attrs)
