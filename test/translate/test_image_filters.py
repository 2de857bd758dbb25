"""Filtered resizes, warps, colours, patches and the other ops on an image's windows."""

import numpy as np
import pytest

from test.support.numbers import f32, i32
from test.support.oracle import check, check_error, tf
from test.translate.helpers import INF, NAN, check_dtypes, in_float64, raw, rounded_once, words
from tfbridge.ir.types import F32

IMAGES = 2, 5, 7, 3
SIZES = [[3, 11], [5, 7], [1, 2]]
ONES = [1, 1, 1, 1]
COLORS = np.concatenate(
    [np.random.default_rng(0).random((12, 3)), np.eye(3), 1 - np.eye(3), [[0] * 3, [0.5] * 3]]
)
WARPS = np.float32([[0.9, -0.4, 1.3, 0.3, 1.1, -2.2, 0.01, 0.02], [3, 0, -9.5, 0, -4, 8.5, 0, 0]])


@pytest.mark.parametrize("op", ["ResizeBicubic", "ResizeArea"])
def test_resize(op):
    check_dtypes(op, lambda x: raw[op](x, [4, 3]), (1, 3, 4, 2))
    flags = [{}, {"align_corners": True}, *[{"half_pixel_centers": True}] * (op == "ResizeBicubic")]
    check(lambda x: [raw[op](x, size, **flag) for size in SIZES for flag in flags], f32[IMAGES])


def test_the_area_of_one_row_with_aligned_corners():
    check(lambda x: [raw.ResizeArea(x, size, True) for size in SIZES], f32[2, 1, 3, 1])


def test_a_pixel_that_is_not_finite_stays_in_its_area():
    image = np.ones((1, 40, 7, 1), F32)
    image[0, 14, 3], image[0, 30, 0] = INF, NAN
    check(lambda x: raw.ResizeArea(x, [3, 3]), image)


@pytest.mark.parametrize(
    "kernel", words("lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic")
)
def test_scale_and_translate(kernel):
    def each(x):
        moved = raw.ScaleAndTranslate(x, [6, 9], [0.7, 1.6], [1.5, -2.25], kernel, False)
        return moved, raw.ScaleAndTranslate(x, [4, 3], [4 / 21, 0.5], [0.0, 0.0], kernel)

    check(each, f32[1, 21, 6, 2])


@pytest.mark.parametrize("fill_mode", words("CONSTANT NEAREST REFLECT WRAP"))
def test_projective_transform(fill_mode):
    def each(x, warps):
        ways = ("NEAREST", warps), ("BILINEAR", warps), ("BILINEAR", warps[:1])
        return [raw.ImageProjectiveTransformV3(x, t, [6, 8], 0.5, way, fill_mode) for way, t in ways]

    check(each, f32[IMAGES], WARPS)


def test_projective_transform_of_each_dtype_and_through_infinity():
    warps = np.float32([[1, 0, 0.5, 0, 1, 0.25, 0, 0], [1, 0, 0, 0, 1, 0, -0.5, 0]])

    def warp(x):
        return raw.ImageProjectiveTransformV3(x, warps, [2, 3], 7.0, "BILINEAR")

    check_dtypes("ImageProjectiveTransformV3", warp, (2, 3, 3, 1))


@pytest.mark.parametrize("op", ["RGBToHSV", "HSVToRGB"])
def test_color_spaces(op):
    check_dtypes(op, raw[op], COLORS.tolist(), reference=rounded_once(raw[op]))


@pytest.mark.parametrize("op", ["AdjustHue", "AdjustSaturation", "AdjustContrastv2"])
def test_adjustments(op):
    amounts = np.float32([-0.9, 0, 0.3, 1, 2.5])
    check(lambda x, a: [raw[op](x, a[i]) for i in range(5)], np.float32(COLORS).reshape(2, 2, 5, 3), amounts)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_windows(padding):
    strides, rates, window = [1, 2, 1, 1], [1, 1, 2, 1], [1, 2, 3, 1]

    def each(x, filter):
        pooled = [
            raw.MaxPoolWithArgmax(x, window, strides, padding, tf.int64, flag) for flag in (False, True)
        ]
        patches = raw.ExtractImagePatches(x, window, strides, rates, padding)
        return pooled, patches, raw.Dilation2D(x, filter, strides, rates, padding)

    check_dtypes("Dilation2D" if padding == "SAME" else [F32], each, (2, 3, 6, 2), (2, 3, 2), tolerance=0)
    check(each, np.float32([NAN, 1, -INF, 2, NAN, 2] * 3).reshape(1, 3, 6, 1), f32[2, 3, 1], tolerance=0)


def test_conv_in_two_and_three_dimensions_with_any_batch():
    def each(x, w, volume, cube):
        return (
            raw.Conv(x, w, [1, 2, 1, 1], "SAME", batch_dims=2),
            raw.Conv(x[0], w, ONES, "EXPLICIT", [0, 0, 1, 0, 2, 1, 0, 0], dilations=[1, 1, 2, 1]),
            raw.Conv(volume, cube, [1] * 5, "VALID"),
        )

    check(
        each,
        f32[2, 2, 4, 5, 3],
        f32[2, 2, 3, 4],
        f32[1, 3, 3, 3, 2],
        f32[2, 2, 2, 2, 3],
        reference=in_float64(each),
    )


SIZE, PAIR, ONE = np.int32([2, 2]), np.float32([1, 1]), np.float32(1)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "texts"),
    [
        ("ResizeBicubic", [f32[2, 3, 1], SIZE], [], ["rank 4"]),
        ("ResizeArea", [f32[IMAGES], 0 * SIZE], [], ["positive height and width"]),
        ("ScaleAndTranslate", [f32[IMAGES], SIZE, -PAIR, PAIR], [], ["scale must be positive"]),
        ("ImageProjectiveTransformV3", [f32[IMAGES], f32[3, 8], SIZE, ONE], ["NEAREST"], ["[2,8] or [1,8]"]),
        ("AdjustHue", [f32[2, 2, 4], ONE], [], ["3 channels", "dimension 2 is 4"]),
        ("AdjustHue", [f32[IMAGES], PAIR], [], ["delta must have rank 0"]),
        ("AdjustSaturation", [f32[4, 3], ONE], [], ["at least rank 3"]),
        ("AdjustContrastv2", [f32[4, 3], ONE], [], ["at least rank 3"]),
        ("ExtractImagePatches", [i32[IMAGES]], [[1, 9, 1, 1], ONES, ONES, "VALID"], ["spans 9"]),
        ("Dilation2D", [f32[IMAGES], f32[2, 2, 4]], [ONES, ONES, "SAME"], ["channels", "3 vs 4"]),
        ("MaxPoolWithArgmax", [f32[2, 3]], [ONES, ONES, "SAME"], ["rank 4"]),
        ("Conv", [f32[IMAGES], f32[2, 2, 2, 4]], [ONES, "SAME"], ["multiple of the filter's"]),
    ],
)
def test_errors(op, inputs, attrs, texts):
    check_error(lambda *inputs: raw[op](*inputs, *attrs), *inputs, match=[op, *texts])


def test_integer_convolutions_wrap():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-(2**31), 2**31, shape, np.int32) for shape in ((1, 4, 3, 2), (2, 2, 2, 2)))
    check(
        lambda x, w: [raw.Conv2D(x, w, ONES, "SAME"), raw.Conv2DBackpropInput(x.shape, w, x, ONES, "SAME")],
        x,
        w,
    )
