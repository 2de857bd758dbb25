"""Non-maximum suppression."""

import numpy as np
import pytest

from test.support.counted_rows import check_counted
from test.support.numbers import f32
from test.support.oracle import check, check_error
from test.translate.helpers import INF, NAN, raw

F = np.float32


def boxes(*shape):
    """Crowded, some partly outside the unit square, and some with their corners swapped."""
    centres, sides = np.random.default_rng(0).random((2, *shape, 2), F)
    sides = (0.2 + 0.2 * sides) * np.where(sides < 0.2, -1, 1).astype(F)
    return np.concatenate([centres - sides, centres + sides], -1)


def test_each_version():
    def each(*x):
        padded = raw.NonMaxSuppressionV4(*x, 30, 0.3, -0.5, True)
        return raw.NonMaxSuppressionV2(*x, 4, 0.3), raw.NonMaxSuppressionV3(*x, 30, 0.2, 0.0), padded

    check_counted(each, boxes(20), f32[20])


@pytest.mark.parametrize(("floor", "sigma"), [(0.1, 0.3), (-9, 0.3), (0.1, 0)])
def test_soft_suppression(floor, sigma):
    def fn(*x):
        return raw.NonMaxSuppressionV5(*x[:2], 14, 0.3, *x[2:], floor < 0)

    check(fn, boxes(16), f32[16], F(floor), F(sigma))


def test_float16_boxes_whose_areas_pass_its_range():
    check(
        lambda *x: raw.NonMaxSuppressionV3(*x, 9, 0.3, -INF),
        np.float16(boxes(12) * 900),
        np.float16(f32[12].draw(0)),
    )


def test_ties_and_numbers_that_are_not_finite():
    corners = F(
        [[0, 0, 1, 1], [NAN, 0, 1, 1], [0, 0, NAN, 1], [2, 2, 3, 3], [0, 0, INF, 1], [0, 0, INF, 1]] * 2
    )
    scores = F([4, 3, 2, 1, 1, 1, 4, NAN, -INF, INF, 0, -1])
    check(lambda *x: [raw.NonMaxSuppressionV3(*x, 12, 0.5, floor) for floor in (-INF, 0.0)], corners, scores)


@pytest.mark.parametrize(("size", "limit", "floor"), [(0, 3, 0), (3, 0, 0), (3, 3, 9), (1, 3, -9)])
def test_none_or_one_is_kept(size, limit, floor):
    check(raw.NonMaxSuppressionV3, boxes(size), f32[size], np.int32(limit), F(0.5), F(floor))


@pytest.mark.parametrize(("kinds", "pads", "clips", "floor"), [(1, False, True, 0.3), (3, True, False, -INF)])
def test_combined(kinds, pads, clips, floor):
    def fn(*x):
        return raw.CombinedNonMaxSuppression(*x, 4, 11 + 9 * pads, 0.2, floor, pads, clips)

    check_counted(fn, boxes(2, 6, kinds), f32[2, 6, 3], axes=[(0, 0), (1, 0), (0, 1), (1, 1)])


def test_combined_without_boxes():
    check(lambda *x: raw.CombinedNonMaxSuppression(*x, 4, 3, 0.2, 0.0), boxes(2, 0, 1), f32[2, 0, 3])


THREE, HALF = np.int32(3), F(0.5)
FAULTS = {
    "corners": (raw.NonMaxSuppressionV2, [f32[2, 3], f32[2], THREE, HALF], "3 vs 4"),
    "scores": (raw.NonMaxSuppressionV2, [f32[2, 4], f32[3], THREE, HALF], "3 vs 2"),
    "limit": (raw.NonMaxSuppressionV2, [f32[2, 4], f32[2], -THREE, HALF], "cannot be negative"),
    "threshold": (raw.NonMaxSuppressionV2, [f32[2, 4], f32[2], THREE, F(1.5)], "[0, 1], but is 1.5"),
    "sigma": (raw.NonMaxSuppressionV5, [f32[2, 4], f32[2], THREE, HALF, HALF, -HALF], "is -0.5"),
    "classes": (
        raw.CombinedNonMaxSuppression,
        [f32[1, 2, 2, 4], f32[1, 2, 3], THREE, THREE, HALF, HALF],
        "is 2",
    ),
}


@pytest.mark.parametrize(("fn", "inputs", "text"), FAULTS.values(), ids=FAULTS)
def test_faults(fn, inputs, text):
    check_error(fn, *inputs, match=text)
