"""A call that fails leaves the variables as they were."""

import signal
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import counted
from test.support.kernels import held_bytes
from test.support.numbers import assert_close, draw, f32
from tfbridge.bridge.state import state
from tfbridge.errors import UnsupportedError
from tfbridge.runtime.executable import Executable

X, W = draw([f32[8, 16], f32[16, 16]])


def _training():
    weight, steps = tf.Variable(W), tf.Variable(np.int64(0))

    @tf.function
    def step(x):
        steps.assign_add(1)
        weight.assign_sub(0.01 * tf.transpose(x) @ x)
        y = x @ weight
        tf.debugging.Assert(tf.reduce_max(tf.abs(x)) < 100, ["too large"])
        return y

    return weight, steps, step


def _assert_steps(weight, steps, count):
    assert int(steps) == count
    assert_close(weight.numpy(), W - np.float32(0.01 * count) * X.T @ X)


def test_a_failed_check():
    weight, steps, step = _training()
    with counted(cluster_runs=1):
        step(X)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        step(X * 1000)
    _assert_steps(weight, steps, 1)
    step(X)
    _assert_steps(weight, steps, 2)


def test_a_cluster_that_the_backend_refuses_runs_in_tensorflow_once():
    weight, steps, step = _training()
    with (
        mock.patch.object(Executable, "run", side_effect=UnsupportedError("no")),
        counted(runtime_fallbacks=1),
    ):
        y = step(X)
    _assert_steps(weight, steps, 1)
    assert_close(y.numpy(), X @ weight.numpy())


@pytest.mark.usefixtures("default_handler")
def test_ctrl_c_after_a_write_does_not_write_again():
    variable, run = tf.Variable(0.0), Executable.run

    def interrupted(*args, **kwargs):
        results = run(*args, **kwargs)
        signal.raise_signal(signal.SIGINT)
        return results

    with mock.patch.object(Executable, "run", interrupted), pytest.raises(KeyboardInterrupt):
        variable.assign_add(1.0)
        for _ in range(1000):
            pass
    assert float(variable) == 1


def test_a_full_gpu():
    weight, steps, step = _training()
    step(X)
    kept, backend = weight.read_value(), state.options.backend
    tfbridge.enable(resident=True, backend=backend, memory_limit=held_bytes(backend) + 100_000)
    large = np.zeros([4096, 16], np.float32)
    for call in (lambda: step(large), lambda: tf.Variable(large)):
        with pytest.raises(tf.errors.ResourceExhaustedError, match="memory_limit"), counted():
            call()
        _assert_steps(weight, steps, 1)
    step(X)
    _assert_steps(weight, steps, 2)
    assert_close(kept.numpy(), W - np.float32(0.01) * X.T @ X)


def test_memory_goes_back_when_variables_and_results_do():
    backend, large = state.options.backend, np.ones([256, 256], np.float32)
    variable = tf.Variable(large)
    read = tf.function(lambda: tf.reduce_sum(variable + variable[:1]))
    read()
    before = held_bytes(backend)
    for _ in range(3):
        variable.assign(large)
        tf.Variable(large)
        read()
    variable.assign(large)
    tf.test.experimental.sync_devices()
    assert held_bytes(backend) - before < large.nbytes / 2
