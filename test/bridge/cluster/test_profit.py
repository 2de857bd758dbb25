"""offload="profitable": what is handed back as the graph is rewritten, what at run time, and what is kept."""

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import counted
from test.support.graphs import foreign
from test.support.numbers import assert_close, draw, f32
from tfbridge.bridge.api import plugin
from tfbridge.bridge.execute import kernel
from tfbridge.runtime import profit

SMALL, WIDE = draw([f32[4, 4], f32[256, 256]])
WIDE = WIDE / 16


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(profit, "host_cores", lambda: 2)


@pytest.fixture
def placements(monkeypatch):
    seen = []
    monkeypatch.setattr(plugin, "placement_listeners", [seen.append])
    tfbridge.enable(backend="CPU")
    return seen


def cluster_count(placements):
    return sum(len(each.clusters) for each in placements)


def reasons(placements):
    return " ".join(fallback.reason for each in placements for fallback in each.fallbacks)


def deep(x, weight):
    for _ in range(4):
        x = tf.tanh(x @ weight)
    return x


def test_a_small_model_with_known_shapes_gets_no_encapsulate_op(placements):
    weight = tf.Variable(SMALL)
    with counted(cluster_runs=0):
        assert_close(tf.function(deep)(SMALL, weight), deep(SMALL, weight))
    assert cluster_count(placements) == 0 and "cannot pay for its copies" in reasons(placements)


def test_a_large_cluster_is_kept_and_a_small_one_behind_a_foreign_op_is_not(placements):
    def model(x):
        return tf.sin(foreign(tf.reduce_max(deep(x, WIDE), 0))) * 2

    with counted(cluster_runs=1):
        assert_close(tf.function(model)(WIDE), model(WIDE), tolerance=1e-4)
    assert cluster_count(placements) == 1 and "cannot pay" in reasons(placements)


def test_a_model_that_pays_at_no_batch_size_gets_no_encapsulate_op(placements):
    with counted(cluster_runs=0):
        assert_close(tf.function(lambda x: x + 1, [tf.TensorSpec([None, 256])])(WIDE), WIDE + 1)
    assert cluster_count(placements) == 0 and "even if each unknown size is 4096" in reasons(placements)


def test_unknown_sizes_are_weighed_for_each_call_and_a_small_call_enters_python_once(monkeypatch):
    entries, run = [], kernel.EncapsulateKernel.run
    monkeypatch.setattr(kernel.EncapsulateKernel, "run", lambda *args: entries.append(None) or run(*args))
    weight = tf.Variable(WIDE)
    fn = tf.function(lambda x: deep(x, weight), [tf.TensorSpec([None, 256])])
    tfbridge.enable(backend="CPU")
    for _ in range(3):
        weight.assign(weight * 0.5)
        for rows, runs in ((1, 0), (256, 1), (2, 0)):
            with counted(cluster_runs=runs):
                assert_close(fn(WIDE[:rows]), deep(WIDE[:rows], weight))
    assert len(entries) == 3 + 2


def test_a_call_that_is_handed_back_raises_tensorflows_own_errors(placements):
    fn = tf.function(lambda ids: tf.gather(WIDE, ids) @ WIDE, [tf.TensorSpec([None], "int32")])
    with counted(cluster_runs=0):
        for _ in range(2):
            assert_close(fn([3]), WIDE[[3]] @ WIDE)
            with pytest.raises(tf.errors.InvalidArgumentError, match="256"):
                fn([256])
    assert cluster_count(placements) == 1


def test_a_size_that_is_fed_is_weighed_by_its_value(placements):
    fn = tf.function(lambda rows: deep(tf.tile(WIDE[:1], [rows, 1]) * tf.cast(rows, "float32"), WIDE))
    for rows, runs in ((1, 0), (512, 1), (1, 0)):
        with counted(cluster_runs=runs):
            assert fn(tf.constant(rows)).shape == (rows, 256)


def test_a_graph_gets_few_clusters_that_each_call_must_weigh(placements):
    def model(x):
        for _ in range(6):
            x = foreign(x @ WIDE)
        return x

    with counted(cluster_runs=0):
        assert_close(tf.function(model, [tf.TensorSpec([None, 256])])(WIDE[:1]), model(WIDE[:1]))
    assert cluster_count(placements) == 1 and "weighing it on each call" in reasons(placements)


def test_a_loop_that_tensorflow_runs_gets_none(placements):
    def model(x):
        return tf.while_loop(lambda y: tf.reduce_max(y) > 1.0, lambda y: [foreign(y @ WIDE * 0.5)], [x])[0]

    assert_close(tf.function(model, [tf.TensorSpec([None, 256])])(WIDE[:1] * 99), model(WIDE[:1] * 99))
    assert placements and cluster_count(placements) == 0


def test_weights_that_each_call_changes_count_as_copies(placements):
    weight = tf.Variable(np.eye(2048, dtype="float32"))
    x = tf.ones([1, 2048])

    def step(x):
        y = x @ weight
        weight.scatter_nd_add([[0, 0]], [1.0])
        return y

    with counted(cluster_runs=1):
        tf.function(lambda x: x @ weight)(x)
    with counted(cluster_runs=0):
        tf.function(step)(x)
    assert weight[0, 0] == 2


def test_a_table_that_each_call_changes_stays_and_the_rest_is_bridged(placements):
    table = tf.Variable(WIDE)

    def step(ids):
        y = deep(tf.gather(table, ids), WIDE)
        table.scatter_add(tf.IndexedSlices(y[:1], ids[:1]))
        return y

    with counted(cluster_runs=1):
        assert_close(tf.function(step)(tf.range(256)), deep(WIDE, WIDE))
    assert [each.op for each in placements[0].fallbacks] == ["ResourceGather"]


def test_strict_offloads_everything_unless_asked_to_hand_back():
    for options, runs in (({}, 1), ({"offload": "profitable"}, 0)):
        tfbridge.enable(backend="CPU", strict=True, **options)
        with counted(cluster_runs=runs):
            assert_close(tf.function(lambda x: x @ x)(SMALL), SMALL @ SMALL)


def test_the_report_says_what_is_handed_back_and_when():
    report = tfbridge.explain(lambda x: x @ x, SMALL, offload="profitable")
    assert not report.clusters and "cannot pay" in report.fallbacks[0].reason
    fn = tf.function(lambda x: deep(x, WIDE), input_signature=[tf.TensorSpec([None, 256])])
    assert "cannot pay" in str(tfbridge.explain(fn, WIDE[:1], offload="profitable"))
    assert tfbridge.explain(fn, WIDE, offload="profitable").kernels


def test_attention_and_a_transformer_layer_are_kept_on_the_largest_host(monkeypatch):
    monkeypatch.setattr(profit, "host_cores", lambda: profit.MOST_CORES)
    layers = tf.keras.layers
    x = layers.Input([128, 768])
    y = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 64)(x, x))
    layer = tf.keras.Model(x, y + layers.Dense(768)(layers.Dense(3072, "gelu")(y)))
    block = tf.keras.Model(x, layers.MultiHeadAttention(12, 64)(x, x))
    for model in (layer, block):
        report = tfbridge.explain(model, offload="profitable")
        assert report.kernels and not report.fallbacks


@pytest.mark.parametrize("size, turns, runs", [(64, 3, 0), (64, 300, 1), (64, "fed", 0), (256, "fed", 1)])
def test_a_loop_is_weighed_by_its_turns(placements, size, turns, runs):
    def power(x, fed):
        limit = fed if turns == "fed" else turns
        return tf.while_loop(lambda i, _: i < limit, lambda i, y: (i + 1, tf.tanh(y @ x)), (0, x))[1]

    with counted(cluster_runs=runs, runtime_fallbacks=0):
        tf.function(power, autograph=False)(WIDE[:size, :size], tf.constant(5))
