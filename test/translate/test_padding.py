"""Ops with padded axes give TensorFlow's answers, though the padding is poisoned."""

import numpy as np
import pytest

from test.support.numbers import Random, assert_close
from test.support.oracle import check, tf
from test.support.padding import calls, run_padded
from test.support.recordings import flatten
from test.translate.helpers import raw
from tfbridge.translate import Given

ROWS, LENGTH, DEPTH = 3, 7, 4
SEQUENCES = Random(np.float32, (ROWS, LENGTH, DEPTH))
IMAGES = Random(np.float32, (ROWS, LENGTH, 10, DEPTH))
IDS = np.arange(ROWS * LENGTH, dtype=np.int32).reshape(ROWS, LENGTH) % 5
FILTERS = np.linspace(-1, 1, 9 * DEPTH * DEPTH, dtype=np.float32).reshape(3, 3, DEPTH, DEPTH)


def padded_axes(fn, *inputs):
    """Pads every axis but those of size DEPTH. Returns those that it tried, and those that stayed padded."""
    with calls() as heard:
        expected = flatten(check(fn, *inputs, dynamic=True))
    subgraph, arrays = heard[0]
    shapes = [x.shape for x in arrays[: len(inputs)]]
    axes = {
        Given(port, axis) for port, shape in enumerate(shapes) for axis, n in enumerate(shape) if n != DEPTH
    }
    results, padded = run_padded(subgraph, arrays, axes)
    assert results is not None, "the padded program declined the call"
    for result, wanted in zip(results, expected, strict=True):
        assert_close(np.asarray(result), wanted, None)
    return axes, padded


def with_gradient(fn):
    def both(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = fn(x)
            loss = tf.reduce_mean(tf.sin(y))
        return y, tf.convert_to_tensor(tape.gradient(loss, x))

    return both


def attention(x):
    return tf.nn.softmax(tf.matmul(x, x, transpose_b=True)) @ x


def dense(x):
    rows = tf.reshape(x, [-1, DEPTH]) @ FILTERS[0, 0]
    return tf.reshape(rows, [tf.shape(x)[0], -1, DEPTH])


OF_SEQUENCES = {
    "moments": lambda x: tf.math.reduce_std(x, [0, 1]) + tf.reduce_max(x, [0, 1]) * tf.reduce_min(x),
    "softmax along the padding": lambda x: tf.nn.softmax(x, 1) + tf.nn.log_softmax(x, 0),
    "attention": attention,
    "contraction of the padding": lambda x: tf.einsum("bld,ble->de", x, x),
    "dense": dense,
    "reshape across the padding": lambda x: tf.reshape(x, [tf.shape(x)[1], -1]),
    "last and shifted": lambda x: x[:, 1:] - x[:, :-1] + x[:, -1:],
    "strided": lambda x: x[::-1, 1::2, ::-2],
    "positions": lambda x: x * tf.constant(np.arange(80.0, dtype="f4").reshape(20, 4))[: tf.shape(x)[1]],
    "concat": lambda x: tf.concat([x, x[:, :2] * 2, x * 3], 1),
    "pad": lambda x: tf.pad(x, [[1, 2], [2, 1], [0, 0]], constant_values=2),
    "mirror": lambda x: tf.pad(x, [[0, 0], [2, 1], [0, 0]], "REFLECT"),
    "cumsum": lambda x: tf.cumsum(x, 1, reverse=True, exclusive=True),
    "tile": lambda x: tf.tile(x, [2, 3, 1]),
    "roll": lambda x: tf.roll(x, 2, 1),
    "dropout": lambda x: x * tf.random.stateless_uniform(tf.shape(x), [1, 2]),
}
OF_IMAGES = {
    "same": lambda x: tf.nn.conv2d(x, FILTERS, 1, "SAME"),
    "same with strides": lambda x: tf.nn.conv2d(x, FILTERS, 2, "SAME"),
    "valid with strides": lambda x: tf.nn.conv2d(x, FILTERS, 2, "VALID"),
    "max pool": lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"),
    "average pool": lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"),
    "batch norm": lambda x: tf.compat.v1.nn.fused_batch_norm(x, FILTERS[0, 0, 0], FILTERS[0, 0, 1])[0],
}


@pytest.mark.parametrize("name", [*OF_SEQUENCES, *OF_IMAGES])
def test_op_and_its_gradient(name):
    fn, x = (OF_SEQUENCES[name], SEQUENCES) if name in OF_SEQUENCES else (OF_IMAGES[name], IMAGES)
    tried, padded = padded_axes(with_gradient(fn), x)
    assert padded == tried


def test_ops_along_an_axis_that_was_joined_from_two():
    def fn(images):
        x = tf.reshape(images, [tf.shape(images)[0], -1, DEPTH])
        others = [tf.sort(x, 1), tf.nn.conv1d(x, FILTERS[0], 1, "SAME"), tf.nn.max_pool1d(x, 3, 2, "SAME")]
        return others + [op(x) for name, op in OF_SEQUENCES.items() if name != "positions"]

    tried, padded = padded_axes(fn, IMAGES)
    assert padded == tried


def test_ops_that_make_or_find_positions():
    def fn(x, ids):
        length = tf.shape(x)[1]
        return [
            tf.range(tf.cast(length, tf.float32)),
            tf.eye(length),
            tf.linalg.trace(attention(x) @ tf.transpose(x, [0, 2, 1])),
            tf.einsum("bii->bi", tf.matmul(x, x, transpose_b=True)),
            tf.argmax(x, 1),
            tf.sort(x, 1),
            tf.gather(x, ids, batch_dims=1),
            tf.one_hot(ids, length),
            tf.shape(x),
            10 // (ids + 1),
        ]

    tried, padded = padded_axes(fn, SEQUENCES, IDS)
    assert padded == tried


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeNearestNeighbor"])
def test_resize_from_and_to_any_size(op):
    def fn(x):
        return raw[op](x, [5, 8], half_pixel_centers=True), raw[op](
            x, tf.shape(x)[1:3] * 2, align_corners=True
        )

    tried, padded = padded_axes(fn, IMAGES)
    assert padded == tried


def test_an_op_that_reads_a_size_keeps_just_that_axis_exact():
    tried, padded = padded_axes(lambda x: tf.unstack(x, LENGTH, axis=1), SEQUENCES)
    assert tried - padded == {Given(0, 1)}


@pytest.mark.parametrize(
    ("fn", "shapes"),
    [(tf.add, [(3, 1), (3, 5)]), (tf.squeeze, [(3, 1)]), (lambda x: x[:, -3:] * 2, [(3, 2)])],
    ids=["broadcast", "squeeze", "short"],
)
def test_a_program_declines_sizes_that_break_what_it_assumed(fn, shapes):
    with calls() as heard:
        check(fn, *(Random(np.float32, shape) for shape in shapes), dynamic=True)
    assert run_padded(*heard[0], {Given(port, 1) for port in range(len(shapes))})[0] is None


def test_a_transform_takes_any_number_of_frames():
    tried, padded = padded_axes(lambda x: raw.IRFFT(raw.RFFT(x, [DEPTH]) * 1j, [DEPTH]), SEQUENCES)
    assert padded == tried
