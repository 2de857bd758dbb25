import numpy as np
import pytest

from test.support.numbers import f32
from test.support.oracle import check, check_error
from test.translate.helpers import INF, check_dtypes, dtypes_of, raw, rounded_once
from test.translate.test_images import BOXES, OWNERS


def resize_gradients(grads, size, **attrs):
    original = np.zeros((grads.shape[0], *size, grads.shape[3]), np.float32)
    return raw.ResizeBilinearGrad(grads, original, **attrs), raw.ResizeNearestNeighborGrad(
        grads, size, **attrs
    )


@pytest.mark.parametrize("alignment", ["neither", "align_corners", "half_pixel_centers"])
def test_resize_sizes(alignment):
    attrs = {} if alignment == "neither" else {alignment: True}
    sizes = [6, 8], [3, 4], [1, 1], [13, 3], [4, 41]
    check(lambda grads: [resize_gradients(grads, size, **attrs) for size in sizes], f32[2, 6, 8, 2])


def test_resize_dtypes():
    def nearest(grads):
        return raw.ResizeNearestNeighborGrad(grads, [3, 4])

    check_dtypes("ResizeNearestNeighborGrad", nearest, (1, 5, 7, 2), reference=rounded_once(nearest))
    check_dtypes("ResizeBilinearGrad", raw.ResizeBilinearGrad, f32[1, 5, 7, 2], (1, 3, 4, 2))


def test_infinity_reaches_only_the_pixels_that_were_read():
    grads = f32[1, 5, 7, 1].draw(0)
    grads[0, 0, 0] = grads[0, 3, 4] = INF
    check(lambda grads: resize_gradients(grads, [3, 9]), grads)


@pytest.mark.parametrize("shape", [(0, 3, 3, 2), (1, 1, 1, 2), (2, 3, 3, 0)], ids=str)
def test_resize_of_little_or_nothing(shape):
    check(lambda grads: resize_gradients(grads, [2, 4]), f32[shape])


def test_a_resize_gradient_is_one_kernel():
    check(
        lambda g, x: raw.ResizeBilinearGrad(g, x, half_pixel_centers=True),
        f32[2, 8, 8, 4],
        f32[2, 4, 4, 4],
        kernels=1,
    )
    check(lambda g: raw.ResizeNearestNeighborGrad(g, [4, 4]), f32[2, 8, 8, 4], kernels=1)


@pytest.mark.parametrize("crop", [(4, 3), (1, 1)], ids=str)
@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_crop(method, crop):
    def gradients(*inputs):
        dtypes = dtypes_of("CropAndResizeGradImage")
        return [raw.CropAndResizeGradImage(*inputs, [2, 5, 6, 2], T=each, method=method) for each in dtypes]

    check(gradients, f32[5, crop[0], crop[1], 2], BOXES, OWNERS)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_crop_of_many_boxes_that_overlap(dtype):
    count = 100
    whole_image = np.float32([[0, 0, 1, 1]])

    def gradient(grads, dtype=dtype):
        boxes = np.repeat(whole_image, grads.shape[0], 0)
        return raw.CropAndResizeGradImage(grads, boxes, [0] * len(boxes), [1, 3, 3, 2], T=dtype)

    def box_by_box(grads):
        """Given all at once, TensorFlow's threads lose some of each other's additions."""
        return sum(gradient(grads[i : i + 1], "float64") for i in range(count)).numpy().astype(dtype)

    check(gradient, f32[count, 8, 8, 2], reference=box_by_box)


def test_crop_of_no_boxes():
    check(
        lambda *x: raw.CropAndResizeGradImage(*x, [2, 5, 6, 2], T="float32"),
        f32[0, 2, 2, 2],
        BOXES[:0],
        OWNERS[:0],
    )


def test_crop_of_an_image_that_is_not_there():
    def gradient(*inputs):
        return raw.CropAndResizeGradImage(*inputs, [1, 5, 6, 2], T="float32")

    check_error(gradient, f32[5, 2, 2, 2], BOXES, OWNERS, match="index 1 is not in [0, 1)")
