"""Gathers, scatters, diagonals and sorting."""

import itertools

import numpy as np
import pytest

from test.support.numbers import f32
from test.support.oracle import check, check_error
from test.translate.helpers import INF, NAN, check_dtypes, extremes, integers_of, raw, rounded_once

ROWS = np.int32([[3], [0], [3], [1]])
ALIGNMENTS = ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]


def indices(shape, *limits, dtype=np.int32):
    return np.random.default_rng(0).integers(0, limits[0] if len(limits) == 1 else limits, shape, dtype)


ON_A_5_BY_4 = {
    "DynamicStitch": lambda x, rows: raw.DynamicStitch([[4, 1], [0, 2, 3]], [x[:2], x[2:]]),
    "Gather": raw.Gather,
    "GatherNd": raw.GatherNd,
    "GatherV2": lambda x, rows: raw.GatherV2(x, rows, 1),
    "MatrixBandPart": lambda x, rows: raw.MatrixBandPart(x, 1, 2),
    "MatrixDiagPartV3": lambda x, rows: raw.MatrixDiagPartV3(x, [-1, 2], x[0, 0]),
    "MatrixDiagV3": lambda x, rows: raw.MatrixDiagV3(x[:2], [0, 1], -1, -1, x[4, 0]),
    "OneHot": lambda x, rows: raw.OneHot(rows, 3, x[0, 0], x[1, 1]),
    "ScatterNd": lambda x, rows: raw.ScatterNd(rows, x[:4], [6, 4]),
    "TensorScatterAdd": lambda x, rows: raw.TensorScatterAdd(x, rows, x[1:]),
    "TensorScatterUpdate": lambda x, rows: raw.TensorScatterUpdate(x, rows, x[1:]),
    "TopKV2": lambda x, rows: raw.TopKV2(x, 3),
    "UnsortedSegmentSum": lambda x, rows: raw.UnsortedSegmentSum(x[:4], rows[:, 0], 5),
}


@pytest.mark.parametrize("op", ON_A_5_BY_4)
def test_dtypes(op):
    fn, adds = ON_A_5_BY_4[op], op in ("ScatterNd", "TensorScatterAdd", "UnsortedSegmentSum")
    check_dtypes(op, fn, (5, 4), ROWS, reference=rounded_once(fn), tolerance=None if adds else 0)


@pytest.mark.parametrize(
    ("shape", "axis", "batch_dims"),
    [
        ((), 0, 0),
        ((0,), 1, 0),
        ((2, 6), -1, 0),
        ((3, 2), 1, 1),
        ((3, 2, 2), 2, 1),
        ((3, 4), 2, 2),
        ((3, 7), 2, -1),
    ],
    ids=str,
)
def test_gather_axes_and_batches(shape, axis, batch_dims):
    check(lambda x, i: raw.GatherV2(x, i, axis, batch_dims=batch_dims), f32[3, 4, 5], indices(shape, 3))


def test_gather_index_types():
    check_dtypes(["int16", "int32", "int64"], lambda x, i: raw.GatherV2(x, i, 0), f32[4, 2], [3, 0, 3])


@pytest.mark.parametrize("shape", [(3,), (2, 0), (0, 2), (4, 1), (2, 3, 2), (5, 3)], ids=str)
def test_gather_nd_depths(shape):
    check(raw.GatherNd, f32[3, 4, 5], indices(shape, 3, dtype=np.int64))


@pytest.mark.parametrize("shape", [(0, 2), (6, 1), (2, 3, 2), (9, 3)], ids=str)
def test_scatter_depths(shape):
    def scatters(x, places, updates):
        into_x = [raw[op](x, places, updates) for op in ("TensorScatterAdd", "TensorScatterUpdate")]
        return into_x, raw.ScatterNd(places, updates, np.int64([2, 3, 4]))

    updates = f32[shape[:-1] + (2, 3, 4)[shape[-1] :]]
    check(scatters, f32[2, 3, 4], indices(shape, 2, dtype=np.int64), updates)


INDEXED_4_BY_3 = {
    "Gather": lambda x, i, **attrs: raw.Gather(x, i),
    "GatherV2": lambda x, i, **attrs: raw.GatherV2(x, i, 0),
    "GatherNd": raw.GatherNd,
    "ScatterNd": lambda x, i, **attrs: raw.ScatterNd(i, x[:2], [4, 3], **attrs),
    "TensorScatterAdd": lambda x, i, **attrs: raw.TensorScatterAdd(x, i, x[:2], **attrs),
    "TensorScatterUpdate": lambda x, i, **attrs: raw.TensorScatterUpdate(x, i, x[:2], **attrs),
}


@pytest.mark.parametrize("index", [-1, 4, 2**31 - 1])
@pytest.mark.parametrize("op", INDEXED_4_BY_3)
def test_index_out_of_range(op, index):
    check_error(
        INDEXED_4_BY_3[op], f32[4, 3], np.int32([[1], [index]]), match=[op, f"{index} is not in [0, 4)"]
    )


def test_index_is_not_narrowed_before_it_is_checked():
    check_error(raw.Gather, f32[4], np.int64([2**32]), match=str(2**32))


def test_each_coordinate_is_checked_against_its_own_dimension():
    check_error(raw.GatherNd, f32[4, 3], np.int32([[0, 3]]), match=["[0, 3)", "dimension 1"])


@pytest.mark.parametrize("op", ["GatherNd", "ScatterNd", "TensorScatterAdd", "TensorScatterUpdate"])
def test_bad_indices_may_be_ignored(op):
    def ignoring(x, *places):
        return [INDEXED_4_BY_3[op](x, i, bad_indices_policy="IGNORE") for i in places]

    check(ignoring, f32[4, 3], np.int32([[1], [4]]), np.int32([[-1], [3]]))


@pytest.mark.parametrize(
    ("ids", "count"), [([2, -1, 2], 4), ([[0, 1], [1, 1], [-5, 0]], 2), (1, 2), ([-1] * 3, 0)], ids=str
)
def test_segment_sum(ids, count):
    check(raw.UnsortedSegmentSum, f32[3, 2, 4], np.int64(ids), np.int32(count))


def test_segment_id_out_of_range():
    check_error(raw.UnsortedSegmentSum, f32[2], np.int32([0, 3]), np.int32(3), match="3 is not in [0, 3)")


def test_stitch_takes_the_last_row_for_a_place():
    places = np.int32(2), np.int32([[0, 2], [1, 0]]), np.int32([])
    check(lambda *x: raw.DynamicStitch(x[:3], x[3:]), *places, f32[3], f32[2, 2, 3], f32[0, 3])


@pytest.mark.parametrize("x", [[], [0], [3, 0, 4, 1, 2]], ids=str)
def test_invert_permutation(x):
    check_dtypes("InvertPermutation", raw.InvertPermutation, x)


@pytest.mark.parametrize(("x", "text"), [([0, 2], "2 is not in [0, 2)"), ([1, 0, 1], "repeats 1")])
def test_not_a_permutation(x, text):
    check_error(raw.InvertPermutation, np.int32(x), match=text)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
def test_one_hot_leaves_indices_out_of_range_cold(dtype):
    def encodings(i):
        return [
            raw.OneHot(i, depth, 2.0, -INF, axis=axis) for axis, depth in [(-1, 4), (0, 300), (1, 0), (2, 1)]
        ]

    check(encodings, np.array([[0, 3, 4], [-1, 1, 44]]).astype(dtype))


@pytest.mark.parametrize(
    ("shape", "k"), [((1,), 1), ((3, 5), 0), ((0, 5), 2), ((2, 2, 7), 7), ((2, 300), 9)], ids=str
)
def test_top_k(shape, k):
    check(lambda x: (raw.TopKV2(x, k), raw.TopKV2(x, k, index_type="int64")), f32[shape], tolerance=0)


def test_top_k_keeps_ties_in_order():
    x = np.float32([[1, 0.0, INF, 1, -0.0, -INF, INF, 0.0, -INF]])
    check(lambda x: [raw.TopKV2(x, k) for k in (1, 4, 9)], x)


def test_top_k_of_integer_extremes():
    check_dtypes(integers_of("TopKV2"), lambda x: raw.TopKV2(x, x.shape[0]), extremes)


@pytest.mark.parametrize("shape", [(2, 3, 5), (4, 2), (0, 2, 2)], ids=str)
def test_band_part(shape):
    check(
        lambda x: [raw.MatrixBandPart(x, *band) for band in itertools.product([-1, 0, 2], repeat=2)],
        f32[shape],
    )


def test_band_part_drops_nan_outside_the_band():
    check(lambda x: raw.MatrixBandPart(x, 0, 0), np.float32([[1, NAN], [INF, 2]]))


@pytest.mark.parametrize("align", ALIGNMENTS)
@pytest.mark.parametrize("shape", [(2, 3, 5), (5, 3)], ids=str)
def test_diagonals_out_of_a_matrix_and_back(shape, align):
    def there_and_back(x):
        results = []
        for k in 0, [2], -2, [1, 1], [-2, 2], [1, 2], [-2, -1]:
            packed = raw.MatrixDiagPartV3(x, k, 9.0, align=align)
            results += packed, raw.MatrixDiagV3(packed, k, *shape[-2:], -1.0, align=align)
        return results

    check(there_and_back, f32[shape], tolerance=0)


def test_matrix_diag_infers_sizes():
    sizes = [(0, -1, -1), (2, -1, -1), (-1, -1, 6), (1, 5, -1), ([-1, 0], -1, -1), ([1, 2], 3, -1)]
    check(lambda x: [raw.MatrixDiagV3(x, *each, 0.0) for each in sizes], f32[2, 3], tolerance=0)


def test_padding_value_may_be_a_vector_of_one():
    def diagonals(x, padding, shape):
        # Only the kernel takes it, so its rank is hidden from the trace.
        return raw.MatrixDiagPartV3(x, [0, 1], raw.Reshape(padding, shape))

    check(diagonals, f32[3, 3], f32[()], np.int32([1]), dynamic=True, tolerance=0)


def test_empty_diagonals():
    check(lambda x: (raw.MatrixDiagPartV3(x, 0, 0.0), raw.MatrixDiagV3(x, 1, -1, -1, 7.0)), f32[2, 0])
