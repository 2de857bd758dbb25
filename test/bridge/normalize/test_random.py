"""Stateful random ops draw in a cluster, by TensorFlow's seeding rules."""

import functools

import numpy as np
import pytest
from scipy import stats

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.graphs import rewritten, run, tf
from test.support.numbers import f32
from tfbridge.runtime.executable import Executable

COUNT = 20_000
LOGITS = np.log(np.float32([[0.1, 0.6, 0.3]]))
DRAWS = {
    "RandomUniform": lambda **seed: tf.random.uniform([COUNT], **seed),
    "RandomStandardNormal": lambda **seed: tf.random.normal([COUNT], **seed),
    "TruncatedNormal": lambda **seed: tf.random.truncated_normal([COUNT], **seed),
    "RandomUniformInt": lambda **seed: tf.random.uniform([COUNT], -2, 5, tf.int32, **seed),
    "Multinomial": lambda **seed: tf.random.categorical(LOGITS, COUNT, **seed)[0],
}
FITS = {
    "RandomUniform": lambda x: stats.kstest(x, stats.uniform.cdf),
    "RandomStandardNormal": lambda x: stats.kstest(x, stats.norm.cdf),
    "TruncatedNormal": lambda x: stats.kstest(x, stats.truncnorm(-2, 2).cdf),
    "RandomUniformInt": lambda x: stats.chisquare(np.bincount(x + 2), np.full(7, COUNT / 7)),
    "Multinomial": lambda x: stats.chisquare(np.bincount(x), np.array([0.1, 0.6, 0.3]) * COUNT),
}


def bridged(fn):
    return tfbridge.function(tf.function(fn, autograph=False), **ON_CPU)


def two_calls(fn, *inputs):
    function = bridged(fn)
    with counted(cluster_runs=2):
        return np.array([function(*inputs), function(*inputs)])


@pytest.mark.parametrize("op", DRAWS)
def test_each_call_is_a_fresh_sample_of_the_distribution(op):
    tf.random.set_seed(1)
    first, second = two_calls(DRAWS[op])
    assert min(FITS[op](first).pvalue, FITS[op](second).pvalue) > 1e-3
    for x, y in (first, second), (first[1:], first[:-1]):
        assert abs(np.corrcoef(x, y)[0, 1]) < 4 / COUNT**0.5
    assert op.removeprefix("Random").removeprefix("Standard") in str(
        tfbridge.explain(DRAWS[op]).clusters[0].ops
    )


@pytest.mark.parametrize(("graph_seed", "op_seed"), [(1, None), (None, 2), (1, 2), (0, 0), (None, None)])
def test_a_run_repeats_if_either_seed_is_set(graph_seed, op_seed):
    def fresh_run(graph_seed, op_seed):
        tf.random.set_seed(graph_seed)
        return two_calls(lambda: tf.random.uniform([8], seed=op_seed))

    first = fresh_run(graph_seed, op_seed)
    assert np.array_equal(first, fresh_run(graph_seed, op_seed)) == ((graph_seed, op_seed) != (None, None))
    assert not np.array_equal(first, fresh_run(graph_seed, 3))
    assert not np.array_equal(first, fresh_run(3, op_seed))


@pytest.mark.parametrize("op_seed", [None, 5])
def test_two_ops_agree_only_if_they_have_one_seed(op_seed):
    tf.random.set_seed(1)
    calls = two_calls(lambda: tf.stack([tf.random.normal([8], seed=op_seed) for _ in range(2)]))
    assert np.array_equal(calls[:, 0], calls[:, 1]) == (op_seed is not None)


def test_noise_on_a_weight_is_not_computed_ahead():
    weight = tf.Variable(f32[32, 32].draw(0))
    first, second = two_calls(lambda x: x @ (weight + tf.random.normal([32, 32])), f32[4, 32].draw(1))
    assert (first != second).all()


def test_dropout_of_unknown_sizes_parts_no_cluster_and_its_gradient_has_its_mask():
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.dropout(tf.exp(x), 0.5)
        return y, tape.gradient(y, x)

    function = tfbridge.function(tf.function(step, input_signature=[tf.TensorSpec([None, None])]), **ON_CPU)
    with counted(cluster_runs=1):
        y, gradient = function(f32[40, 50].draw(0))
    np.testing.assert_allclose(y, gradient, 1e-6)
    assert 0.4 < np.mean(y == 0) < 0.6


def test_each_trip_of_a_loop_draws_anew():
    def rows(count):
        def trip(i, drawn):
            return i + 1, tf.concat([drawn, tf.random.uniform([1, 4]) * 2], 0)

        shapes = tf.TensorShape([]), tf.TensorShape([None, 4])
        return tf.while_loop(lambda i, _: i < count, trip, (0, tf.zeros([0, 4])), shapes)[1]

    for fn, inputs in (rows, [tf.constant(3)]), (lambda: rows(3) + 1, []):
        with counted() as added:
            assert len(np.unique(bridged(fn)(*inputs))) == 12
        assert added.cluster_runs


def test_an_op_that_stays_with_tensorflow_keeps_its_own_numbers():
    with tf.Graph().as_default() as graph:
        y = tf.exp(tf.random.uniform([8], seed=1))
    result = rewritten(graph, y, disabled_ops={"StatelessRandomUniform"})
    assert [each.op for each in result.fallbacks] == ["RandomUniform"]
    np.testing.assert_allclose(run(result.graph_def, [y], {}), run(graph.as_graph_def(), [y], {}), 1e-6)


@pytest.mark.parametrize(("graph_seed", "op_seed"), [(1, None), (None, 2), (0, 0)])
def test_a_bundle_draws_what_the_bridge_does_and_goes_on_after_a_save(graph_seed, op_seed, tmp_path):
    def draws(x):
        return [tf.nn.dropout(x, 0.5, seed=op_seed), *(draw(seed=op_seed)[:8] for draw in DRAWS.values())]

    x, path = f32[64].draw(0), tmp_path / "model"
    tf.random.set_seed(graph_seed)
    tfbridge.export(draws, path, [tf.TensorSpec([None])])
    tf.random.set_seed(graph_seed)
    function = bridged(draws)
    for _ in range(2):
        bundle = tfbridge.load(path, backend="CPU")
        for actual, expected in zip(bundle(x), function(x), strict=True):
            np.testing.assert_array_equal(actual, expected)
        bundle.save(path)


def test_ops_without_a_seed_differ_in_each_call_and_each_export(tmp_path):
    taken = tf.Variable(0.0, name="random_counter")

    def draws():
        return tf.stack([tf.random.normal([4]), tf.random.normal([4])]) + 0 * taken.assign_add(1)

    calls = []
    for _ in range(2):
        tfbridge.export(draws, tmp_path / "model")
        bundle = tfbridge.load(tmp_path / "model", backend="CPU")
        calls += [bundle(), bundle()]
    assert len(np.unique(calls)) == 32
    assert list(bundle.variables) == ["random_counter", "random_counter_1"]
    assert bundle.variables["random_counter"] == 2


@pytest.mark.parametrize("state", [[1, 2, 3], [-300, 7, -5]], ids=["plain", "with a carry"])
def test_a_generator_gives_tensorflows_numbers_and_state(state):
    def calls(wrap):
        generator = tf.random.Generator.from_state(state, "philox")
        function = wrap(lambda: generator.uniform([3, 5]) * generator.uniform([5], -4, 4))
        return np.array([function(), function()]), generator.state.numpy()

    expected = calls(tf.function)
    with counted(cluster_runs=2):
        actual = calls(bridged)
    np.testing.assert_array_equal(actual[0], expected[0])
    np.testing.assert_array_equal(actual[1], expected[1])
    generator = tf.random.Generator.from_state(state, "philox")
    assert not tfbridge.explain(lambda: generator.normal([3])).fallbacks


def test_a_call_that_starts_during_another_gets_other_numbers(monkeypatch):
    generator = tf.random.Generator.from_seed(1)
    function = tfbridge.function(lambda: generator.uniform([4]), strict=True, **ON_CPU)
    run_cluster, inner = Executable.run, []

    def after_another_call(*args):
        monkeypatch.undo()
        inner.append(function())
        return run_cluster(*args)

    monkeypatch.setattr(Executable, "run", after_another_call)
    with counted(cluster_runs=2):
        assert len(np.unique([function(), *inner])) == 8


def test_a_draw_of_unknown_size_parts_no_cluster():
    def calls(wrap):
        generator = tf.random.Generator.from_seed(1)

        def draws(x):
            return generator.uniform(tf.shape(tf.exp(x))) * generator.uniform([5])

        function = wrap(draws, input_signature=[tf.TensorSpec([None, 5])])
        return np.array([function(tf.ones([3, 5])) for _ in range(2)])

    with counted(cluster_runs=2):
        actual = calls(functools.partial(tfbridge.function, **ON_CPU))
    np.testing.assert_array_equal(actual, calls(tf.function))


def test_a_skip_that_nothing_waits_for_still_writes():
    with tf.Graph().as_default() as graph:
        state = tf.compat.v1.Variable(np.int64([1, 2, 3]), use_resource=True)
        old = tf.raw_ops.RngReadAndSkip(resource=state.handle, alg=1, delta=2) * 2
        first = [state.initializer.name, old.name]
    result = rewritten(graph, old)
    assert not result.fallbacks
    np.testing.assert_array_equal(run(result.graph_def, [old], {}, first)[0], [2 * 513, 4, 6])
