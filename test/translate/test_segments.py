"""Segment reductions, their gradients, and histograms."""

import numpy as np
import pytest

from test.support.counted_rows import check_counted
from test.support.numbers import f32
from test.support.oracle import check, check_error
from test.translate.helpers import INF, NAN, check_dtypes, raw, rounded_once

SORTED, UNSORTED, PICKS = (
    np.int32([1, 1, 1, 3, 4, 4]),
    np.int64([3, -1, 0, 3, 3, 0]),
    np.int64([2, 0, 2, 1, 3, 2]),
)
COMBINES = ["Sum", "Prod", "Max", "Min"]
SPARSE = ["SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"]


def test_sorted_segments():
    check_counted(lambda *x: [raw[f"Segment{name}"](*x) for name in [*COMBINES, "Mean"]], f32[6, 2], SORTED)


@pytest.mark.parametrize("op", ["SegmentMean", "SegmentProd", "SegmentMin", "UnsortedSegmentMax"])
def test_every_dtype(op):
    def fn(x, ids):
        return raw[op](x, ids, *[5] * op.startswith("Unsorted"))

    check_dtypes(op, fn, (6,), SORTED, reference=fn if "Max" in op else rounded_once(fn))


def test_unsorted_segments():
    def each(x, ids):
        return [raw[f"UnsortedSegment{name}"](x, ids, 5) for name in COMBINES]

    check_counted(each, f32[6, 2], UNSORTED)
    check_counted(each, f32[2, 3], UNSORTED.reshape(2, 3), axes=[(0, 1), (1, 1)])


def test_nan_wins_and_only_unsorted_segments_start_from_a_finite_number():
    def each(x, ids):
        ordered = [raw[f"Segment{name}"](x, ids) for name in ("Max", "Min")]
        return ordered + [raw[f"UnsortedSegment{name}"](x, ids, 7) for name in ("Max", "Min")]

    check(each, np.float32([NAN, 1, 1, NAN, -INF, INF]), np.int32([0, 0, 1, 1, 2, 5]))


def test_segments_with_a_count_drop_ids_out_of_range():
    def reference(x, ids):
        return [raw[f"UnsortedSegment{name}"](x, ids, 5)[:4] for name in COMBINES]

    check_counted(
        lambda *x: [raw[f"Segment{name}V2"](*x, 4) for name in COMBINES],
        f32[6, 2],
        SORTED,
        reference=reference,
    )


def test_sparse_segments():
    def each(*x):
        return [[raw[op](*x), raw[f"{op}WithNumSegments"](*x, 7)] for op in SPARSE]

    check_counted(each, f32[4, 3], PICKS, SORTED)


def test_gradients_of_sparse_segments():
    def each(*x):
        return [[raw[f"{op}Grad"](*x, 6), raw[f"{op}GradV2"](*x, 6)] for op in SPARSE]

    check_counted(each, f32[5, 3], PICKS + (PICKS > 1), SORTED)


def test_no_ids_give_no_segments():
    def each(x, table, ids):
        return raw.SegmentMax(x, ids), raw.SegmentProd(x, ids), raw.SparseSegmentMean(table, ids, ids)

    check_counted(each, f32[0, 2], f32[3, 2], np.int32([]))


def test_more_segments_than_a_first_guess():
    check(raw.SegmentSum, f32[2], np.int32([1, 3000]))


def test_histograms():
    def each(x, weights, none):
        dense = [
            raw.DenseBincount(x, 4, w, flag) for w, flag in ((weights, False), (none, False), (none, True))
        ]
        return raw.Bincount(x, 4, weights), raw.Bincount(x, 4, none), dense

    for shape in (6,), (2, 3):
        values = np.int32([0, 3, 3, 9, 1, 3]).reshape(shape)
        check_counted(each, values, f32[shape], f32[0], axes=[(0, 0), (1, 0)])
    check_dtypes("DenseBincount", lambda x, w: raw.DenseBincount(x, 3, w), np.int64([2, 2, 0, 2**40]), (4,))


TWO = f32[2]
FAULTS = {
    "unsorted": (raw.SegmentSum, [TWO, [3, 1]], "must be sorted, but 1"),
    "unsorted_and_huge": (raw.SegmentSum, [f32[2, 0], [2**30, 1]], "must be sorted, but 1"),
    "negative_id": (raw.SegmentMax, [TWO, [-1, 1]], "one is -1"),
    "lengths": (raw.SegmentMean, [TWO, [0, 0, 1]], "2 vs 3"),
    "id_beyond_count": (raw.UnsortedSegmentMin, [TWO, [0, 3], 3], "3 is not in [0, 3)"),
    "index": (raw.SparseSegmentSum, [TWO, [0, 2], [0, 0]], "index 2 is not in [0, 2)"),
    "sparse_count": (raw.SparseSegmentSumWithNumSegments, [TWO, [0], [3], 3], "3 is not in [0, 3)"),
    "gradient_id": (raw.SparseSegmentSumGrad, [TWO, [0], [2], np.int32(3)], "2 is not in [0, 2)"),
    "negative_bin": (raw.Bincount, [np.int32([0, -1]), np.int32(3), f32[0]], "holds -1"),
    "negative_size": (raw.DenseBincount, [[0], -1, f32[0]], "size cannot be negative"),
    "weights": (raw.DenseBincount, [[0], 2, TWO], "2 vs 1"),
}


@pytest.mark.parametrize(("fn", "inputs", "text"), FAULTS.values(), ids=FAULTS)
def test_faults(fn, inputs, text):
    check_error(fn, *inputs, match=text)
