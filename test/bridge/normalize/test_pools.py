"""Grappler moves an activation behind MaxPoolWithArgmax, and gives its values to the indices' readers."""

import numpy as np
import pytest

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, f32
from test.support.oracle import tf

IMAGES = f32[2, 6, 6, 3].draw(0)


def _pooled(x):
    return tf.nn.max_pool_with_argmax(x, 2, 2, "SAME", include_batch_in_index=True)


def _unpooled(values, indices):
    return [tf.scatter_nd(tf.reshape(indices, [-1, 1]), tf.reshape(values, [-1]), [IMAGES.size])]


@pytest.mark.parametrize(
    "use", [_unpooled, lambda values, indices: [values, indices], lambda _, at: [at + 1]]
)
@pytest.mark.parametrize("activation", [tf.nn.relu, tf.sigmoid, lambda x: tf.tanh(tf.nn.relu(x))])
def test_the_indices_are_those_of_the_activation_s_results(activation, use):
    def program(x):
        return use(*_pooled(activation(x - 1)))

    with counted(cluster_runs=1):
        results = tfbridge.function(program, strict=True, **ON_CPU)(IMAGES)
    for actual, expected in zip(results, program(IMAGES), strict=True):
        assert_close(actual, expected)


def test_in_a_loop():
    def program(x, turns):
        for _ in tf.range(turns):
            x += tf.reshape(_unpooled(*_pooled(tf.nn.relu(x - 0.1)))[0], x.shape)
        return x

    inputs = tf.constant(IMAGES), tf.constant(3)
    with counted(cluster_runs=1):
        actual = tfbridge.function(program, strict=True, **ON_CPU)(*inputs)
    assert_close(actual, program(*inputs))


def test_any_other_edge_of_the_wrong_dtype_stays_where_tensorflow_sees_it():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2], name="x")
        tf.exp(x, name="floats")
        tf.add(tf.cast(x, tf.int64), np.int64(1), name="sum")
    broken = graph.as_graph_def()
    next(node for node in broken.node if node.name == "sum").input[0] = "floats"
    rewritten = tfbridge.rewrite(broken, "sum", **ON_CPU)
    assert any("tfbridge" in node.name for node in rewritten.node)
    with tf.Graph().as_default(), pytest.raises(ValueError, match=r"float .* expected int64"):
        tf.import_graph_def(rewritten)
