"""TensorLists outside any loop. test/bridge/normalize/test_control_flow.py has them inside."""

import numpy as np
import pytest

from test.support.numbers import f32
from test.support.oracle import check, check_error, tf
from test.translate.helpers import raw
from tfbridge.errors import UnsupportedError

FLOAT = tf.float32
UNKNOWN = -1


def test_elements_are_set_and_read():
    def shuffle(x):
        rows = raw.TensorListFromTensor(x, [UNKNOWN])
        rows = raw.TensorListSetItem(rows, 0, raw.TensorListGetItem(rows, 2, UNKNOWN, FLOAT) * 2)
        picked = raw.TensorListGather(rows, [2, 0, 2], UNKNOWN, FLOAT)
        return picked, raw.TensorListStack(rows, UNKNOWN, FLOAT), raw.TensorListLength(rows)

    check(shuffle, f32[3, 4], dynamic=True)


def test_unset_elements_are_zeros():
    def sparse(x):
        rows = raw.TensorListSetItem(raw.TensorListReserve(UNKNOWN, 3, FLOAT), 1, x)
        rows = raw.TensorListSetItem(rows, 4, x, resize_if_index_out_of_bounds=True)
        return raw.TensorListGetItem(rows, 0, UNKNOWN, FLOAT), raw.TensorListStack(rows, UNKNOWN, FLOAT)

    check(sparse, f32[2])


def test_push_and_pop():
    def stack(x, y):
        empty = raw.EmptyTensorList([2], UNKNOWN, FLOAT)
        both = raw.TensorListPushBack(raw.TensorListPushBack(empty, x), y)
        rest, last = raw.TensorListPopBack(both, UNKNOWN, FLOAT)
        return last, raw.TensorListStack(rest, UNKNOWN, FLOAT), raw.TensorListStack(empty, UNKNOWN, FLOAT)

    check(stack, f32[2], f32[2])


@pytest.mark.parametrize("index", [-1, 3])
def test_no_such_element(index):
    def read(x, index):
        return raw.TensorListGetItem(raw.TensorListFromTensor(x, UNKNOWN), index, UNKNOWN, FLOAT)

    check_error(read, f32[3, 2], np.int32(index), match=f"no element {index} in a list of 3")


def test_elements_of_different_shapes_do_not_stack():
    def stack(x, y):
        rows = raw.TensorListPushBack(raw.TensorListFromTensor(x, UNKNOWN), y)
        return raw.TensorListStack(rows, UNKNOWN, FLOAT)

    check_error(stack, f32[1, 2], f32[3], match="[2] vs [3]")


READS = {
    "stack": lambda rows, shape: raw.TensorListStack(rows, shape, FLOAT),
    "gather": lambda rows, shape: raw.TensorListGather(rows, [0], shape, FLOAT),
    "get_unset": lambda rows, shape: raw.TensorListGetItem(rows, 1, shape, FLOAT),
    "pop_unset": lambda rows, shape: raw.TensorListPopBack(rows, shape, FLOAT)[1],
}


def one_set_of_two(x, declared):
    return raw.TensorListSetItem(raw.TensorListReserve(declared, 2, FLOAT), 0, x)


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize(
    ("shape", "text"),
    [
        ([4], "[3] vs [4]"),
        ([3, 1], "[3] vs [3,1]"),
        (3, "must be -1"),
        ([[3]], "must be -1"),
        ([-2], "must be -1"),
    ],
)
def test_the_shape_that_a_reader_asks_for_must_fit_the_list(read, shape, text):
    check_error(
        lambda x, shape: READS[read](one_set_of_two(x, [3]), shape), f32[3], np.int32(shape), match=text
    )


@pytest.mark.parametrize(
    "read",
    [READS["pop_unset"], lambda rows, shape: raw.TensorListGather(rows, [1], shape, FLOAT)],
    ids=["pop", "gather"],
)
def test_elements_that_are_not_read_lend_no_shape(read):
    check_error(lambda x: read(one_set_of_two(x, UNKNOWN), UNKNOWN), f32[3], match="is not known")


@pytest.mark.parametrize(("capacity", "text"), [(0, "full"), ([2], "must be a scalar")])
def test_capacity(capacity, text):
    def push(x, capacity):
        rows = raw.TensorListPushBack(raw.EmptyTensorList(UNKNOWN, capacity, FLOAT), x)
        return raw.TensorListStack(rows, UNKNOWN, FLOAT)

    check_error(push, f32[3], np.int32(capacity), match=text)


@pytest.mark.parametrize("declared", [UNKNOWN, [UNKNOWN], [3]], ids=str)
def test_zeros_sums_and_the_declared_shape(declared):
    def combine(x, rows):
        half, full = one_set_of_two(x, declared), raw.TensorListFromTensor(rows, UNKNOWN)
        sums = raw.AddN([half, full, half]), raw.AddN([half, raw.ZerosLike(half)]), raw.ZerosLike(full)
        stacked = [raw.TensorListStack(each, UNKNOWN, FLOAT) for each in sums]
        return *stacked, *(raw.TensorListElementShape(sums[0], dtype) for dtype in (tf.int32, tf.int64))

    check(combine, f32[3], f32[2, 3], dynamic=True)


@pytest.mark.parametrize(("other", "text"), [(f32[3, 3], "2 vs 3"), (f32[2, 1], "[3] vs [1]")])
def test_lists_that_do_not_match_are_not_added(other, text):
    def add(x, y):
        total = raw.AddN([raw.TensorListFromTensor(each, UNKNOWN) for each in (x, y)])
        return raw.TensorListStack(total, UNKNOWN, FLOAT)

    check_error(add, f32[2, 3], other, match=text)


def test_a_tensor_array_is_split_scattered_into_and_joined():
    def pieces(x, y):
        array = tf.TensorArray(FLOAT, 3, dynamic_size=True, infer_shape=False).split(x, [1, 0, 4])
        return array.concat(), array.scatter([3, 1], y).concat()

    check(pieces, f32[5, 3], f32[2, 2, 3], dynamic=True)


@pytest.mark.parametrize("length", [0, 1, 4])
@pytest.mark.parametrize("declared", [[2, 3], [UNKNOWN, 3]])
@pytest.mark.parametrize("leading", [[7, 7, 1, 3], []])
def test_a_resized_list_is_joined_with_zeros_for_its_new_elements(length, declared, leading):
    def joined(x):
        items = raw.TensorListResize(raw.TensorListSplit(x, declared, np.int64([2, 2])), length)
        return tuple(raw.TensorListConcatV2(items, UNKNOWN, np.int64(leading), FLOAT))

    check(joined, f32[4, 3])


def test_lengths_must_add_up():
    def count(x, lengths):
        return raw.TensorListLength(raw.TensorListSplit(x, UNKNOWN, lengths))

    check_error(count, f32[4, 3], np.int64([1, 2]), match="add up to 4")


def _scattered(x, y, indices):
    return raw.TensorListScatterIntoExistingList(raw.TensorListFromTensor(x, UNKNOWN), y, indices)


def _summed(x, y, indices):
    unset = raw.TensorListReserve(UNKNOWN, 2, FLOAT)
    first, second = (
        raw.TensorListSetItem(unset, indices[0], x),
        raw.TensorListSetItem(unset, 1 - indices[0], y),
    )
    return tf.raw_ops.AddN(inputs=[first, second])


@pytest.mark.parametrize(
    "mix, deed", [(_scattered, "stack a list's elements"), (_summed, "hold a sum of lists")]
)
def test_elements_of_two_ranks_at_fed_positions_are_refused_by_name(mix, deed):
    def first(x, y, indices):
        return raw.TensorListGetItem(mix(x, y, indices), 0, UNKNOWN, FLOAT)

    with pytest.raises(UnsupportedError, match=f"cannot {deed}: it holds tensors of rank"):
        check(first, f32[3, 2], f32[1, 2, 2], np.int32([1]))


def test_a_sum_of_optional_values_of_two_ranks_is_refused_by_name():
    def total(x, y):
        unranked = map(tf.squeeze, (x, y))
        both = tf.raw_ops.AddN(inputs=[tf.raw_ops.OptionalFromValue(components=[z]) for z in unranked])
        return tf.raw_ops.OptionalGetValue(optional=both, output_types=[FLOAT], output_shapes=[None])

    with pytest.raises(UnsupportedError, match="cannot hold a sum of optional values: it holds tensors of"):
        check(total, f32[2], f32[3, 2], dynamic=True, reference=lambda x, y: x)
