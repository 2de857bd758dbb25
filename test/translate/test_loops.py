"""Loops and conditions whose course depends on data."""

import numpy as np
import pytest

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, f32
from test.support.oracle import check, check_error, tf

ROWS, SQUARE = f32[40, 3], f32[3, 3]


def count(number):
    return np.int32(number)


def repeat(turns, step, *values, **options):
    """`step(i, *values)` gives the next values."""
    body = lambda i, *values: (i + 1, *step(i, *values))  # noqa: E731
    return tf.while_loop(lambda i, *_: i < turns, body, (tf.constant(0), *values), **options)[1:]


def gradient(function):
    def of(*inputs):
        floats = [x for x in inputs if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            total = tf.reduce_sum(tf.sin(function(*inputs)) + 2)  # No two terms cancel.
        return total, *map(tf.convert_to_tensor, tape.gradient(total, floats, unconnected_gradients="zero"))

    # Eagerly, tf.while_loop is Python's loop, whose gradient is other code.
    return tf.function(of, autograph=False)


def in_graph(function):
    return tf.function(function, autograph=False)


def test_a_loop_runs_until_its_data_says_stop():
    def doubled(x):
        return tf.while_loop(lambda n, y: tf.reduce_max(y) < 50.0, lambda n, y: (n + 1, y * y + 1), (0, x))

    check(doubled, SQUARE)
    check(doubled, np.full((3, 3), 60, "float32"))


@pytest.mark.parametrize("limit", [0, 7])
def test_maximum_iterations_holds(limit):
    check(
        lambda x, limit: tf.while_loop(lambda y: True, lambda y: [y + 1], [x], maximum_iterations=limit),
        SQUARE,
        count(limit),
    )


def test_nested_loops_and_conditions():
    def nest(x, w, n):
        def inner(j, y):
            return [tf.cond(y[0, 0] > 0, lambda: tf.tanh(y @ w) - 0.5, lambda: y + 1)]

        def outer(i, y, z):
            (y,) = repeat(i, inner, y)
            return z, tf.switch_case(i - 1, [lambda: y * 2, lambda: y + z, lambda: -y])

        return repeat(n, outer, x, x * 2)

    check(nest, SQUARE, SQUARE, count(5))


def test_a_dead_branch_fails_no_check_and_no_shape_rule():
    def guarded(x, y, i):
        picked = tf.cond(i < 3, lambda: tf.gather(x, i), lambda: x[0])
        return picked, tf.cond(i < 0, lambda: x @ y, lambda: x), repeat(-i, lambda _, z: [z @ y], x)

    check(guarded, SQUARE, f32[4, 3], count(9), dynamic=True)
    check_error(guarded, SQUARE, f32[4, 3], count(-1), match="3")


def test_a_loop_that_starts_reports_the_shape_error_of_its_body():
    check_error(
        lambda x, y, n: repeat(n, lambda _, z: [z @ y], x), SQUARE, f32[4, 3], count(2), match="3 vs 4"
    )


def test_the_first_failure_stops_an_endless_loop():
    def endless(x):
        def step(i, total):
            return i + 1, total + tf.reshape(tf.gather(x, i), [])

        return tf.while_loop(lambda *_: True, step, (0, 0.0))

    check_error(in_graph(endless), f32[5], match="index 5 is not in [0, 5)")


def test_no_loop_starts_after_a_failed_assert():
    def countdown(n):
        with tf.control_dependencies([tf.Assert(n >= 0, ["negative", n])]):
            start = tf.identity(n)
        return tf.cond(
            n < 5, lambda: tf.while_loop(lambda k: k != 0, lambda k: [k - 1], [start])[0], lambda: n
        )

    check(countdown, np.float32(3))
    check_error(countdown, np.float32(-0.5), match="negative")


@pytest.mark.parametrize("sign", [1, -1])
def test_branches_may_differ_in_size_and_in_rank(sign):
    def uneven(x):
        is_positive = x[0, 0] > 0
        longer = tf.cond(is_positive, lambda: tf.concat([x, x], 0), lambda: x[:2])
        return longer, tf.reduce_mean(longer), tf.cond(is_positive, lambda: x[0], lambda: x) + 1

    check(uneven, sign * np.abs(SQUARE.draw(0)))


def test_map_and_scan():
    check(lambda x: (tf.map_fn(tf.sin, x), tf.scan(tf.add, x), tf.scan(tf.maximum, x, reverse=True)), ROWS)


@pytest.mark.parametrize("turns", [3, 70])
def test_an_array_that_grows(turns):
    def collected(x, n):
        def step(i, y, every, some):
            some = tf.cond(y[0] > 0, lambda: some.write(some.size(), y), lambda: some)
            return -y + 0.1, every.write(2 * i, y), some

        arrays = [tf.TensorArray("float32", 0, dynamic_size=True) for _ in "ab"]
        _, every, some = repeat(n, step, x, *arrays)
        return every.stack(), some.stack(), some.size(), every.gather([2, 0]), every.concat()

    check(in_graph(collected), f32[3], count(turns))


def test_an_index_beyond_a_list_is_an_error():
    def total(x, n):
        array = tf.TensorArray("float32", 40, element_shape=[3]).unstack(x)
        return repeat(n, lambda i, y: [y + array.read(i)], tf.zeros([3]))

    check(total, ROWS, count(40))
    check_error(in_graph(total), ROWS, count(41), match="no element 40 in a list of 40")


def decode(x, w, n):
    def step(i, x, cache):
        cache = tf.concat([cache, tf.tanh(x @ w)], 0)
        return tf.nn.softmax(tf.matmul(x, cache, transpose_b=True)) @ cache, cache

    return repeat(n, step, x, x, shape_invariants=(tf.TensorShape([]), x.shape, tf.TensorShape([None, 3])))


@pytest.mark.parametrize("turns", [0, 5])
def test_a_value_that_grows_each_turn(turns):
    check(decode, f32[1, 3], SQUARE, count(turns))


def test_sizes_that_follow_from_the_counter():
    def prefixes(x, start):
        def step(i, total, pieces):
            prefix = tf.range(i + 1, dtype=tf.int32)
            return i + 1, total + tf.reduce_mean(tf.gather(x, prefix)), pieces.write(i, tf.gather(x, prefix))

        pieces = tf.TensorArray("float32", 0, dynamic_size=True, infer_shape=False)
        goes_on = lambda i, total, _: (i < 6) & (total < 1e9)  # noqa: E731
        _, total, pieces = tf.while_loop(goes_on, step, (0, start, pieces))
        return total, pieces.concat()

    check(in_graph(prefixes), ROWS, f32[()])


def recurrence(x, w, n):
    rows = tf.TensorArray("float32", 40).unstack(x)

    def step(i, h, outputs):
        h = tf.tanh(tf.reshape(rows.read(i), [1, 3]) @ w + h @ tf.transpose(w) * 0.3)
        return tf.ensure_shape(h, [1, 3]), outputs.write(i, h)

    return repeat(n, step, tf.zeros([1, 3]), tf.TensorArray("float32", 40, element_shape=[1, 3]))[1].stack()


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradient_of_a_loop_of_known_length(dynamic):
    check(gradient(lambda x, w: recurrence(x, w, 40)), ROWS, SQUARE, dynamic=dynamic)


@pytest.mark.parametrize("turns", [0, 17])
def test_rows_that_no_turn_reads_do_not_reach_a_gradient(turns):
    x = ROWS.draw(0)
    x[turns:] = np.nan
    check(gradient(recurrence), x, SQUARE, count(turns))


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradient_of_nested_loops_and_conditions(dynamic):
    def nest(x, w, n):
        def inner(j, y):
            return [tf.cond(y[0, 0] > 0, lambda: tf.tanh(y @ w) - 0.5, lambda: y * tf.cos(y) + 0.4)]

        return repeat(n, lambda i, y: [repeat(i, inner, y)[0] * 0.9], x)[0]

    check(gradient(nest), SQUARE, SQUARE, count(4), dynamic=dynamic)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_gradient_of_a_condition(sign):
    def choice(x, w):
        return tf.cond(x[0, 0] > 0, lambda: tf.tanh(x @ w) + x[0], lambda: tf.exp(x * 0.1))

    check(gradient(choice), sign * np.abs(SQUARE.draw(0)), SQUARE, dynamic=True)


def test_the_gradient_of_an_array_that_grows():
    def pieces(x, n):
        array = tf.TensorArray("float32", 0, dynamic_size=True)
        (array,) = repeat(n, lambda i, a: [a.write(i, x * tf.cast(i, "float32"))], array)
        return tf.reduce_sum(array.stack() ** 2) * 0.01 + tf.reduce_sum(array.gather([2, 0, 2]))

    check(gradient(pieces), f32[3], count(5))


def test_a_second_derivative():
    def power(x, w, n):
        return repeat(n, lambda i, y: [tf.tanh(y @ w)], x)[0]

    first = gradient(power)
    check(gradient(lambda *inputs: first(*inputs)[2]), f32[2, 3], SQUARE, count(3))


@pytest.mark.parametrize(
    "limit, start, goes_on",
    [
        (45, 0, lambda i, n: i <= n),
        (0, 100, lambda i, n: n < i - 7),
        (60, 0, lambda i, n: tf.not_equal(i, n) & ~(i + 4 >= 51)),
        (np.int8(126), np.int8(0), lambda i, n: (i < n + 1) & (i >= 0) & (i + 60 > 0)),
    ],
)
def test_a_trip_count_that_is_worked_out_in_advance_is_the_true_one(limit, start, goes_on):
    def function(x):
        def step(i, y):
            return i + (-3 if start else 1), tf.sin(y) + 1

        return tf.while_loop(lambda i, y: goes_on(i, limit), step, (tf.constant(start), x))

    check(function, f32[2])


def test_neither_a_trip_count_nor_a_growing_cache_compiles_again():
    def function(x, w, n):
        return tf.cond(n % 2 == 0, lambda: decode(x, w, n)[0], lambda: x)

    bridged, inputs = tfbridge.function(function, **ON_CPU), [f32[1, 3].draw(0), SQUARE.draw(1)]
    bridged(*inputs, tf.constant(80))
    for turns in map(tf.constant, (80, 7, 0, 66)):
        with counted(cluster_runs=1, cluster_compiles=0):
            actual = bridged(*inputs, turns)
        assert_close(actual, function(*inputs, turns))
