"""Loops and conditions that write variables or draw random numbers stay in one cluster."""

import contextlib
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.bridge.normalize.test_control_flow import dataflow_control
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
@pytest.mark.parametrize("step", [writes_in_a_loop, nested_writes, writes_in_branches])
def test_variables_end_as_in_tensorflow(step):
    compare(traced(step), INITIAL, [X, 3], [X + 1, 0], [X, 1])


def writes_slices(variables, x, n):
    total, _, _, table, _ = variables

    def turn(i, y):
        table[i, 1:].assign(y[0, :2])
        total[i : i + 1].assign(table[:1])
        return [y + table * total]

    return repeat(n, turn, x)[0]


def test_slices_of_variables_are_written_in_a_loop():
    compare(traced(writes_slices), INITIAL, [X, 3], [X, 0])


def in_a_loop(x, n, layer):
    return repeat(n, lambda i, y: [layer(y * x[i : i + 1] + tf.slice(x, [i, 0], [1, 3]))], x)[0]


def in_a_branch(x, n, layer):
    return tf.cond(n > 1, lambda: layer(x), lambda: x * x)


def in_a_loop_in_a_branch(x, n, layer):
    return in_a_branch(x, n, lambda y: repeat(n, lambda i, z: [layer(z)], y)[0])


@pytest.mark.parametrize("place", [in_a_loop, in_a_branch, in_a_loop_in_a_branch])
def test_the_gradient_of_a_layer_that_writes_a_variable(place, tmp_path):
    def step(variables, x, n):
        weight, scale = variables
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = place(x, n, lambda y: tf.tanh(y * weight) * scale.assign(scale * 1.1))
        return y, tape.gradient(y, [x, weight])

    compare(traced(step), [X[1], 1.0], [X, 3], [X, 1])
    variables = [tf.Variable(X[1]), tf.Variable(1.0)]
    function = tf.function(lambda x, n: step(variables, x, n), autograph=False)
    tfbridge.export(function, tmp_path / "step", [tf.TensorSpec(X.shape), tf.TensorSpec([], tf.int32)])
    results = tfbridge.load(tmp_path / "step", backend="CPU")(X, 2), function(X, tf.constant(2))
    for actual, expected in zip(*map(tf.nest.flatten, results), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("use_resource", [True, False])
def test_a_variable_without_a_value_is_not_read_ahead_of_its_branch(use_resource):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), contextlib.nullcontext() if use_resource else dataflow_control():
        first = v1.Variable([1.0, 2.0], use_resource=use_resource)
        doubled = (
            tf.cond(v1.is_variable_initialized(first), first.read_value, lambda: first.initial_value) * 2
        )
        tfbridge.enable(**ON_CPU)
        with v1.Session() as session, counted(cluster_runs=1):
            assert session.run(doubled).tolist() == [2, 4]


def test_a_loop_in_a_branch_that_is_not_taken_does_not_start():
    def step(variables, n):
        def count_down():
            left, turns = tf.while_loop(lambda left, _: left != 0, lambda left, k: (left - 2, k + 1), (n, 0))
            return variables[0].assign(turns + left)

        return tf.cond(n % 2 == 0, count_down, lambda: -1)

    compare(traced(step), [0], [4], [3])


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
    model = traced(lambda n: gathered(lambda: tf.random.normal([], seed=1), n, n))
    x = np.array(3, "int32")
    tfbridge.export(model, tmp_path / "model", [tf.TensorSpec([], tf.int32)])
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

        function = wrap(traced(lambda n: draw() * gathered(draw, n, 2) + draw()))
        return [function(tf.constant(3)) for _ in range(2)]

    with counted(cluster_runs=2):
        actual = calls(lambda function: tfbridge.function(function, **ON_CPU))
    np.testing.assert_allclose(actual, calls(tf.function), rtol=1e-5, atol=1e-6)
