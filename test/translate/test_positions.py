"""Reads and writes at a position that is a tensor."""

import numpy as np
import pytest
from tensorflow.compiler.tf2xla.python import xla

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import Random, assert_close, f32
from test.support.oracle import check, check_error, tf
from test.translate.helpers import raw

X = f32[3, 7, 4]


def set_slice(x, begin, end, strides, value, **masks):
    return raw.TensorStridedSliceUpdate(x, begin, end, strides, value, **masks)


MOVING = {
    "index": lambda x, i: x[:, i],
    "index_from_the_end": lambda x, i: x[..., -1 - i % 4, None],
    "two_indices": lambda x, i: x[i % 3, 1::2, i % 4],
    "range": lambda x, i: x[:, i : i + 2],
    "chunk": lambda x, i: x[:, (i // 2) * 2 : (i // 2) * 2 + 2],
    "strided_range": lambda x, i: x[:, i : i + 3 : 2, :2],
    "backwards": lambda x, i: x[:, i + 2 : i : -1],
    "range_of_a_shape": lambda x, i: x[:, i : i + tf.shape(x, i.dtype)[0]],
    "slice": lambda x, i: tf.slice(x, [0, i, 1], tf.cast([tf.shape(x)[0], 2, -1], i.dtype)),
}


@pytest.mark.parametrize("name", MOVING)
def test_a_position_is_not_part_of_a_signature(name):
    def with_gradient(x, i):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = MOVING[name](x, i)
        return y, tape.gradient(y, x, y)

    check(with_gradient, X, np.int32(4), dynamic=True)
    bridged, x = (
        tfbridge.function(tf.function(with_gradient, autograph=False), **ON_CPU),
        tf.constant(X.draw(0)),
    )
    with counted(cluster_compiles=1, cluster_runs=5):
        for i in map(tf.constant, range(5)):
            for actual, expected in zip(bridged(x, i), with_gradient(x, i)):
                assert_close(actual, expected)


def test_a_position_from_data_cuts_no_cluster():
    def best_rows(x):
        best = tf.argmax(x[0, :6, 0])
        return x[:, best] + x[:, best : best + 1][:, 0] + tf.slice(x, [0, best, 0], np.int64([3, 1, 4]))[:, 0]

    check(best_rows, X)
    report = tfbridge.explain(best_rows, tf.zeros([3, 7, 4]))
    assert (len(report.clusters), report.fallbacks) == (1, [])


@pytest.mark.parametrize("start", [-9, -2, -1, 6, 7, 2**31 - 9])
def test_a_range_that_leaves_the_tensor_is_cut_short(start):
    check(lambda x, i: [x[:, i : i + 2], x[:, i : i - 3 : -2]], X, np.int32(start))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_range_whose_length_comes_from_data(sign):
    def parts(x, counts):
        n = tf.reduce_max(counts) * sign
        return x[:, :n], x[:, n:], x[:, n::-2], x[:, 1:n:2], tf.slice(x, [0, abs(n), 0], [-1, -1, 2])

    check(parts, X, np.arange(-14, 6, dtype="int32"))


def test_a_position_out_of_range():
    check_error(
        lambda x, i: x[:, i], X, np.int32(7), match="index 7 is out of range for dimension 1, which is 7"
    )
    check_error(lambda x, i: x[i], X, np.int64(-(2**40)), match=f"index {-(2**40)} is out of range")
    check_error(lambda x, i: x[i], f32[0], np.int32(0), match="out of range for dimension 0, which is 0")
    check_error(lambda x: tf.slice(x, [0, 3], [1, 3]), f32[2, 5], match="begin 3 and size 3 in dimension 1")
    for start in (-1, 6):
        check_error(
            lambda x, i: tf.slice(x, [0, i, 0], [3, 2, 4]),
            X,
            np.int32(start),
            match=f"begin {start} and size 2",
        )


@pytest.mark.parametrize("starts", [[0, 2, 1], [1, -3, 0], [5, 9, 2**40]], ids=str)
def test_xla_clamps_a_position(starts):
    def blocks(x, block, at):
        fixed = np.int64(starts)
        return [
            *(xla.dynamic_slice(x, each, np.int64([3, 2, 3])) for each in (at, fixed)),
            *(xla.dynamic_update_slice(x, block, each) for each in (at, fixed)),
        ]

    def in_numpy(x, block, _):
        def place(shape):
            lows = [min(max(start, 0), whole - size) for start, size, whole in zip(starts, shape, x.shape)]
            return tuple(slice(low, low + size) for low, size in zip(lows, shape))

        written = x.numpy()
        written[place(block.shape)] = block
        return [x[place([3, 2, 3])]] * 2 + [written] * 2

    # XLA itself wraps a start of more than 32 bits round.
    check(blocks, X, f32[2, 3, 4], np.int64(starts), reference=in_numpy if starts[-1] > 9 else None)


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "complex64"])
def test_blocks_of_other_dtypes(dtype):
    def moved(x, i):
        return xla.dynamic_update_slice(x, xla.dynamic_slice(x, [i, 0], [2, 3]), [0, i])

    check(moved, Random(dtype)[4, 5], np.int32(1))


def test_blocks_that_are_empty_or_whole():
    def edges(x, i):
        at = [0, i, 0]
        return [xla.dynamic_update_slice(x, block, at) for block in (x[:, :0], -x)], xla.dynamic_slice(
            x, at, [3, 0, 4]
        )

    check(edges, X, np.int32(2))


def test_a_block_must_fit():
    update, at = xla.dynamic_update_slice, np.int32([0, 0])
    check_error(update, f32[2, 3], f32[2, 4], at, match="dimension 1 is larger: 4 vs 3")
    check_error(update, f32[2, 3], f32[3], at, match="update must have rank 2")
    check_error(update, f32[2, 3], f32[2, 3], at[:1], match="has 1 for rank 2")
    check_error(xla.dynamic_slice, f32[2, 3], at, np.int32([3, 1]), match="dimension 0 is larger: 3 vs 2")


def test_updates_of_slices():
    def updates(x, row, i):
        return [
            set_slice(x, [0, i], [0, i + 1], [1, 1], row, begin_mask=1, end_mask=1, shrink_axis_mask=2),
            set_slice(x, [1, i + 3], [3, i], [1, -2], row[0]),
            set_slice(x, [2, 1, 0], [0, 7, 4], [-1, 3, 2], row[None, None, :1, 0]),
            set_slice(x, [0, 0], [0, 0], [1, 1], row[:, :, None][0], ellipsis_mask=1, new_axis_mask=2),
            set_slice(x, [2], [1], [1], row),
        ]

    check(updates, X, f32[3, 4], np.int32(2))
    check_error(
        lambda x, y: set_slice(x, [0], [2], [1], y), f32[4, 3], f32[3, 3], match="[2,3], but has [3,3]"
    )


def test_reversed_sequences():
    def reversed_(x, lengths):
        return tf.reverse_sequence(x, lengths, 1), tf.reverse_sequence(
            tf.transpose(x), tf.cast(lengths, tf.int64), 1, 2
        )

    check(reversed_, X, np.int32([0, 7, 3]), kernels=4)
    check(reversed_, f32[3, 0, 2], np.int32([0, 0, 0]))
    check_error(reversed_, X, np.int32([0, 8, 3]), match="length 8 is not in [0, 8)")
    check_error(reversed_, X, np.int32([1, 2]), match="has 2 for 3")
    check_error(reversed_, f32[3], np.int32([1, 2, 1]), match="seq_dim must be a dimension of input")
