import pytest

from test.support.numbers import f32
from test.support.rewrites import check_pass, op_names
from tfbridge.ir import ConvolutionFilterGradient, ConvolutionImageGradient, Geometry


@pytest.mark.parametrize(("strides", "padding"), [((1, 1), 0), ((2, 3), 0), ((1, 1), 1)])
def test_the_gradients_of_an_unpadded_convolution_with_one_tap_are_products(strides, padding):
    geometry, image, filters = Geometry(strides, (1, 1), (padding,) * 2, (0, 0)), (2, 6, 7, 3), (1, 1, 3, 5)

    def gradients(b, x, w, given):
        return (
            b.emit(ConvolutionImageGradient(geometry, image), given, w),
            b.emit(ConvolutionFilterGradient(geometry, filters), x, given),
        )

    result = check_pass(gradients, f32[image], f32[filters], f32[geometry.result_shape(image, filters)])
    assert op_names(result).count("Convolution") == 2 * padding
