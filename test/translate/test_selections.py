"""Where, Unique, partitions and stitches."""

import numpy as np
import pytest

from test.support.bridge import counted
from test.support.counted_rows import check_counted
from test.support.numbers import boolean, f32, i32, i64
from test.support.oracle import check, check_error
from test.support.recordings import RUN
from test.translate.helpers import NAN, check_dtypes, raw
from tfbridge.translate.ops import selections


def test_where_takes_every_dtype():
    check_dtypes("Where", raw.Where, [[0, 2, 0], [1, 0, 3]])


@pytest.mark.parametrize(
    "x", [np.float32([NAN, -0.0, 0, 1]), np.zeros(3, bool), np.ones((2, 1, 2), bool), boolean[2, 0]], ids=str
)
def test_where_finds_all_or_none(x):
    check(raw.Where, x)


def test_where_skips_the_padding_of_every_axis():
    check_counted(raw.Where, boolean[3, 4], axes=[(0, 0), (0, 1)])


def test_unique_keeps_the_order_of_first_appearance_in_every_dtype():
    check_dtypes("UniqueWithCounts", raw.UniqueWithCounts, [3, 0, 3, 1, 0, 0, 7])


@pytest.mark.parametrize("sorts", [False, True])
def test_unique_by_pairs_and_by_sorting(sorts, monkeypatch):
    if sorts:
        monkeypatch.setattr(selections, "MOST_COMPARED_PAIRS", 0)
    check_counted(lambda x: raw.Unique(x, "int64"), np.float32([NAN, -0.0, 2, 0, NAN, 2]))
    check_counted(raw.UniqueWithCounts, np.int64([0, 2**40, 0, -1, 2**40 + 1, -1]))
    rows = np.float32([[1, 2, 3], [1, 2, 4], [NAN, 0, 0], [1, 2, 3], [NAN, 0, 0]])
    check_counted(lambda x: raw.UniqueWithCountsV2(x, [0]), rows, axes=[(0, 0), (0, 1)])


@pytest.mark.parametrize(("rounds", "compiles"), [(selections.HASHING_ROUNDS, 1), (1, 2)])
def test_many_integers_are_hashed_and_sorted_only_if_that_fails(rounds, compiles, monkeypatch):
    monkeypatch.setattr(selections, "HASHING_ROUNDS", rounds)
    ids = np.random.default_rng(0).integers(-2000, 2000, 4200) ** 5
    with counted(cluster_compiles=compiles * len(RUN.backends)):
        check(raw.UniqueWithCounts, ids)


def test_unique_along_any_axis():
    check(lambda x: [raw.UniqueV2(x % 2, [axis]) for axis in (1, -1)], i32[2, 6, 2])
    check(lambda *x: [raw.UniqueV2(each, [0]) for each in x], f32[0, 3], f32[3, 0], f32[1])


@pytest.mark.parametrize("ids", [[2, 0, 2, 2, 0], [[1, 0], [0, 1]], 1, np.zeros(0)], ids=str)
def test_partitions_keep_their_order_and_may_be_empty(ids):
    ids = np.int32(ids)
    check_counted(lambda *x: raw.DynamicPartition(*x, 3), f32[(*ids.shape, 2)], ids)


@pytest.mark.parametrize("op", ["DynamicStitch", "ParallelDynamicStitch"])
def test_a_stitch_at_places_from_data(op):
    places = np.int32([4, 1, 0]), np.int32([[2], [3]])
    check_counted(lambda *x: raw[op](x[:2], x[2:]), *places, i64[3, 2], i64[2, 1, 2])


def test_the_last_row_of_a_stitch_wins():
    check_counted(
        lambda *x: raw.DynamicStitch(x[:2], x[2:]), np.int32([1, 0, 1]), np.int32([0]), f32[3], f32[1]
    )


FAULTS = {
    "where_scalar": (raw.Where, [np.True_], "rank from 1 to 8"),
    "unique_matrix": (raw.Unique, [f32[2, 2]], "must have rank 1"),
    "unique_axes": (raw.UniqueV2, [f32[2, 2], [0, 1]], "at most one"),
    "partition_range": (
        lambda *x: raw.DynamicPartition(*x, 2),
        [f32[2], np.int32([0, 2])],
        "2 is not in [0, 2)",
    ),
    "partition_shape": (lambda *x: raw.DynamicPartition(*x, 2), [f32[3], np.int32([0, 1])], "3 vs 2"),
    "stitch_negative": (lambda i, x: raw.DynamicStitch([i], [x]), [np.int32([0, -2]), f32[2]], "one is -2"),
}


@pytest.mark.parametrize(("fn", "inputs", "text"), FAULTS.values(), ids=FAULTS)
def test_faults(fn, inputs, text):
    check_error(fn, *inputs, match=text)
