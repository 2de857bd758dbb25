"""Loops and conditions that write variables or draw random numbers stay in one cluster."""

import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.bridge.normalize.test_writes import X, compare, form  # noqa: F401
from test.support.bridge import ON_CPU, counted

traced = tf.autograph.experimental.do_not_convert


def repeat(count, turn, *carried):
    """`turn(i, *carried)` gives the next carried values."""
    return tf.while_loop(lambda i, *_: i < count, lambda i, *rest: (i + 1, *turn(i, *rest)), (0, *carried))[
        1:
    ]


def writes_in_a_loop(variables, x, n):
    total, count, last, table, weight = variables

    def turn(i, y):
        total.assign_add(total * 0.1 + y)
        count.assign_add(count % 3 + 1)
        last.assign_sub(y[0])
        table.scatter_add(tf.IndexedSlices(y[:1], [i % 4]))
        return [tf.tanh(total) * weight]

    count.assign_add(10)
    (y,) = repeat(n, turn, x)
    return y + total, count.assign_add(1), weight.assign(weight * 2)


def nested_writes(variables, x, n):
    total, count, last, _, weight = variables

    def inner(j, y):
        count.assign_add(1)
        return [tf.cond(j % 2 == 0, lambda: total.assign(y * weight), lambda: y + last.assign_add(y[0]))]

    def outer(i, y):
        last.assign(y[1])
        return repeat(i, inner, y + total)

    return repeat(n, outer, x)[0] + total


def writes_in_branches(variables, x, n):
    total, count, last, _, _ = variables
    branches = [
        lambda: total + 1,
        lambda: total.assign(x) * last.assign(x[0]),
        lambda: x + tf.cast(count.assign(12 // n), x.dtype),
    ]
    return tf.switch_case(n, branches) + total


INITIAL = [X / 2, 1, X[0], X, 0.5]


@pytest.mark.usefixtures("form")
@pytest.mark.parametrize("step", [writes_in_a_loop, nested_writes])
def test_variables_end_as_in_tensorflow(step):
    compare(traced(lambda variables, x: step(variables, x, tf.size(x) // 4)), INITIAL, [X], [X + 1])


def test_a_bundle_carries_its_variables_through_a_loop(tmp_path):
    variables = [tf.Variable(value, name=f"v{i}") for i, value in enumerate(INITIAL)]
    step = tf.function(lambda x: writes_in_a_loop(variables, x, 3), autograph=False)
    tfbridge.export(step, tmp_path / "step", [tf.TensorSpec(X.shape)])
    bundle = tfbridge.load(tmp_path / "step", backend="CPU")
    for _ in range(2):
        np.testing.assert_allclose(bundle(X)[0], step(X)[0], rtol=1e-5)
    for i, variable in enumerate(variables):
        np.testing.assert_allclose(bundle.variables[f"v{i}"], variable.numpy(), rtol=1e-5)


def test_a_loop_that_only_adds_loses_nothing_to_other_threads():
    count, total = tf.Variable(0), tf.Variable(0.0)

    def turn(i, y):
        total.assign_add(y, read_value=False)
        return [y + 0 * tf.cast(count.assign_add(1), tf.float32)]

    step = tfbridge.function(traced(lambda x: repeat(3, turn, x)), **ON_CPU)
    one = tf.constant(1.0)
    with counted(cluster_runs=201):
        step(one)
        threads = [threading.Thread(target=lambda: [step(one) for _ in range(50)]) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert count.numpy() == total.numpy() == 603


def test_a_loop_whose_handles_may_be_one_variable_stays():
    def step(written, read):
        def turn(i, y):
            with tf.control_dependencies([written.assign_add(y)]):
                return [read * 2]

        return repeat(3, turn, 1.0)[0]

    variable = tf.Variable(1.0)
    bridged = tfbridge.function(traced(step), **ON_CPU).get_concrete_function(variable, tf.Variable(1.0))
    with counted() as added:
        assert bridged(variable, variable) == 36
    assert added.cluster_runs >= 3


def test_a_failure_in_a_later_turn_writes_nothing():
    total = tf.Variable(0.0)
    step = traced(lambda ids: repeat(3, lambda i, y: [total.assign_add(tf.gather([1.0, 2.0], ids[i]))], 0.0))
    with pytest.raises(tf.errors.InvalidArgumentError, match="index 2 is not in"):
        tfbridge.function(step, **ON_CPU)(tf.constant([0, 1, 2]))
    assert total.numpy() == 0


def gathered(draw, outer, inner):
    """A number from each turn of two nested loops, drawn in a branch."""

    def turn(i, j, numbers):
        number = tf.cond(j >= 0, draw, lambda: 0.0)
        return [tf.tensor_scatter_nd_update(numbers, [[i, j]], [number])]

    return repeat(outer, lambda i, x: repeat(inner, lambda j, y: turn(i, j, y), x), tf.zeros([3, 3]))[0]


def test_a_stateful_op_draws_anew_in_each_turn_and_call(tmp_path):
    model = traced(lambda x: gathered(lambda: tf.random.normal([], seed=1), tf.size(x), tf.size(x)))
    x = np.ones(3, "f")
    tfbridge.export(model, tmp_path / "model", [tf.TensorSpec([None])])
    bundle, bridged = tfbridge.load(tmp_path / "model", backend="CPU"), tfbridge.function(model, **ON_CPU)
    with counted(cluster_runs=4):
        ours, exported = ([run(x) for _ in range(2)] for run in (bridged, bundle))
    assert len(np.unique(ours)) == 18
    np.testing.assert_array_equal(ours, exported)


@pytest.mark.parametrize("kind", ["TensorFlow", "Keras"])
def test_a_generator_in_a_loop_gives_tensorflows_numbers(kind):
    def calls(wrap):
        theirs, seeds = tf.random.Generator.from_seed(3), keras.random.SeedGenerator(3)

        def draw():
            return keras.random.normal([], seed=seeds) if kind == "Keras" else theirs.normal([])

        function = wrap(traced(lambda x: draw() * gathered(draw, tf.size(x), 2) + draw()))
        return [function(tf.ones(3)) for _ in range(2)]

    with counted(cluster_runs=2):
        actual = calls(lambda function: tfbridge.function(function, **ON_CPU))
    np.testing.assert_allclose(actual, calls(tf.function), rtol=1e-5, atol=1e-6)
