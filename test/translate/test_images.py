import numpy as np
import pytest

from test.support.numbers import f32
from test.support.oracle import check, check_error
from test.translate.helpers import NAN, check_dtypes, raw

RESIZES = ["ResizeBilinear", "ResizeNearestNeighbor"]
BOXES = np.float32(
    [[0, 0, 1, 1], [0.1, 0.2, 0.7, 0.9], [0.9, 0.8, 0.2, 0.1], [-0.3, 0.4, 0.6, 1.4], [0.5] * 4]
)
OWNERS = np.int32([0, 1, 1, 0, 1])


@pytest.mark.parametrize("op", RESIZES)
def test_resize_dtypes(op):
    check_dtypes(op, lambda x: raw[op](x, [5, 3]), (1, 3, 4, 2))


@pytest.mark.parametrize("alignment", ["neither", "align_corners", "half_pixel_centers"])
@pytest.mark.parametrize("op", RESIZES)
def test_resize_sizes(op, alignment):
    attrs = {} if alignment == "neither" else {alignment: True}
    sizes = [5, 6], [10, 12], [3, 2], [1, 1], [9, 4], [5, 41]
    check(lambda x: [raw[op](x, size, **attrs) for size in sizes], f32[2, 5, 6, 2], dynamic=True)


@pytest.mark.parametrize("shape", [(0, 3, 3, 2), (1, 1, 1, 2)], ids=str)
def test_resize_to_a_fed_size(shape):
    check(lambda x, size: [raw[op](x, size) for op in RESIZES], f32[shape], np.int32([4, 2]))


def test_crop_dtypes():
    check_dtypes("CropAndResize", lambda *x: raw.CropAndResize(*x, [2, 3]), (2, 5, 6, 1), BOXES, OWNERS)


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_crop_sizes(method):
    def crops(*inputs):
        attrs = {"method": method, "extrapolation_value": -7}
        return [raw.CropAndResize(*inputs, size, **attrs) for size in ([1, 1], [3, 4], [7, 1])]

    check(crops, f32[2, 6, 8, 3], BOXES, OWNERS)


def test_no_boxes():
    check(lambda *x: raw.CropAndResize(*x, [2, 2]), f32[2, 4, 4, 3], BOXES[:0], OWNERS[:0])


@pytest.mark.parametrize(
    ("box", "owner", "text"),
    [([0, 0, 1, 1], 2, "[0, 2)"), ([0, NAN, 1, 1], 0, "finite")],
    ids=["owner", "nan"],
)
def test_bad_box(box, owner, text):
    inputs = f32[2, 4, 4, 1], np.float32([box]), np.int32([owner])
    check_error(lambda *x: raw.CropAndResize(*x, [2, 2]), *inputs, match=text)
