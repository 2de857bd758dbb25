"""The answers that models are held to."""

import math

import numpy as np
import pytest
import tensorflow as tf

from tools.models import reference
from tools.models.comparison import Answer, limit, relative_error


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
    with reference.with_rounded_products(traced(lambda x: x @ [[1.0]] + x, x), mantissa_bits=10) as run:
        assert (run([x])[0] - x).tolist() == [[1], [-1 - 2.0**-10]]


def test_samples_meet_every_index_of_each_axis():
    for indices in np.indices((8, 128, 768)):
        samples = Answer.of(indices).samples
        assert samples.size <= 32_768
        assert set(samples) == set(range(indices.max() + 1))


def test_a_nan_counts_even_where_no_sample_is_taken():
    output = np.ones(100_000)
    answers = [Answer.of(output)]
    output[1] = np.nan
    assert relative_error([output], answers) == math.inf


def test_the_worst_output_counts_and_shapes_must_match():
    answers = [Answer.of(np.full(4, 1000.0)), Answer.of(np.ones(4))]
    assert relative_error([np.full(4, 1000.0), np.full(4, 1.5)], answers) == 0.5
    with pytest.raises(ValueError, match=r"\(2, 2\)"):
        relative_error([np.ones(4), np.ones((2, 2))], answers)


def test_the_limit_is_the_tolerance_or_twice_tensorflows_own_error():
    assert limit("float32", {"float32": 1e-6, "tf32": 1.0}) == 1e-5
    assert limit("tf32", {"float32": 1e-6, "tf32": 3e-3}) == 6e-3
