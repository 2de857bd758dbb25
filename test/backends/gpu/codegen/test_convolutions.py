"""Every candidate for a convolution gives the convolution."""

import numpy as np
import pytest

from test.support.kernels import check, on_both_devices
from test.support.numbers import bf16, f16, f32, f64
from tfbridge.ir import Convolution, ConvolutionFilterGradient, ConvolutionImageGradient, Fn, Geometry

SAME = Geometry((1, 1), (1, 1), (1, 1), (1, 1))
CASES = {
    "3x3": (SAME, (2, 6, 5, 16), (3, 3, 16, 24)),
    "strided, unevenly padded": (Geometry((2, 3), (1, 1), (0, 1), (1, 2)), (2, 8, 7, 8), (3, 2, 8, 8)),
    "dilated and grouped": (Geometry((1, 1), (2, 1), (2, 0), (2, 0), 2), (1, 7, 6, 16), (3, 2, 8, 16)),
    "depthwise": (Geometry((2, 2), (1, 1), (1, 1), (1, 1), 8), (2, 7, 7, 8), (3, 3, 1, 8)),
    "3D": (Geometry((1, 2, 1), (1, 1, 1), (1, 0, 0), (0, 0, 1)), (1, 3, 5, 4, 8), (2, 2, 2, 8, 8)),
}


@on_both_devices
@pytest.mark.parametrize("name", CASES)
def test_convolution_and_its_gradients(backend, name):
    geometry, image, filters = CASES[name]

    def all_three(b, x, dy, w):
        return (
            b.emit(Convolution(geometry), x, w),
            b.emit(ConvolutionImageGradient(geometry, image), dy, w),
            b.emit(ConvolutionFilterGradient(geometry, filters), x, dy),
        )

    inputs = f16[image], f16[geometry.result_shape(image, filters)], f16[filters]
    check(backend, all_three, *inputs, weights=1, kernels=["convolution"] * 3)


@on_both_devices
@pytest.mark.parametrize("spec", [f16, bf16, f32, f64], ids=lambda s: s.dtype.name)
def test_bias_residual_and_relu_join_the_convolution_and_keep_nan(backend, spec):
    def block(b, x, skip, w, bias):
        return b.apply(Fn.MAX, b.add(b.add(b.emit(Convolution(SAME), x, w), bias), skip), 0)

    x = spec[2, 6, 5, 16].draw(7)
    x[1, 0, 0, 3] = np.nan
    check(backend, block, x, spec[2, 6, 5, 8], spec[3, 3, 16, 8], spec[8], weights=2, kernels=["convolution"])
