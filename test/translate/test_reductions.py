"""Reductions, scans, softmax and the losses."""

import itertools

import numpy as np
import pytest

from test.support.numbers import Random, boolean, f32
from test.support.oracle import check, check_error
from test.translate.helpers import (
    INF,
    NAN,
    check_dtypes,
    extremes,
    floats_of,
    in_float64,
    integers_of,
    raw,
    rounded_once,
)

REDUCTIONS = ["Max", "Mean", "Min", "Prod", "Sum"]
SEARCHES = ["ArgMax", "ArgMin"]
SCANS = ["Cumprod", "Cumsum"]
AXES = [np.int32(axes) for axes in ([], 0, -1, [1], [2, 0], [-2, -1], [0, 1, 2])]
SPECIAL_ROWS = [
    [1, NAN, 3, 2],
    [NAN, 1, 2, 3],
    [NAN] * 4,
    [INF, 1, -INF, 0],
    [1, 2, INF, INF],
    [-INF] * 4,
    [INF] * 4,
    [-INF, 1, -INF, 2],
]


def over_all_axes(op):
    return lambda x: [raw[op](x, axes, keep_dims=keep) for axes in AXES for keep in (False, True)]


@pytest.mark.parametrize("op", REDUCTIONS)
def test_dtypes(op):
    def reduce(x):
        return raw[op](x, [1]), raw[op](x, [0])

    check_dtypes(op, reduce, (5, 7), reference=rounded_once(reduce))


@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 3, 1), (2, 0, 3)], ids=str)
@pytest.mark.parametrize("op", [*REDUCTIONS, "All", "Any"])
def test_axes(op, shape):
    check(over_all_axes(op), (f32 if op in REDUCTIONS else boolean)[shape])


@pytest.mark.parametrize("op", REDUCTIONS)
def test_nothing_to_reduce(op):
    check_dtypes(op, lambda x: raw[op](x, [1]), (2, 0))


@pytest.mark.parametrize("op", REDUCTIONS)
def test_special_values(op):
    check_dtypes(floats_of(op), lambda x: raw[op](x, 1), SPECIAL_ROWS)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_integer_extremes(op):
    check_dtypes(integers_of(op), lambda x: [raw[op](x[part], 0) for part in np.s_[:2, -3:, :]], extremes)


def test_scalar_input_and_fed_axes():
    def reduce(scalar, x, axes):
        return [(raw[op](scalar, AXES[0]), raw[op](x, axes)) for op in REDUCTIONS]

    check(reduce, f32[()], f32[2, 3, 4], np.int64([-1, 0]))


def test_long_sums_of_halves_do_not_stall():
    def sums(x):
        return raw.Sum(x, 0), raw.Mean(x, 0), raw.Cumsum(x, 0)[-1], raw.L2Loss(x)

    check_dtypes(["float16", "bfloat16"], sums, [1] * 4096, reference=rounded_once(sums), tolerance=0)


@pytest.mark.parametrize("shape", [(), (0,), (4, 5)], ids=str)
def test_l2_loss(shape):
    check_dtypes("L2Loss", raw.L2Loss, shape, reference=rounded_once(raw.L2Loss))


@pytest.mark.parametrize("op", SEARCHES)
def test_search_finds_the_first_of_equals(op):
    ties = np.random.default_rng(0).integers(0, 3, (4, 9)).tolist()
    check_dtypes(op, lambda x: (raw[op](x, 0), raw[op](x, -1, output_type="int32")), ties)


@pytest.mark.parametrize("op", SEARCHES)
def test_search_among_special_values(op):
    check_dtypes(floats_of(op), lambda x: raw[op](x, 1), SPECIAL_ROWS)


@pytest.mark.parametrize("shape", [(3, 1, 4), (0, 3), (2, 700)], ids=str)
def test_search_shapes(shape):
    check(lambda x, axis: [raw[op](x, axis) for op in SEARCHES], f32[shape], np.int64(1))


@pytest.mark.parametrize("op", SCANS)
def test_scan_dtypes(op):
    def scan(x):
        return raw[op](x, 1), raw[op](x, 0, exclusive=True, reverse=True)

    check_dtypes(op, scan, (3, 6), reference=rounded_once(scan))


@pytest.mark.parametrize(
    "x", [f32[3, 5], f32[1, 1], f32[0, 2], np.float32(SPECIAL_ROWS)], ids=["plain", "one", "empty", "special"]
)
@pytest.mark.parametrize("op", SCANS)
def test_scan_directions(op, x):
    settings = list(itertools.product([0, -1], [False, True], [False, True]))
    check(lambda x: [raw[op](x, axis, exclusive=e, reverse=r) for axis, e, r in settings], x)


def test_long_scan():
    check(lambda x: raw.Cumsum(x, 1), Random("int32")[2, 5000])


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
class TestSoftmax:
    @pytest.mark.parametrize("shape", [(7,), (2, 3, 9), (3, 1), (0, 4), (3, 0)], ids=str)
    def test_shapes(self, op, shape):
        check_dtypes(op, raw[op], shape, reference=rounded_once(raw[op]))

    def test_large_logits(self, op):
        check(raw[op], np.float32([[1e4, 1e4 - 1, 0], [-1e4, -1e4 - 2, -1e4]]))

    def test_masked_and_special_rows(self, op):
        """Held to the float64 kernel: with oneDNN the float32 one puts zeros beside a NaN."""
        check_dtypes(["float32", "float64"], raw[op], SPECIAL_ROWS, reference=in_float64(raw[op]))


@pytest.mark.parametrize(("logits", "labels"), [((4, 6), (4, 6)), ((1, 6), (4, 1)), ((0, 6), (6,))], ids=str)
def test_dense_cross_entropy(logits, labels):
    op = "SoftmaxCrossEntropyWithLogits"
    check_dtypes(op, raw[op], logits, labels, reference=rounded_once(raw[op]))


@pytest.mark.parametrize("labels", [np.int32([0, 5, 2]), np.int64([1]), np.int32([])], ids=len)
def test_sparse_cross_entropy(labels):
    op = "SparseSoftmaxCrossEntropyWithLogits"
    check_dtypes(op, raw[op], (len(labels), 6), labels, reference=rounded_once(raw[op]))


def test_cross_entropy_with_masked_classes():
    logits = np.float32([[1, -INF, 2], [-INF, 0, 3]])
    check(raw.SparseSoftmaxCrossEntropyWithLogits, logits, np.int32([0, 0]))
    check(raw.SoftmaxCrossEntropyWithLogits, logits, np.float32([[1, 0, 0], [1, 0, 0]]))


@pytest.mark.parametrize("label", [-1, 3])
def test_label_out_of_range(label):
    op = raw.SparseSoftmaxCrossEntropyWithLogits
    check_error(op, f32[2, 3], np.int32([0, label]), match=["[0, 3)", str(label)])
