"""Keras's recurrent layers at any length, and the work that their first call takes."""

import numpy as np
import pytest

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, f32
from test.support.oracle import check, tf
from tfbridge.ir import BatchMatMulTranspose, Builder, Check, While, all_nodes
from tfbridge.runtime import preparation

layers = tf.keras.layers


def network(*recurrent):
    tf.keras.utils.set_random_seed(0)
    return tf.keras.Sequential([layers.Input([None, 3]), *recurrent])


def with_gradients(model):
    def step(x):
        with tf.GradientTape() as tape:
            y = model(x)
            loss = tf.reduce_mean(tf.sin(y))
        return y, *tape.gradient(loss, model.trainable_variables)

    return step


def sequences(batch, length):
    """The first ends halfway, and the last starts late."""
    x = f32[batch, length, 3].draw(length)
    x[0, length // 2 :] = x[-1, :2] = 0
    return x


@pytest.fixture
def optimized(monkeypatch):
    graphs, optimize = [], preparation.optimize
    monkeypatch.setattr(preparation, "optimize", lambda *given: graphs.append(optimize(*given)) or graphs[-1])
    return graphs


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "SimpleRNN"])
def test_a_masked_bidirectional_layer_and_its_gradients(kind):
    both_ways = layers.Bidirectional(getattr(layers, kind)(2, return_sequences=True))
    model, x = network(layers.Masking(), both_ways), sequences(2, 9)
    step = with_gradients(model)
    with counted(cluster_runs=1):
        actual = tfbridge.function(step, **ON_CPU)(x)
    expected = tf.function(step, autograph=False)(x)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, np.asarray(theirs))
    check(model, x, reference=lambda x: expected[0])


def test_only_the_recurrence_is_left_in_the_loops_and_length_costs_no_work(optimized, monkeypatch):
    step = with_gradients(network(layers.LSTM(2, return_sequences=True), layers.GRU(2)))
    emitted, emit, counts = [], Builder.emit, []
    monkeypatch.setattr(Builder, "emit", lambda b, op, *inputs: emitted.append(op) or emit(b, op, *inputs))
    for length in (40, 400):
        emitted.clear()
        with counted(cluster_runs=1, cluster_compiles=1):
            tfbridge.function(step, [tf.TensorSpec([2, length, 3])], **ON_CPU)(sequences(2, length))
        counts.append(len(emitted))
    assert counts[1] <= 1.1 * counts[0]
    loops = [node.op for node in optimized[-1].nodes if isinstance(node.op, While)]
    assert [loop.turns for loop in loops] == [400] * 4
    for loop in loops:
        assert sum(isinstance(node.op, BatchMatMulTranspose) for node in loop.body.nodes) == 1
    assert not any(isinstance(node.op, Check) for node in all_nodes(optimized[-1]))


def test_new_lengths_and_batch_sizes_share_a_program():
    step = with_gradients(network(layers.Masking(), layers.LSTM(2, return_sequences=True)))
    signature = [tf.TensorSpec([None, None, 3])]
    bridged, stock = tfbridge.function(step, signature, **ON_CPU), tf.function(step, signature)
    for shape in [(8, 40), (7, 48)]:
        bridged(sequences(*shape))
    for shape in [(7, 47), (8, 45), (7, 43)]:
        x = sequences(*shape)
        with counted(cluster_runs=1, cluster_compiles=0):
            actual = bridged(x)
        for ours, theirs in zip(actual, stock(x), strict=True):
            assert_close(ours, np.asarray(theirs))
