"""What people do with variables still works, and never sees an old value."""

import os
import subprocess
import sys
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import counted
from test.support.numbers import assert_close, draw, f32
from test.support.resident import place_of, stock

X, Y, W = draw([f32[8, 4], f32[8, 1], f32[4, 4]])
v1 = tf.compat.v1


def _model(**settings):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.1), "mse", **settings)
    return model


def _losses(model, **settings):
    history = model.fit(X, Y, batch_size=4, epochs=2, shuffle=False, verbose=0, **settings).history
    return np.float32(history["loss"])


def test_a_reader_follows_every_kind_of_write(tmp_path):
    variable = tf.Variable(W)
    checkpoint = tf.train.Checkpoint(variable=variable)
    saved = checkpoint.write(str(tmp_path / "saved"))
    # The transposed product is computed from the weight ahead of time.
    read = tf.function(lambda: X @ tf.transpose(variable * 2))
    train = tf.function(lambda: (variable.assign(tf.tanh(variable)), None)[1])
    row = tf.IndexedSlices(np.ones([1, 4], np.float32), [2])
    writes = [
        (train, np.tanh),
        (train, np.tanh),
        (lambda: variable.assign_add(W), lambda w: w + W),
        (lambda: variable.scatter_add(row), lambda w: w + np.float32([[0], [0], [1], [0]])),
        (lambda: variable[:, 1].assign(tf.zeros(4)), lambda w: w * np.float32([1, 0, 1, 1])),
        (lambda: variable.assign(-W), lambda w: -W),
        (lambda: checkpoint.read(saved), lambda w: W),
    ]
    expected = W
    for write, effect in writes:
        held, before = variable.read_value(), expected
        write()
        expected = effect(expected)
        with counted(cluster_runs=1):
            assert_close(read().numpy(), X @ (expected * 2).T)
        assert_close(held.numpy(), before)
        del held
        train()
        expected = np.tanh(expected)
        assert_close(read().numpy(), X @ (expected * 2).T)


def test_two_variables_made_from_one_tensor_part_ways():
    shared = tf.function(lambda x: tf.tanh(x))(tf.constant(W))
    first, second = tf.Variable(shared), tf.Variable(shared)
    tf.function(lambda: first.assign_add(second * 2))()
    assert_close(first.numpy(), 3 * np.tanh(W))
    for unchanged in second, shared:
        assert_close(unchanged.numpy(), np.tanh(W))


def test_a_function_returns_the_old_value_and_the_new():
    variable, other = tf.Variable(W), tf.Variable(-W)

    @tf.function
    def step():
        old = variable.read_value()
        new = variable.assign(other * 2)
        other.assign(old + 1)
        return old, new + 0, variable.read_value()

    a, b = W, -W
    for results in [step() for _ in range(3)]:
        for result, wanted in zip(results, [a, b * 2, b * 2]):
            assert_close(result.numpy(), wanted)
        a, b = b * 2, a + 1


def test_a_py_function_between_a_read_and_its_write_is_not_overtaken():
    variable = tf.Variable(1.0)

    def meddle(old):
        variable.assign(100.0)
        return old

    @tf.function
    def step():
        old = variable.read_value()
        variable.assign(old * 2 + tf.py_function(meddle, [old], tf.float32))

    step()
    assert float(variable) == 3


def test_a_variable_may_change_its_shape():
    variable = tf.Variable([1.0], shape=[None])
    grow = tf.function(lambda: variable.assign(tf.concat([variable, variable * 2], 0)))
    grow(), grow()
    assert variable.numpy().tolist() == [1, 2, 2, 4]


def test_loops_conditions_and_lists():
    def run():
        variable = tf.Variable(W)

        @tf.function
        def function(x, count):
            rows = tf.TensorArray(tf.float32, count + 1, element_shape=x.shape)
            for i in tf.range(count):
                x = tf.tanh(x @ variable)
                if tf.reduce_sum(x) > 0:
                    variable.assign_sub(0.1 * tf.transpose(x) @ x)
                rows = rows.write(i, x)
            return rows.stack()

        return function(X, tf.constant(4)).numpy(), variable.numpy()

    with stock():
        expected = run()
    for result, wanted in zip(run(), expected):
        assert_close(result, wanted)


def test_eager_lists_and_gradients():
    variable = tf.Variable(W)
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(tf.map_fn(lambda row: row * 2, tf.nn.embedding_lookup(variable, [1, 1])))
    expected = np.outer([0, 4, 0, 0], np.ones(4))
    np.testing.assert_array_equal(tf.convert_to_tensor(tape.gradient(total, variable)), expected)
    empty = tf.raw_ops.TensorListReserve(element_shape=[2], num_elements=2, element_dtype=tf.float32)
    stacked = tf.raw_ops.TensorListStack(input_handle=empty, element_shape=[2], element_dtype=tf.float32)
    item = tf.raw_ops.TensorListGetItem(
        input_handle=empty, index=0, element_shape=[2], element_dtype=tf.float32
    )
    assert not stacked.numpy().any() and not item.numpy().any()


def test_a_small_function_may_read_an_unwritten_list():
    function = tf.function(lambda: tf.TensorArray(tf.float32, 2, element_shape=[2]).stack())
    assert not function().numpy().any()


def test_a_dataset_reads_a_variable():
    variable = tf.Variable(W)
    rows = tf.data.Dataset.range(4).map(lambda i: tf.gather(variable, i) + variable[0]).batch(4)
    variable.assign(2 * W)
    assert_close(next(iter(rows)).numpy(), 2 * (W + W[0]))


def test_a_nested_function_that_is_not_inlined():
    variable = tf.Variable(W)
    inner = tf.function(lambda x: tf.tanh(x @ variable), experimental_attributes={"_noinline": True})
    optional = tf.function(tf.experimental.Optional.from_value, experimental_attributes={"_noinline": True})
    outer = tf.function(lambda x: tf.sin(optional(inner(x + 1)).get_value()))
    assert_close(outer(X).numpy(), np.sin(np.tanh((X + 1) @ W)))


def test_ops_that_are_colocated_with_a_variable():
    def run():
        variable = tf.Variable(W)
        optimizer = v1.train.AdamOptimizer(0.1)

        @tf.function
        def step():
            optimizer.minimize(
                lambda: tf.reduce_sum(tf.gather(variable, [1, 1, 2]) ** 2), var_list=[variable]
            )

        step(), step()
        return variable.numpy()

    with stock():
        expected = run()
    assert_close(run(), expected)


def test_constants_and_eager_ops_in_a_device_scope():
    with tf.device("BRIDGE:0"):
        constants = [tf.constant(x) for x in (1, 1.5, True, "text", np.int64([2]))]
        cast = tf.constant(np.float64([1]), tf.float32)
        total = tf.reduce_sum(tf.zeros([2, 3]) + tf.convert_to_tensor(constants[1], tf.float32))
    assert [x.numpy() for x in (*constants, cast, total)] == [1, 1.5, True, b"text", 2, 1, 9]


def test_threads_lose_no_update():
    variable = tf.Variable(np.zeros(8, np.float32))
    step = tf.function(lambda x: (variable.assign_add(tf.abs(x)), None)[1])
    ones = np.ones(8, np.float32)
    step(ones)
    threads = [threading.Thread(target=lambda: [step(ones) for _ in range(25)]) for _ in range(4)]
    for action in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            action(thread)
    assert variable.numpy().tolist() == [101] * 8


def test_callbacks_read_and_write_between_steps():
    def run():
        model, seen = _model(), []

        def meddle(batch, logs):
            seen.append(model.get_weights()[0])
            model.layers[0].bias.assign(model.layers[0].bias * 0.5)

        schedule = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
        callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=meddle), schedule]
        return _losses(model, callbacks=callbacks, validation_data=(X, Y)), np.stack(seen)

    with stock():
        expected = run()
    for result, wanted in zip(run(), expected):
        assert_close(result, wanted)


OPENS_WITHOUT_TFBRIDGE = """
import sys, keras, numpy as np, tensorflow as tf
x, y = np.load("x.npy"), np.load("y.npy")
np.testing.assert_allclose(keras.saving.load_model("model.keras")(x), y, atol=1e-5)
exported = tf.saved_model.load("exported")
np.testing.assert_allclose(exported.serve(x), y, atol=1e-5)
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    signature = tf.compat.v1.saved_model.load(session, ["serve"], "exported").signature_def["serve"]
    (feed,), (fetch,) = signature.inputs.values(), signature.outputs.values()
    np.testing.assert_allclose(session.run(fetch.name, {feed.name: x}), y, atol=1e-5)
assert tf.train.list_variables("checkpoint") and "tfbridge" not in sys.modules
"""


def test_what_is_saved_opens_here_and_without_tfbridge(tmp_path):
    model = _model()
    _losses(model)
    y = model.predict(X, verbose=0)
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "exported", verbose=False)
    tf.train.Checkpoint(model).write(str(tmp_path / "checkpoint"))
    loaded = tf.saved_model.load(tmp_path / "exported")
    with counted(cluster_runs=1, weight_uploads=0):
        assert_close(loaded.serve(X).numpy(), y)
    assert place_of(loaded.variables[0]) == "BRIDGE:0"
    assert_close(_losses(keras.saving.load_model(tmp_path / "model.keras")), _losses(model))
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", y)
    command = [sys.executable, "-c", OPENS_WITHOUT_TFBRIDGE]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ)
    assert done.returncode == 0, done.stderr


def test_tflite_s_converter_does_not_hang():
    model = _model()
    interpreter = tf.lite.Interpreter(model_content=tf.lite.TFLiteConverter.from_keras_model(model).convert())
    (runner,) = map(interpreter.get_signature_runner, interpreter.get_signature_list())
    (result,) = runner(**dict.fromkeys(runner.get_input_details(), X)).values()
    assert_close(result, model.predict(X, verbose=0))


def test_export_and_explain_see_the_trained_values(tmp_path):
    model = _model()
    _losses(model)
    tfbridge.export(model, tmp_path / "model.safetensors", [tf.TensorSpec([8, 4])])
    assert_close(tfbridge.load(tmp_path / "model.safetensors", backend="CPU")(X), model.predict(X, verbose=0))
    assert "100%" in str(tfbridge.explain(model, X))


@pytest.mark.parametrize("devices", [{}, {"BRIDGE": 0}])
def test_a_session_trains_and_fetches_in_any_combination(devices, tmp_path):
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count=devices)) as session:
        x = v1.placeholder(tf.float32, [8, 4])
        variable = v1.get_variable("w", initializer=W, use_resource=True)
        old_kind = v1.get_variable("r", initializer=1.0, use_resource=False)
        loss = tf.reduce_sum((x @ variable) ** 2) * old_kind
        step = v1.train.GradientDescentOptimizer(0.01).minimize(loss, var_list=[variable])
        with pytest.raises(tf.errors.FailedPreconditionError):
            session.run(step, {x: X})
        session.run(v1.global_variables_initializer())
        expected = W
        for fetches in step, [loss, step], step:
            with counted() as added:
                session.run(fetches, {x: X})
            assert added.cluster_runs >= 1 and (added.bytes_to_host <= 4 or devices)
            expected = expected - np.float32(0.02) * X.T @ (X @ expected)
            assert_close(session.run(variable), expected)
        v1.train.Saver().save(session, str(tmp_path / "saved"))
    assert_close(tf.train.load_variable(str(tmp_path / "saved"), "w"), expected)


def test_jit_compile_is_taken_whole_by_the_bridge():
    variable = tf.Variable(W)
    step = tf.function(lambda x: variable.assign_sub(tf.transpose(x) @ x) * 2, jit_compile=True)
    with counted(bytes_to_host=0) as added:
        result = step(X)
    assert added.cluster_runs
    assert_close(result.numpy(), 2 * (W - X.T @ X))


@pytest.mark.parametrize("nested", [False, True])
def test_jit_compile_that_is_left_to_xla_runs_on_copies(nested):
    from tensorflow.compiler.tf2xla.python import xla

    variable, scale = tf.Variable(W), tf.Variable(2.0)

    @tf.function(jit_compile=True)
    def step():
        variable.assign(xla.sort(tf.reshape(variable * scale, [1, -1]))[0, :, None][::4] * tf.ones([4, 4]))

    with counted(cluster_runs=0, bytes_to_device=W.nbytes, bytes_to_host=W.nbytes + 4):
        (tf.function(lambda: step()) if nested else step)()
    assert_close(variable.numpy(), np.sort((2 * W).ravel())[::4, None] * np.ones([4, 4], np.float32))


@pytest.mark.parametrize("jit_compile", [True, "auto"])
def test_training_goes_on_after_disable_and_enable(jit_compile):
    with stock():
        reference = _model()
        expected = [_losses(reference) for _ in range(3)]
    model, options = _model(jit_compile=jit_compile), tfbridge.bridge.state.state.given
    assert_close(_losses(model), expected[0])
    tfbridge.disable()
    assert_close(_losses(model), expected[1])
    assert_close(model(X).numpy(), model.predict(X, verbose=0))
    tfbridge.enable(**options)
    with counted() as added:
        assert_close(_losses(model), expected[2])
    assert added.cluster_runs


def test_a_cluster_for_another_backend_stays_on_the_host():
    variable = tf.Variable(W)
    other = "CPU" if tfbridge.bridge.state.state.options.backend != "CPU" else "INTERPRETER"
    function = tfbridge.function(lambda: variable.assign(tf.tanh(variable)), backend=other)
    with counted(cluster_runs=1):
        assert_close(function().numpy(), np.tanh(W))
    with pytest.raises(RuntimeError, match="keeps the backend and GPU of the first resident=True"):
        tfbridge.enable(resident=True, backend=other)


def test_async_eager_mode():
    variable = tf.Variable(W)
    step = tf.function(lambda: variable.assign_add(tf.ones([4, 4])) * 1)
    tf.config.experimental.set_synchronous_execution(False)
    try:
        for _ in range(20):
            result = step()
            variable.assign_sub(tf.ones([4, 4]) / 2)
            assert result.shape == (4, 4)
            tf.Variable(result)
            tf.random.set_seed(0)
        assert_close(variable.numpy(), W + 10)
    finally:
        tf.config.experimental.set_synchronous_execution(True)


def test_a_forked_child_is_told_that_it_cannot_read_the_device():
    variable = tf.Variable(W)
    variable.numpy()
    if not (child := os.fork()):
        try:
            variable.numpy()
        except tf.errors.FailedPreconditionError as error:
            os._exit(0 if "was forked" in error.message else 2)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert_close(variable.numpy(), W)
