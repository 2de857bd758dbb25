"""Each step hangs or crashes a plugin that takes the GIL carelessly. All run with one inter-op thread."""

import atexit
import faulthandler
import gc
import os
import signal
import tempfile
import threading
import time
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, draw, f32
from tfbridge.errors import BackendError
from tfbridge.runtime.executable import Executable

X, W = draw([f32[128, 128]] * 2)


def new_function():
    weight = tf.Variable(W)
    return tf.function(lambda x: x @ weight, [tf.TensorSpec(X.shape)], autograph=False)


def falling_back_with_a_full_pool():
    fn = new_function()
    with mock.patch.object(Executable, "run", side_effect=BackendError), counted(runtime_fallbacks=1):
        assert_close(fn(X), X @ W)


def switch_off_and_on():
    tfbridge.disable()
    tfbridge.enable(**ON_CPU)


def async_eager():
    with context.execution_mode(context.ASYNC), counted(cluster_runs=6):
        for wait in (context.context().clear_kernel_cache, lambda: tf.random.set_seed(0), switch_off_and_on):
            fn = new_function()
            fn(X)
            result = fn(X)
            wait()
            assert_close(result, X @ W)
            del fn, result
            gc.collect()


def async_results():
    fn = tf.function(lambda x: x @ x, [tf.TensorSpec(None)], autograph=False)
    x, reads = tf.constant(X), (len, lambda y: y.shape, lambda y: y.ndim, tf.experimental.dlpack.to_dlpack)
    with context.execution_mode(context.ASYNC), counted(cluster_runs=len(reads)):
        for read in reads:
            assert read(fn(x))


def ctrl_c():
    from tfbridge.bridge.api import plugin

    def interrupting(function):
        def call(*args, **kwargs):
            if presses:
                signal.pthread_kill(threading.main_thread().ident, presses.pop())
            return function(*args, **kwargs)

        return call

    def check(call, owner, name, times=1):
        presses[:] = [signal.SIGINT] * times
        with (
            mock.patch.object(owner, name, interrupting(getattr(owner, name))),
            pytest.raises(KeyboardInterrupt),
        ):
            call()
            time.sleep(60)
        with counted(cluster_runs=1):
            assert_close(call(), X @ W)

    presses = []
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fn = new_function()
    check(lambda: fn(X), plugin, "rewrite_graph")
    check(lambda: fn(X), Executable, "run")
    # This session runs the kernel on the main thread, so the interrupt is raised inside the kernel.
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
    with tf.Graph().as_default(), tfbridge.Session(config=config, backend="CPU") as session:
        x = tf.compat.v1.placeholder(tf.float32)
        y = tf.matmul(x, W)
        for times in (1, 3):
            check(lambda: session.run(y, {x: X}), Executable, "run", times)


def tflite():
    model = tf.Module()
    model.weight = tf.Variable(W)
    model.call = tf.function(lambda x: tf.nn.relu(x @ (model.weight + 1)), [tf.TensorSpec(X.shape)])
    with tempfile.TemporaryDirectory() as directory:
        tf.saved_model.save(model, directory, signatures=model.call)
        converters = [
            tf.lite.TFLiteConverter.from_saved_model(directory),
            tf.lite.TFLiteConverter.from_concrete_functions([model.call.get_concrete_function()], model),
        ]
        for converter in converters:
            content = converter.convert()
            assert len(content) > W.nbytes and b"Tfbridge" not in content
    with counted(cluster_runs=1):
        assert_close(model.call(X), np.maximum(X @ (W + 1), 0))


def exit_with_busy_threads():
    fn, started = new_function(), threading.Barrier(4)

    def work():
        fn(X)
        started.wait()
        while True:
            fn(X)

    for _ in range(3):
        threading.Thread(target=work, daemon=True).start()
    started.wait()


@atexit.register
def last_words():
    """Registered before the bridge is loaded, so it runs after the bridge's own handlers."""
    assert_close(late(X), X @ W)
    os.write(1, b"the last handler ran\n")


faulthandler.dump_traceback_later(240, exit=True)
tf.config.threading.set_inter_op_parallelism_threads(1)
tfbridge.enable(**ON_CPU)
late = new_function()
for step in (
    falling_back_with_a_full_pool,
    async_eager,
    async_results,
    ctrl_c,
    tflite,
    exit_with_busy_threads,
):
    print(step.__name__, flush=True)
    step()
