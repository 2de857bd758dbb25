"""Searches in sorted rows, elements of a given rank, running log-sums, and scatters that combine."""

import numpy as np
import pytest

from test.support.numbers import Random, draw, f32
from test.support.oracle import check, check_error, tf
from test.translate.helpers import INF, NAN, check_dtypes, extremes, in_float64, integers_of, raw
from tfbridge.ir.types import F32, I32


@pytest.mark.parametrize("op", ["LowerBound", "UpperBound"])
def test_bounds(op):
    check_dtypes(op, raw[op], lambda dtype: np.sort(Random(dtype, (2, 11)).draw(0)), (2, 9))
    values = np.float32([[*np.arange(-1, 8, 0.5), NAN, INF, -INF]])
    rows = [np.arange(length, dtype=F32)[None] // 2 for length in (0, 1, 2, 3, 4, 7, 8, 13)]
    check(lambda values, *rows: [raw[op](row, values, tf.int64) for row in rows], values, *rows)


def test_a_search_is_one_kernel():
    check(raw.LowerBound, np.arange(1000, dtype=F32)[None], np.float32([[3, 500.5, 2e3]]), kernels=1)


@pytest.mark.parametrize("boundaries", [[], [0.1], [-2, 0, 0, 1, 3.5]], ids=str)
def test_bucketize(boundaries):
    check_dtypes("Bucketize", lambda x: raw.Bucketize(x, boundaries), [[-3, -2, 0], [0.1, 3, 4]])
    check(lambda x: raw.Bucketize(x, boundaries), np.float32([NAN, INF, -INF]))


def test_nth_element():
    def each(x):
        return [raw.NthElement(x, n, reverse) for n, reverse in ((0, False), (2, True), (5, False))]

    check_dtypes([F32, "bfloat16", "float64"], each, (3, 7), tolerance=0)
    check_dtypes(integers_of("NthElement"), lambda x: raw.NthElement(x, 1), extremes)


def test_approximate_top_k_is_exact():
    check(lambda x: raw.ApproxTopK(x, 3), f32[4, 9])

    def reference(x):
        values, positions = tf.math.top_k(-tf.transpose(x), 2)
        return -tf.transpose(values), tf.transpose(positions)

    check(lambda x: raw.ApproxTopK(x, 2, 0, is_max_k=False), f32[6, 3], reference=reference)


def test_running_log_sum():
    def each(x):
        return raw.CumulativeLogsumexp(x, 0), raw.CumulativeLogsumexp(x, -1, True, True)

    check_dtypes("CumulativeLogsumexp", each, (5, 9), reference=in_float64(each))
    check(each, np.float32([[-INF, -INF, -3000, -2999, 0, 2000], [1, 2, -INF, 3, 4, 5]]))


@pytest.mark.parametrize("op", ["TensorScatterSub", "TensorScatterMax", "TensorScatterMin"])
def test_scatter_with_repeated_places(op):
    places = np.int32([[1], [3], [1], [0]])
    check_dtypes(op, raw[op], (5, 3), places, (4, 3))
    check(raw[op], np.float32([NAN, 1, 2, INF]), places, np.float32([NAN, 5, -1, 0]))


@pytest.mark.parametrize(
    ("op", "inputs", "texts"),
    [
        ("LowerBound", [f32[2, 3], f32[3, 3]], ["rows", "2 vs 3"]),
        ("UpperBound", [f32[3], f32[1, 3]], ["rank 2"]),
        ("NthElement", [f32[2, 3], np.int32(3)], ["dimension 1, which is 3", "but is 3"]),
        ("NthElement", [f32[2, 3], np.int32(-1)], ["but is -1"]),
        ("CumulativeLogsumexp", [f32[2], np.int32(1)], ["axis 1 is out of range"]),
        ("TensorScatterMax", [f32[2], np.array([[2]], I32), f32[1]], ["index 2 is not in [0, 2)"]),
    ],
)
def test_errors(op, inputs, texts):
    check_error(raw[op], *draw(inputs), match=[op, *texts])
