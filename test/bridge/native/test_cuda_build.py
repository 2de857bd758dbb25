"""Beside a CUDA build of TensorFlow: who has the GPU, and who has the functions meant for XLA."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import tfbridge
from test.support.bridge import ON_CPU, counted, warnings_in
from test.support.graphs import foreign_for_xla
from test.support.numbers import assert_close, f32

keras, v1 = tf.keras, tf.compat.v1
GPU = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
X = f32[4, 4].draw(0)


@pytest.fixture
def listed_gpu(monkeypatch):
    devices = [*tf.config.list_physical_devices(), GPU]
    monkeypatch.setattr(
        tf.config, "list_physical_devices", lambda kind=None: [d for d in devices if kind in (None, d[1])]
    )


@pytest.fixture
def unstarted(monkeypatch):
    """TensorFlow's own record of the devices, in a process that has a GPU and has run no op."""
    fresh = context.Context()
    fresh._physical_devices = [*tf.config.list_physical_devices("CPU"), GPU]
    fresh._visible_device_list = list(fresh._physical_devices)
    monkeypatch.setattr(tf.config, "get_visible_devices", fresh.get_visible_devices)
    monkeypatch.setattr(tf.config, "set_visible_devices", fresh.set_visible_devices)
    yield fresh
    fresh._context_handle = None
    tfbridge.disable()


@pytest.mark.parametrize("switch_on", ["enable", "update_config"])
def test_the_gpu_is_handed_over_and_back(unstarted, caplog, switch_on):
    tfbridge.enable() if switch_on == "enable" else tfbridge.update_config(v1.ConfigProto())
    tfbridge.enable()
    assert unstarted.get_visible_devices("GPU") == []
    tfbridge.disable()
    assert unstarted.get_visible_devices("GPU") == [GPU] and not warnings_in(caplog, "its GPU")
    assert not warnings_in(caplog, "set_visible_devices")


def test_a_gpu_that_the_program_hid_stays_hidden(unstarted):
    unstarted.set_visible_devices([], "GPU")
    tfbridge.enable()
    tfbridge.disable()
    assert unstarted.get_visible_devices("GPU") == []


def test_a_disabled_bridge_takes_no_gpu(unstarted, monkeypatch):
    monkeypatch.setenv("TFBRIDGE_DISABLE", "1")
    tfbridge.enable()
    assert unstarted.get_visible_devices("GPU") == [GPU]


def test_a_hand_over_that_comes_too_late_says_what_to_do(unstarted, caplog):
    unstarted._context_handle = object()
    tfbridge.enable()
    assert tfbridge.is_enabled() and len(warnings_in(caplog, "before TensorFlow makes its first")) == 1


def test_a_hand_back_that_comes_too_late_says_so(unstarted, caplog):
    tfbridge.enable()
    unstarted._context_handle = object()
    tfbridge.disable()
    assert not tfbridge.is_enabled() and len(warnings_in(caplog, "cannot take it back")) == 1


def test_a_session_with_its_own_config_keeps_the_gpu_hidden():
    config = v1.ConfigProto(device_count={"GPU": 1})

    def gpus(make):
        with make(graph=tf.Graph(), config=config) as session:
            return session._config.device_count["GPU"]

    assert (gpus(tfbridge.Session), gpus(v1.Session)) == (0, 1)
    tfbridge.enable(**ON_CPU)
    assert gpus(v1.Session) == 0
    tfbridge.disable()
    assert gpus(v1.Session) == 1
    assert dict(tfbridge.update_config(config).device_count) == {"GPU": 0}


def partly_translated(**compiled):
    model = keras.Sequential([keras.Input([4]), keras.layers.Lambda(foreign_for_xla), keras.layers.Dense(2)])
    if compiled:
        model.compile("sgd", **compiled)
    return model


@pytest.mark.parametrize("compiled", [{}, {"loss": "mse"}], ids=["built", "compiled"])
def test_auto_follows_the_switch_in_a_model_that_has_run(listed_gpu, compiled):
    model = partly_translated(**compiled)
    expected = model.predict_on_batch(X)
    for on in (True, False, True):
        tfbridge.enable(**ON_CPU) if on else tfbridge.disable()
        assert model.jit_compile is not on
        with counted(cluster_runs=int(on)):
            assert_close(model.predict_on_batch(X), expected)


def test_auto_trains_on_the_bridge_and_is_saved_as_keras_chose(listed_gpu, tmp_path):
    tfbridge.enable(**ON_CPU)
    model = keras.Sequential([keras.Input([4]), keras.layers.Dropout(0.5), keras.layers.Dense(4)])
    model.compile("sgd", "mse")
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert model.get_compile_config()["jit_compile"] and not loaded.jit_compile
    with counted() as added:
        loaded.train_on_batch(X, X)
    assert added.cluster_runs > 0


def test_a_keras_model_that_asked_for_xla_is_taken_whole_or_not_at_all(listed_gpu, caplog):
    partly = partly_translated(jit_compile=True)
    whole = keras.Sequential([keras.Input([4]), keras.layers.Dense(4)])
    whole.compile("sgd", "mse", jit_compile=True)
    tfbridge.enable(**ON_CPU)
    with counted(cluster_runs=0):
        partly.predict_on_batch(X)
    assert partly.jit_compile and len(warnings_in(caplog, "no translator for BiasAddV1")) == 1
    assert tfbridge.explain(partly, X).offloaded == 0
    with counted() as added:
        before, after = whole.train_on_batch(X, X), whole.train_on_batch(X, X)
    assert added.cluster_runs >= 2 and after < before


def test_a_function_for_xla_follows_the_switch():
    weight = tf.Variable(X)
    function = tf.function(lambda x: tf.tanh(x @ weight), jit_compile=True)
    unary = tf.function(tf.tanh, jit_compile=True).get_concrete_function(X)
    for on in (False, True, False):
        tfbridge.enable(**ON_CPU) if on else tfbridge.disable()
        with counted(cluster_runs=2 * on):
            assert_close(function(X), np.tanh(X @ X))
            assert_close(unary(tf.constant(X)), np.tanh(X))


def test_a_function_for_xla_keeps_its_gradient_and_its_writes():
    weight = tf.Variable(X)
    product = tf.function(lambda x: x @ weight, jit_compile=True)

    @tf.function(jit_compile=True)
    def square():
        weight.assign(weight @ weight)

    tfbridge.enable(**ON_CPU)
    with counted(cluster_runs=3):
        with tf.GradientTape() as tape:
            y = product(X)
        assert_close(tape.gradient(y, weight), X.T @ np.ones_like(X))
        square()
    assert_close(weight.numpy(), X @ X)


def only_under_xla(x):
    from tensorflow.compiler.tf2xla.python import xla

    return xla.sort((x @ tf.transpose(x))[:1, :1])


def test_a_function_that_is_left_goes_to_xla_with_one_warning(caplog):
    function = tf.function(only_under_xla, jit_compile=True)
    tfbridge.enable(**ON_CPU)
    with counted(cluster_runs=0):
        for x in (X, X, X[:2]):
            assert_close(function(x), (X @ X.T)[:1, :1])
    (warning,) = warnings_in(caplog, "jit_compile=True")
    assert "'only_under_xla' to XLA" in warning and "no translator for XlaSort" in warning


def test_a_loop_for_xla_is_taken_whether_or_not_its_trip_count_is_known():
    def power(x, goes_on):
        return tf.while_loop(goes_on, lambda i, y: (i + 1, y * 2), [0, x])[1]

    function = tf.function(power, jit_compile=True, autograph=False)
    tfbridge.enable(**ON_CPU)
    with counted(cluster_runs=2):
        assert function(tf.constant(1.0), lambda i, y: i < 3) == 8
        assert function(tf.constant(1.0), lambda i, y: y < 5) == 8


def test_a_call_that_the_bridge_fails_goes_to_xla_too(monkeypatch):
    def fail(*_):
        raise RuntimeError("broken")

    # XLA clamps the index, where TensorFlow's own kernel would refuse it.
    function = tf.function(lambda x, i: tf.gather(x @ x, i, name="clamped"), jit_compile=True)
    expected = function(X, tf.constant([9]))
    monkeypatch.setattr("tfbridge.runtime.preparation.translate_sized", fail)
    tfbridge.enable(**ON_CPU)
    with counted(cluster_runs=0, runtime_fallbacks=1):
        assert_close(function(X, tf.constant([9])), expected.numpy())
