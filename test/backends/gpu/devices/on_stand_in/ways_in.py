"""TensorFlow and the GPU backend in one process, on an L4 and an A100. The tests of GPU 1 come first."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.command import result
from test.support.numbers import assert_close, f32
from test.support.stand_in import control
from tfbridge.backends.gpu.devices.cuda.device import CudaDevice
from tfbridge.backends.gpu.tuning import planner
from tfbridge.errors import BackendError

X, W = f32[8, 64].draw(0), f32[64, 64].draw(1) / 8


def layers(x, w):
    return tf.nn.softmax(tf.tanh(tf.tanh(x @ w) @ w) @ w)


def launches():
    return control.calls("cuLaunchKernelEx") + control.calls("cuGraphLaunch")


@contextlib.contextmanager
def on_the_gpu():
    before, launched = tfbridge.stats(), launches()
    yield
    assert tfbridge.stats().runtime_fallbacks == before.runtime_fallbacks
    assert tfbridge.stats().cluster_runs > before.cluster_runs and launches() > launched


@pytest.fixture(autouse=True)
def disabled_afterwards():
    yield
    tfbridge.disable()


def test_function_on_gpu_1():
    with on_the_gpu():
        assert_close(tfbridge.function(lambda x: tf.tanh(x) + 1, device=1)(X).numpy(), np.tanh(X) + 1)
    assert tfbridge.get_backend() == "GPU" and control.probed_gpus() == {1}


def test_enable_on_gpu_1():
    tfbridge.enable(device=1, offload="all")
    with on_the_gpu():
        assert_close(tf.function(lambda x: tf.tanh(x) + 1)(X).numpy(), np.tanh(X) + 1)
    assert tfbridge.get_backend() == "GPU" and control.probed_gpus() == {1}


def test_doctor_on_gpu_1():
    checks = {check["name"]: check for check in result("doctor", "--device", "1", code=1)["checks"]}
    assert "A100, compute capability 8.0" in checks["GPU"]["detail"]
    assert "cuBLASLt cannot start" in checks["cuBLASLt"]["detail"]
    assert checks["Kernels"]["status"] == "ok" and control.probed_gpus() == {1}


def test_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(BackendError, match="no GPU 2"):
        tfbridge.enable(device=2)
    assert control.opened_gpus() == {1}


def test_enable_follows_a_variable():
    w = tf.Variable(W)
    fn = tf.function(lambda x: layers(x, w))
    tfbridge.enable(offload="all")
    for _ in range(3):
        with on_the_gpu():
            assert_close(fn(X).numpy(), layers(X, w).numpy())
        w.assign(-w[::-1])
    assert control.opened_gpus() == {0, 1}


def test_a_session():
    expected = layers(X, W).numpy()
    tfbridge.enable(offload="all")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session, on_the_gpu():
        x, w = tf.compat.v1.placeholder(tf.float32, X.shape), tf.Variable(W)
        session.run(w.initializer)
        assert_close(session.run(layers(x, w), {x: X}), expected)


def test_keras_predict():
    dense = tf.keras.layers.Dense
    model = tf.keras.Sequential([tf.keras.Input([64]), dense(64, "relu"), dense(16, "softmax")])
    tfbridge.enable(offload="all")
    with on_the_gpu():
        assert_close(model.predict(X, batch_size=4, verbose=0), model(X).numpy())


def test_threads_that_keep_their_own_contexts():
    w = tf.Variable(W)
    functions = [tfbridge.function(lambda x: layers(x, w), device=gpu) for gpu in (0, 1)]

    def work(seed):
        x = tf.constant(f32[8, 64].draw(seed))
        with control.context_of(seed // 2 % 2) as context:
            assert_close(functions[seed % 2](x).numpy(), layers(x, w).numpy())
            assert control.current_context() == context

    replays = control.calls("cuGraphLaunch")
    with on_the_gpu(), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))
    assert control.calls("cuGraphLaunch") > replays


def test_a_broken_capture_does_not_cost_the_cluster():
    fn, captures = tfbridge.function(lambda x: layers(x, -W)), control.calls("cuStreamBeginCapture")
    with on_the_gpu(), control.breaking_captures():
        for _ in range(3):
            assert_close(fn(X).numpy(), layers(X, -W).numpy())
    assert control.calls("cuStreamBeginCapture") > captures


def test_an_exported_bundle(tmp_path):
    w = tf.Variable(W)
    tfbridge.export(lambda x: layers(x, w), tmp_path / "m.safetensors", [tf.TensorSpec([None, 64])])
    with on_the_gpu():
        assert_close(tfbridge.load(tmp_path / "m.safetensors")(tf.constant(X)), layers(X, w).numpy())

    with on_the_gpu(), control.computing(False):
        assert result("warm", tmp_path / "m.safetensors", "--shape", "8,64")["backend"] == "GPU"
        report = result("perf", tmp_path / "m.safetensors", "--shape", "8,64", "--calls", "2")
    assert report["clusters"][0]["kernels"]


def test_masked_attention_fits_a_chip_with_little_shared_memory(monkeypatch):
    monkeypatch.setattr(planner, "worth_timing", lambda *_: False)
    attention, x = tf.keras.layers.MultiHeadAttention(1, 64), tf.constant(f32[1, 256, 64].draw(0))
    mask = tf.constant(np.tri(256, dtype="int32")[None])
    expected = attention(x, x, attention_mask=mask).numpy()
    with on_the_gpu():
        assert_close(
            tfbridge.function(lambda x, mask: attention(x, x, attention_mask=mask))(x, mask).numpy(), expected
        )


def test_attention_runs_at_a_length_that_it_was_not_tuned_for(monkeypatch):
    def favouring_many_blocks(device, launches, budget, limits, time=CudaDevice.time):
        timed.append(launches)
        return time(device, launches, budget, limits) / launches[0].call.blocks

    timed = []
    monkeypatch.setattr(CudaDevice, "time", favouring_many_blocks)
    attend = tfbridge.function(
        lambda q, k, v: tf.nn.softmax(tf.matmul(q, k, transpose_b=True)) @ v,
        [tf.TensorSpec([1, 8, None, 128])] * 3,
        device=1,
        deterministic=True,
    )
    for tokens in 256, 384, 1024:
        timed.clear()
        with on_the_gpu(), control.computing(False):
            attend(*[tf.ones([1, 8, tokens, 128])] * 3)
        assert bool(timed) == (tokens < 1024)
