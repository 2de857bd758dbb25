"""Stock TensorFlow at another precision."""

import numpy as np
import pytest
import tensorflow as tf

from tfbridge.bridge.models import reference


def traced(fn, *inputs):
    return tf.function(lambda *xs: [fn(*xs)]).get_concrete_function(*inputs)


def test_float64_reaches_variables_and_loop_bodies():
    step, x = tf.Variable(2.0**-30), np.ones(2, np.float32)

    def add_thrice(x):
        return tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x + step), (0, x))[1]

    with reference.in_float64(traced(add_thrice, x)) as run:
        assert run([x])[0].tolist() == [1 + 3 * 2.0**-30] * 2


def test_index_arithmetic_stays_in_float32():
    # 0.7 in float32 is a little less than 0.7, and only a product rounded to float32 comes to 7.
    function = traced(lambda n: tf.cast(tf.cast(n, tf.float32) * 0.7, tf.int32), np.int32(10))
    with reference.in_float64(function) as run:
        assert run([np.int32(10)]) == [7]


def test_operands_of_products_are_rounded_to_the_nearest():
    x = np.array([[1 + 2.0**-12], [-1 - 3 * 2.0**-12]], np.float32)
    with reference.with_rounded_products(traced(lambda x: x @ [[1.0]] + x, x), "tf32", ("MatMul",)) as run:
        assert (run([x])[0] - x).tolist() == [[1], [-1 - 2.0**-10]]


@pytest.mark.parametrize("in_a_function", [False, True])
def test_an_op_without_float64_is_the_only_one_that_rounds(in_a_function):
    def fn(x):
        flipped = tf.bitcast(tf.bitcast(x, tf.int32) ^ -(2**31), tf.float32)
        resized = tf.image.resize(tf.reshape(flipped, [1, 1, 1, 1]), [1, 1])
        return tf.reshape(resized, [1]) + tf.nn.lrn(tf.zeros([1, 1, 1, 1]))[0, 0, 0] + 2.0**-40

    x = np.ones(1, np.float32)
    with reference.in_float64(traced(tf.function(fn) if in_a_function else fn, x)) as run:
        assert run([x])[0].tolist() == [-1 + 2.0**-40]


def test_float16_is_rounded_between_ops_only_on_request():
    x = np.ones(1, np.float16)
    function = traced(lambda x: (x + 2.0**-12) - x, x)
    for rounded, expected in (False, 2.0**-12), (True, 0):
        with reference.in_float32(function, rounded) as run:
            assert run([x])[0].tolist() == [expected]


@pytest.mark.parametrize(("results", "expected"), [(False, 1 + 2.0**-9), (True, 1)])
def test_results_of_products_are_rounded_on_request(results, expected):
    x = np.array([[1, 2.0**-9]], np.float32)
    function = traced(tf.function(lambda x: x @ [[1.0], [1.0]]), x)
    with reference.with_rounded_products(function, "bfloat16", ("MatMul",), results) as run:
        assert run([x])[0].tolist() == [[expected]]
