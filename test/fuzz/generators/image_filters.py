"""Filtered resizes, warps, colours and patches."""

import numpy as np

from test.fuzz.generators.images import new_size, sliding
from test.fuzz.generators.registry import generates
from tfbridge.ir.types import F32, I64

_KERNELS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]


@generates("ResizeArea ResizeBicubic")
def resize(g, op):
    alignments = [{}, {"align_corners": True}, *[{"half_pixel_centers": True}] * (op == "ResizeBicubic")]
    g.emit(op, g.operand(rank=4), new_size(g), **g.pick(alignments))


@generates("ScaleAndTranslate")
def scale_and_translate(g, op):
    moves = (
        g.on_host(np.float32([g.pick(each) for _ in "yx"]), 0.1)
        for each in ([0.25, 0.5, 1, 2], [0, 0, 1.25, -1])
    )
    g.emit(op, g.operand(rank=4), new_size(g), *moves, kernel_type=g.pick(_KERNELS), **g.flags("antialias"))


@generates("ImageProjectiveTransformV3")
def warp(g, op):
    x = g.operand(rank=4)
    warps = np.float32(g.arrays.normal(size=(g.pick([1, x.shape[0]]), 8)) * [1, 1, 3, 1, 1, 3, 0.05, 0.05])
    attrs = {
        "interpolation": g.pick(["NEAREST", "BILINEAR"]),
        "fill_mode": g.pick(["CONSTANT", "NEAREST", "REFLECT", "WRAP"]),
    }
    g.emit(op, x, g.leaf(warps), new_size(g), g.leaf(np.asarray(g.pick([0, 2]), F32)), **attrs)


@generates("AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV")
def colors(g, op):
    x = g.like(g.dtype(), (*g.shape(g.between(2, 3)), 3))
    if g.chance(0.7):
        x = g.emit("Sigmoid", x)
    amounts = [g.leaf(np.asarray(g.pick([0, 0.3, -0.6, 1]), F32))] if op.startswith("Adjust") else []
    g.emit(op, x, *amounts)


@generates("Dilation2D ExtractImagePatches")
def windows(g, op):
    x = g.operand(rank=4)
    window, attrs = sliding(g, x.shape, dilates=True)
    attrs["rates"] = attrs.pop("dilations")
    if op == "Dilation2D":
        g.emit(op, x, g.like(x.dtype, (*window, x.shape[3])), **attrs)
    else:
        g.emit(op, x, ksizes=[1, *window, 1], **attrs)


@generates("MaxPoolWithArgmax")
def pool_with_places(g, op):
    x = g.operand(rank=4)
    window, attrs = sliding(g, x.shape)
    g.emit(op, x, ksize=[1, *window, 1], Targmax=I64, **attrs, **g.flags("include_batch_in_index"))


@generates("Conv")
def convolution(g, op):
    x = g.operand(rank=g.pick([4, 4, 5]))
    batch_dims = g.between(1, x.rank - 3)
    window, attrs = sliding(g, x.shape[batch_dims - 1 :])
    g.emit(op, x, g.like(x.dtype, (*window, x.shape[-1], g.between(1, 4))), batch_dims=batch_dims, **attrs)
