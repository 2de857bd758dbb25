"""enable(): which graphs reach the bridge, and which are left alone."""

import ctypes
import threading

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, counted, warnings_in
from test.support.numbers import assert_close, draw, f32
from tfbridge.errors import BackendError

A, B = draw([f32[3, 4], f32[4, 5]])


def product():
    return tf.function(lambda a, b: tf.transpose(a @ b), autograph=False)


def test_one_function_follows_off_on_off_on():
    fn = product()
    for on in (False, True, False, True):
        tfbridge.enable(**ON_CPU) if on else tfbridge.disable()
        assert tfbridge.is_enabled() == on
        with counted(cluster_runs=int(on)) as added:
            assert_close(fn(A, B), (A @ B).T)
    assert added.cluster_compiles == 0


def test_enabling_twice_replaces_the_options():
    fn = tf.function(lambda a: a + a * a)
    tfbridge.enable(backend="cpu")
    with counted(cluster_runs=0):
        fn(A)
    for _ in range(2):
        tfbridge.enable(**ON_CPU)
        with counted(cluster_runs=1):
            assert_close(fn(A), A + A * A)


def test_bad_options_are_refused_and_change_nothing(monkeypatch):
    def no_gpu(options):
        raise BackendError("no driver")

    with pytest.raises(TypeError, match="Did you mean 'backend'"):
        tfbridge.enable(backnd="CPU")
    with pytest.raises(TypeError, match="Did you mean 'resident'"):
        tfbridge.enable(residnt=True)
    with pytest.raises(ValueError, match="offload"):
        tfbridge.enable(offload="some")
    monkeypatch.setattr("tfbridge.bridge.api.plugin.open_backend", no_gpu)
    for way_in in (tfbridge.enable, tfbridge.function, tfbridge.Session):
        with pytest.raises(BackendError, match="no driver"):
            way_in(backend="GPU")
    assert not tfbridge.is_enabled()


def test_strict_reaches_the_caller_before_anything_runs():
    calls = tf.Variable(0)

    @tf.function
    def with_results(a, b):
        calls.assign_add(1)
        return tf.raw_ops.BesselJ0(x=a @ b)

    @tf.function
    def without_results(a):
        calls.assign(tf.strings.length(tf.as_string(a[0, 0])))

    tfbridge.enable(**ON_CPU, strict=True)
    for _ in range(2):
        with pytest.raises(tf.errors.UnimplementedError, match="BesselJ0 'BesselJ0'"):
            with_results(A, B)
    with pytest.raises(tf.errors.UnimplementedError, match="AsString"):
        without_results(A)
    assert calls.numpy() == 0
    with counted(cluster_runs=1):
        product()(A, B)


def test_disabled_ops(monkeypatch):
    fn = tf.function(lambda a, b: a @ b)
    tfbridge.enable(**ON_CPU)
    monkeypatch.setenv("TFBRIDGE_DISABLED_OPS", "MatMul, Conv2D")
    assert tfbridge.get_disabled_ops() == "Conv2D,MatMul"
    with counted(cluster_runs=0):
        fn(A, B)
    for ops, runs in (("", 1), (["MatMul"], 0), ("Relu,Tanh", 1)):
        tfbridge.set_disabled_ops(ops)
        with counted(cluster_runs=runs):
            assert_close(fn(A, B), A @ B)
    with pytest.raises(TypeError, match="strings"):
        tfbridge.set_disabled_ops([tf.matmul])


def test_the_environment_disables_every_way_in(monkeypatch):
    monkeypatch.setenv("TFBRIDGE_DISABLE", "1")
    tfbridge.enable(backend="GPU")
    assert not tfbridge.is_enabled()
    with counted(cluster_runs=0):
        assert_close(product()(A, B), (A @ B).T)
        assert_close(tfbridge.function(tf.matmul)(A, B), A @ B)


def test_placement_is_logged_once_per_graph(capfd, monkeypatch):
    def log_of_a_new_graph():
        tf.function(lambda a, b: tf.raw_ops.BesselJ0(x=a @ b))(A, B)
        return capfd.readouterr().err

    tfbridge.enable(**ON_CPU)
    assert tfbridge.is_grappler_enabled() and not tfbridge.is_logging_placement()
    monkeypatch.setenv("TFBRIDGE_LOG_PLACEMENT", "1")
    assert log_of_a_new_graph().count("TensorFlow runs BesselJ0") == 1
    tfbridge.stop_logging_placement()
    assert "BesselJ0" not in log_of_a_new_graph()
    tfbridge.start_logging_placement()
    assert tfbridge.is_logging_placement()


def test_set_backend_applies_to_a_function_that_has_run(monkeypatch):
    from tfbridge.backends.cpu import CpuBackend

    opened = []
    monkeypatch.setattr("tfbridge.runtime.selection._chosen", None)
    monkeypatch.setattr(
        "tfbridge.runtime.selection._open", lambda name, _: opened.append(name) or backends[name]
    )
    backends = {name: type(name, (CpuBackend,), {"name": name})() for name in tfbridge.list_backends()}
    fn = tf.function(lambda a, b: tf.matmul(a, b, name="follows_the_backend"))
    tfbridge.enable(offload="all")
    for name in ("cpu", "interpreter"):
        tfbridge.set_backend(name)
        opened.clear()
        with counted(cluster_runs=1, cluster_compiles=1):
            fn(A, B)
        assert opened == [tfbridge.get_backend()] == [name.upper()]


def test_a_gpu_of_tensorflows_own_is_mentioned_once(caplog, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [f"/physical_device:{kind}:0"])
    tfbridge.enable(**ON_CPU)
    tfbridge.function(tf.matmul)
    assert len(warnings_in(caplog, 'tf.config.set_visible_devices([], "GPU")')) == 1


def test_dataset_functions_are_left_alone():
    tfbridge.enable(**ON_CPU, strict=True)
    with counted(cluster_runs=0):
        rows = list(tf.data.Dataset.from_tensors(A).repeat(2).map(lambda a: tf.transpose(a @ B)))
    assert_close(rows[1], (A @ B).T)


def test_saved_and_frozen_models_are_free_of_the_bridge(tmp_path):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = tf.Module()
    model.weight = tf.Variable(B)
    model.call = tf.function(lambda a: {"y": tf.transpose(a @ model.weight)}, [tf.TensorSpec([None, 4])])
    tfbridge.enable(**ON_CPU)
    with counted(cluster_runs=1):
        model.call(A)
    frozen = convert_variables_to_constants_v2(model.call.get_concrete_function())
    tf.saved_model.save(model, tmp_path, signatures=model.call)
    for content in (
        frozen.graph.as_graph_def().SerializeToString(),
        (tmp_path / "saved_model.pb").read_bytes(),
    ):
        assert b"MatMul" in content and b"Tfbridge" not in content

    loaded = tf.saved_model.load(tmp_path)
    with counted(cluster_runs=2):
        assert_close(loaded.signatures["serving_default"](a=tf.constant(A))["y"], (A @ B).T)
        assert_close(frozen(tf.constant(A))[0], (A @ B).T)


def test_a_graph_waits_for_a_thread_that_keeps_the_gil_while_it_computes():
    tfbridge.enable(**ON_CPU)
    fn, done = product().get_concrete_function(A, B), threading.Event()

    def hog():
        while not done.is_set():
            sum(range(300_000))
            ctypes.PyDLL(None).usleep(2000)

    thread = threading.Thread(target=hog)
    thread.start()
    try:
        with counted(cluster_runs=1):
            fn(A, B)
    finally:
        done.set()
        thread.join()


def test_keras_predicts_and_fits_as_without_the_bridge():
    keras = pytest.importorskip("keras")
    x, y = draw([f32[16, 6], f32[16, 2]])

    def train():
        model = keras.Sequential([keras.Input([6]), keras.layers.Dense(8, "relu"), keras.layers.Dense(2)])
        model.set_weights(draw([f32[tuple(weight.shape)] for weight in model.weights]))
        model.compile(keras.optimizers.SGD(0.01), "mse", jit_compile=False)
        with counted() as fitting:
            losses = model.fit(x, y, batch_size=8, epochs=2, shuffle=False, verbose=0).history["loss"]
        with counted() as predicting:
            prediction = model.predict(x, verbose=0)
        return [np.float32(losses), prediction, *model.get_weights()], fitting, predicting

    expected, _, _ = train()
    tfbridge.enable(**ON_CPU)
    actual, fitting, predicting = train()
    assert fitting.cluster_runs >= 4 and predicting.cluster_runs == 1
    for pair in zip(actual, expected):
        assert_close(*pair)
