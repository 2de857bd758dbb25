"""The device over the real GPU backend, on two GPUs and one that is too old. A fatal error is last."""

import numpy as np
import pytest
import tensorflow as tf

from test.support.bridge import counted
from test.support.numbers import assert_close, draw, f32
from test.support.resident import place_of
from test.support.stand_in import control

X, W = draw([f32[8, 16], f32[8, 16]])


def _training():
    weight = tf.Variable(W)
    return weight, tf.function(lambda x: tf.reduce_sum(weight.assign(tf.tanh(weight + x))))


def test_steps_stay_on_the_first_gpu():
    assert len(tf.config.list_logical_devices("BRIDGE")) == 2
    (weight, step), expected = _training(), W
    for _ in range(6):
        with counted(cluster_runs=1, bytes_to_device=X.nbytes, bytes_to_host=4):
            total = step(X).numpy()
        expected = np.tanh(expected + X)
        assert_close(total, expected.sum())
    assert_close(weight.numpy(), expected)
    assert control.opened_gpus() == {0}


def test_the_second_device_is_the_next_gpu_that_works():
    with tf.device("BRIDGE:0"):
        x = tf.identity(X)
    with tf.device("BRIDGE:1"):
        weight, step = _training()
        with counted(cluster_runs=1):
            total = step(x)
    assert place_of(total) == "BRIDGE:1" and control.opened_gpus() == {0, 2}
    assert_close(weight.numpy(), np.tanh(W + X))


def test_a_full_gpu():
    weight = tf.Variable(W)
    step = tf.function(lambda: tf.tile(weight.assign_add(X), [999, 1]))
    with control.failing("cuMemAllocFromPoolAsync", "OUT_OF_MEMORY"), counted():
        for call in step, lambda: tf.Variable(np.ones(12345, np.float32)):
            with pytest.raises(tf.errors.ResourceExhaustedError, match="out of memory"):
                call()
    assert_close(weight.numpy(), W)
    assert_close(step().numpy()[:8], W + X)


def test_after_a_fatal_error_every_use_raises():
    weight, step = _training()
    result = step(X)
    with control.failing("cuStreamSynchronize", "ILLEGAL_ADDRESS", 1), pytest.raises(tf.errors.OpError):
        weight.numpy()
    for use in (
        weight.numpy,
        result.numpy,
        lambda: step(X),
        lambda: weight.assign_add(X),
        lambda: weight.assign(X),
    ):
        with pytest.raises(Exception, match="CUDA failed fatally"), counted():
            use()
