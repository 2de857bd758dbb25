"""Lists of unequal elements, of which data decides the ones that are set, as in a read's gradient."""

import numpy as np
import pytest

from test.support.numbers import f32
from test.support.oracle import check, tf
from test.translate.helpers import raw

FLOAT, ROWS = tf.float32, [-1, 2]
LENGTHS = [2, 3, 1, 3]


def _array():
    return tf.TensorArray(FLOAT, 4, infer_shape=False, element_shape=[None, 2])


def _written(x, _):
    array = _array()
    for at, piece in enumerate(tf.split(x, LENGTHS)):
        array = array.write(at, piece)
    return array.flow


def _written_in_a_loop(x, count):
    def turn(i, array):
        return i + 1, array.write(i, x[: i + 1])

    return tf.while_loop(lambda i, _: i < tf.maximum(count, 4), turn, (0, _array()))[1].flow


def _split(x, _):
    return raw.TensorListSplit(x, ROWS, np.int64(LENGTHS))


def _scattered(x, _):
    array = _array().scatter([1, 3], tf.reshape(x[3:], [2, 3, 2]))
    return array.scatter([0, 2], tf.reshape(x[:2], [2, 1, 2])).flow


def _pushed(x, _):
    items = raw.EmptyTensorList(ROWS, -1, FLOAT)
    for piece in tf.split(x, LENGTHS):
        items = raw.TensorListPushBack(items, piece)
    return items


def _squares(x):
    return tf.reduce_sum(x**2, [0, 1])


def _read(items, at):
    return _squares(raw.TensorListGetItem(items, at, ROWS, FLOAT))


def _read_twice(items, at):
    return _read(items, at) + 2 * _read(items, 3 - at)


def _read_in_a_loop(items, last):
    return tf.while_loop(lambda i, _: i <= last, lambda i, total: (i + 1, total + _read(items, i)), (0, 0.0))[
        1
    ]


def _gathered(items, at):
    return _read(items, 0) + _squares(raw.TensorListGather(items, [at, at], ROWS, FLOAT))


def _read_in_a_branch(items, at):
    return tf.cond(at > 1, lambda: _read(items, 1), lambda: _read(items, 2))


def _concatenated(items, at):
    return _read(items, at) + _squares(raw.TensorListConcatV2(items, ROWS, np.int64([]), FLOAT).tensor)


@pytest.mark.parametrize(
    "use", [_read, _read_twice, _read_in_a_loop, _gathered, _read_in_a_branch, _concatenated]
)
@pytest.mark.parametrize("build", [_written, _written_in_a_loop, _split, _scattered, _pushed])
def test_the_gradients_of_unequal_elements_keep_their_own_sizes(build, use):
    @tf.function(autograph=False)
    def gradient(x, at):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(use(build(x, at), at))
        return tape.gradient(total, x)

    check(lambda x, places: [gradient(x, at) for at in tf.unstack(places)], f32[9, 2], np.int32([1, 2]))


def _one_set(x, at):
    return raw.TensorListSetItem(raw.TensorListReserve(ROWS, 3, FLOAT), at, x)


@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize("length", [0, 2, 5])
def test_only_an_unset_element_takes_the_shape_that_its_reader_gives(at, length):
    def last(x, at):
        items, hint = _one_set(x, at), [length, 2]
        return raw.TensorListGetItem(items, 2, hint, FLOAT), raw.TensorListPopBack(items, hint, FLOAT).tensor

    check(last, f32[3, 2], np.int32(at))


@pytest.mark.parametrize("leading_dims", [[], [4], [4, 0, 1]])
def test_only_an_unset_element_takes_its_length_from_leading_dims(leading_dims):
    def joined(x, at):
        return tuple(raw.TensorListConcatV2(_one_set(x, at), ROWS, np.int64(leading_dims), FLOAT))

    check(joined, f32[3, 2], np.int32(1))


def test_unset_elements_are_gathered_in_the_shape_of_the_set_ones_among_them():
    def gathered(x, y, at):
        items = raw.TensorListSetItem(_one_set(x, at), 1, y)
        return [raw.TensorListGather(items, [each, 2], ROWS, FLOAT) for each in (at, at + 1)]

    check(gathered, f32[3, 2], f32[1, 2], np.int32(0))


def test_an_element_that_was_cut_off_is_unset_when_the_list_grows_again():
    def regrown(x, size):
        items = raw.TensorListResize(raw.TensorListResize(_split(x, size), size), size + 2)
        return raw.TensorListGetItem(items, size, [4, 2], FLOAT)

    check(regrown, f32[9, 2], np.int32(1))


def test_an_unset_element_takes_an_open_size_from_those_that_are_set():
    def unset(x, y, at):
        items = raw.TensorListSetItem(_one_set(x, at), at, y)
        return raw.TensorListGetItem(items, at + 1, ROWS, FLOAT)

    check(unset, f32[3, 2], f32[1, 2], np.int32(0))
