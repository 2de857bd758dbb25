import numpy as np
import pytest

from test.support.counted_rows import check_counted
from test.support.numbers import f32, i32
from test.support.oracle import check, check_error
from test.translate.helpers import check_dtypes, raw

OUTER, INNER = np.int64([0, 1, 1, 4]), np.int64([0, 2, 2, 3, 6])


def test_ranges_rise_fall_and_may_be_empty():
    check_dtypes("RaggedRange", raw.RaggedRange, [0, 5, 3, 9], [5, 2, 3, 2], [2, 1, 1, -3])
    check_counted(
        lambda *x: raw.RaggedRange(*x, "int32"), np.float32([0, 2]), np.float32([1, 2.1]), np.float32(0.3)
    )
    check(raw.RaggedRange, np.int32(-(2**31)), np.int32(2**31 - 1), np.int32(2**30))


def test_a_range_longer_than_a_first_guess():
    check(raw.RaggedRange, np.int32([0, 7]), np.int32([2000, 9]), np.int32(1))


@pytest.mark.parametrize("picks", [[2, 0, 2, 1], [[2, 1], [0, 0]], 2, np.zeros(0)], ids=str)
def test_gather(picks):
    def fn(outer, inner, values, picks):
        return raw.RaggedGather([outer, inner], values, picks, picks.shape.rank + 1)

    check_counted(fn, OUTER, INNER, f32[6, 2], np.int32(picks))


def test_to_sparse():
    check_counted(lambda *x: raw.RaggedTensorToSparse(x[:2], x[2]), OUTER, INNER, f32[6])
    check_counted(
        lambda x, values: raw.RaggedTensorToSparse([x], values), INNER, i32[6, 2], axes=[(1, 0), (1, 1)]
    )
    check(lambda x, values: raw.RaggedTensorToSparse([x], values), np.int32([0]), f32[0])


def dense(shape, kinds):
    return lambda values, default, *x: raw.RaggedTensorToTensor(
        np.int64(shape), values, default, x, kinds.split()
    )


@pytest.mark.parametrize("shape", [-1, [5, -1, 2, 2], [2, 1, -1, -1]], ids=str)
def test_to_tensor_pads_and_cuts(shape):
    check_counted(dense(shape, "ROW_SPLITS ROW_SPLITS"), f32[6, 2], f32[2], OUTER, INNER)


def test_to_tensor_from_row_ids():
    fn = dense(-1, "FIRST_DIM_SIZE VALUE_ROWIDS VALUE_ROWIDS")
    check_counted(fn, f32[5], f32[()], np.int64(4), np.int64([0, 2, 2]), np.int64([0, 0, 2, 2, 2]))
    check(dense(-1, "FIRST_DIM_SIZE VALUE_ROWIDS"), f32[0], f32[()], np.int64(2), np.int64([]))


def gather(splits, values, picks):
    return raw.RaggedGather([splits], values, picks, 1)


def to_sparse(splits, values):
    return raw.RaggedTensorToSparse([splits], values)


FAULTS = {
    "delta": (raw.RaggedRange, [[0], [3], 0], "delta cannot be 0"),
    "range_lengths": (raw.RaggedRange, [[0], [3, 2], 1], "2 vs 1"),
    "endless": (raw.RaggedRange, [np.float32(0), np.float32(np.inf), np.float32(1)], "too many"),
    "index": (gather, [INNER, f32[6], [4]], "4 is not in [0, 4)"),
    "past_the_values": (gather, [INNER, f32[5], [0]], "end at 5 or earlier, but ends at 6"),
    "unsorted_splits": (to_sparse, [[0, 2, 1, 3], f32[3]], "must be sorted, but 1"),
    "first_split": (to_sparse, [[1, 3], f32[3]], "starts at 1"),
    "values_left_over": (to_sparse, [[0, 2], f32[3]], "end at 3, but ends at 2"),
    "row_id": (dense(-1, "FIRST_DIM_SIZE VALUE_ROWIDS"), [f32[2], f32[()], 2, [0, 2]], "2 is not in [0, 2)"),
    "default": (dense(-1, "ROW_SPLITS"), [f32[6, 2], f32[3], INNER], "3 vs 2"),
}


@pytest.mark.parametrize(("fn", "inputs", "text"), FAULTS.values(), ids=FAULTS)
def test_faults(fn, inputs, text):
    check_error(fn, *inputs, match=text)
