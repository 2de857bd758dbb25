"""What crosses to the device and back."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import counted
from test.support.numbers import assert_close, draw, f32
from test.support.resident import place_of, stock

ROW = 64 * 4


def test_variables_land_on_the_device_but_for_those_that_tensorflow_keeps_on_the_host():
    values = 1.0, np.int64(1), True, np.float16(1), 1, "text"
    assert [place_of(tf.Variable(x)) for x in values] == ["BRIDGE:0"] * 4 + ["CPU:0"] * 2


def test_tensorflow_s_own_copies_are_counted():
    (x,) = draw([f32[100, 10]])
    with counted(bytes_to_device=x.nbytes, bytes_to_host=0):
        variable = tf.Variable(x)
    with counted(bytes_to_device=0, bytes_to_host=x.nbytes):
        np.testing.assert_array_equal(variable.numpy(), x)


def test_eager_code_without_variables_stays_on_the_host():
    with counted(bytes_to_device=0, bytes_to_host=0):
        assert float(tf.reduce_sum(tf.constant(np.ones([9, 9], np.float32)) * 2)) == 162


@pytest.mark.parametrize("wrap", [tf.function, tfbridge.function])
def test_a_result_passes_from_one_function_to_the_next_without_leaving(wrap):
    x, w = draw([f32[8, 16], f32[16, 16]])
    weight, expected = tf.Variable(w), x
    tfbridge.set_backend(tfbridge.bridge.state.state.options.backend)
    first, second = wrap(lambda x: tf.tanh(x @ weight)), wrap(lambda x: tf.sin(x) + 1)
    with counted(cluster_runs=10, bytes_to_device=x.nbytes, bytes_to_host=0, weight_uploads=0):
        y = x
        for _ in range(5):
            y, expected = second(first(y)), np.sin(np.tanh(expected @ w)) + 1
    assert place_of(y) == "BRIDGE:0"
    assert_close(y.numpy(), expected)


def test_training_with_changing_batches_takes_two_programs_and_moves_only_true_bytes():
    def trainer():
        weight = tf.Variable(f32[16, 4].draw(0))

        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(y := tf.tanh(x @ weight)))
            weight.assign_sub(tape.gradient(loss, weight))
            return y

        return weight, step

    weight, step = trainer()
    step, batches = (
        tf.function(step, [tf.TensorSpec([None, 16])]),
        [f32[n, 16].draw(n) for n in (9, 5, 16, 1, 7)],
    )
    with counted(cluster_runs=5, cluster_compiles=2, bytes_to_device=38 * 16 * 4, bytes_to_host=0):
        results = list(map(step, batches))
    with tf.device("CPU:0"):
        expected, plain = trainer()
        for x, y in zip(batches, results):
            assert_close(y.numpy(), plain(x).numpy())
    assert_close(weight.numpy(), expected.numpy())


def test_a_large_constant_and_a_variable_of_the_host_s_are_uploaded_once():
    x, c, w = draw([f32[4, 32], f32[32, 32], f32[32, 32]])
    with tf.device("CPU:0"):
        weight = tf.Variable(w)
    function = tf.function(lambda x: tf.tanh(x @ c) @ weight)
    function(x)
    with counted(cluster_runs=1, bytes_to_device=x.nbytes, weight_uploads=0):
        function(x)
    weight.assign(2 * w)
    assert_close(function(x).numpy(), np.tanh(x @ c) @ (2 * w))


def _model(optimizer, jit_compile="auto"):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input([3], dtype="int32"),
            layers.Embedding(50, 8),
            layers.Flatten(),
            layers.Dense(32, "relu"),
            layers.BatchNormalization(),
            layers.Dropout(0.25),
            layers.Dense(1),
        ]
    )
    model.compile(optimizer(), "mse", metrics=["mae"], jit_compile=jit_compile)
    return model


def _scaled_sgd():
    return keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())


@pytest.mark.parametrize(
    ("optimizer", "jit_compile"),
    [(keras.optimizers.Adam, "auto"), (keras.optimizers.SGD, "auto"), (_scaled_sgd, True)],
)
def test_a_fit_step_uploads_its_batch_and_downloads_its_metrics(optimizer, jit_compile):
    x, y = (np.arange(96, dtype=np.int32) * 7 % 50).reshape(32, 3), draw([f32[32, 1]])[0]
    steps = []

    class Counting(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            self.before = tfbridge.stats()

        def on_train_batch_end(self, batch, logs=None):
            names = "cluster_runs", "bytes_to_device", "bytes_to_host", "runtime_fallbacks"
            steps.append([tfbridge.stats()[name] - self.before[name] for name in names])

    settings = {"batch_size": 8, "epochs": 2, "shuffle": False, "verbose": 0}
    with stock():
        reference = _model(optimizer)
        expected = reference.fit(x, y, **settings).history
    model = _model(optimizer, jit_compile)
    history = model.fit(x, y, callbacks=[Counting()], **settings).history
    assert model.jit_compile is (jit_compile is True)
    assert steps[1:] == [[1, (x.nbytes + y.nbytes) // 4, 2 * 4, 0]] * 7
    for name in "loss", "mae":
        assert_close(np.float32(history[name]), np.float32(expected[name]))
    assert_close(model.predict(x, verbose=0), reference.predict(x, verbose=0))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_one_row_costs_one_row(wrap):
    table, row = draw([f32[1000, 64], f32[1, 64]])
    variable, index = tf.Variable(table), np.int64([7])

    def add(index, row):
        variable.scatter_add(tf.IndexedSlices(row, index))

    def update(index, row):
        variable.scatter_nd_update(index, row)

    add, update, gather = wrap(add), wrap(update), wrap(lambda index: tf.gather(variable, index))
    with counted(cluster_runs=1, bytes_to_device=ROW + 8, bytes_to_host=0):
        add(index, row)
    with counted(cluster_runs=1, bytes_to_device=ROW + 8, bytes_to_host=0):
        update(np.int64([[9]]), row)
    with counted(cluster_runs=1, bytes_to_device=8, bytes_to_host=ROW):
        assert_close(gather(index).numpy(), table[7:8] + row)
    table[7], table[9] = table[7] + row[0], row[0]
    assert_close(variable.numpy(), table)


def test_a_step_copies_no_variable_on_the_device(monkeypatch):
    from tfbridge.runtime.resident.blocks import Block

    table, row = draw([f32[1000, 64], f32[1, 64]])
    variable, total, taken = tf.Variable(table), tf.Variable(row), []

    @tf.function
    def step(index, row):
        variable.scatter_sub(tf.IndexedSlices(row + tf.gather(variable, index), index))
        total.assign_add(row)

    step(np.int64([3]), row)
    monkeypatch.setattr(
        Block, "take", lambda self, memory, take=Block.take: (taken.append(self), take(self, memory))
    )
    with counted(cluster_runs=1):
        step(np.int64([4]), row)
    assert taken == []
    table[3:5] = table[3:5] - (row + table[3:5])
    assert_close(variable.numpy(), table)
    assert_close(total.numpy(), 3 * row)
