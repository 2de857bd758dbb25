import numpy as np
import pytest

from test.support.kernels import check, on_both_devices
from tfbridge.ir import Bitcast, Suppress
from tfbridge.ir.types import F32

HARD, SOFT = (0.2, 0.4, 0, 0), (0.2, np.inf, -1.5, np.nan)


def scene(images, classes, size):
    rng = np.random.default_rng(size)
    corners, sides = rng.random((2, images, size, 2), F32)
    return np.concatenate([corners, corners + 0.3 * sides], -1), rng.random((images, classes, size), F32)


def check_taken(backend, count, boxes, scores, rules, length=np.inf, **options):
    def taken(b, *operands):
        result = b.emit(Suppress(count), *operands)
        return b.slice_axis(result, 2, range(1)), b.emit(Bitcast(F32), b.slice_axis(result, 2, range(1, 2)))

    check(backend, taken, boxes, scores, np.array([*rules, length], F32), **options)


@on_both_devices
@pytest.mark.parametrize("rules", [HARD, SOFT], ids=["hard", "soft"])
def test_boxes_are_taken_across_tiles(backend, rules):
    check_taken(backend, 12, *scene(1, 1, 400), rules, length=390)


@on_both_devices
def test_each_class_of_each_image_chooses_until_no_box_is_left(backend):
    boxes, scores = scene(2, 2, 6)
    scores[1, 0] = 0
    check_taken(backend, 6, boxes, scores, HARD, choices=[0])
    check_taken(backend, 1, *scene(1, 1, 1), (-1, *HARD[1:]), choices=[0])


@on_both_devices
@pytest.mark.parametrize("rules", [HARD, SOFT, (*HARD[:3], 1)], ids=["hard", "soft", "lenient"])
def test_ties_negative_scores_and_undefined_overlaps(backend, rules):
    boxes, scores = scene(1, 1, 14)
    scores = np.round(4 * scores - 2)
    scores[0, 0, :2] = np.nan, -np.inf
    boxes[0, 3, ::2], boxes[0, 4:6, 2], boxes[0, 6, 2] = np.nan, np.inf, boxes[0, 6, 0]
    check_taken(backend, 14, boxes, scores, (-np.inf, *rules[1:]), choices=[0])


@pytest.mark.gpu
@pytest.mark.parametrize("floor", [0.99, 0.0])
@pytest.mark.parametrize(("images", "classes", "count"), [(1, 1, 1500), (2, 3, 100)])
def test_a_detector_s_worth_of_boxes(floor, images, classes, count):
    boxes, scores = scene(images, classes, 25200)
    check_taken("GPU", count, boxes, scores, (floor, *HARD[1:]))
    check_taken("GPU", 50, boxes, scores, (floor, *SOFT[1:]))
