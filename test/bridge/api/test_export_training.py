"""Exports functions that write variables, and holds the bundles to stock TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.numbers import assert_close, f32
from tfbridge.errors import UnsupportedError

IDS, TARGETS = np.int32([[3, 9, 3], [0, 199, 4], [7, 7, 7], [1, 2, 3]]), f32[4, 2].draw(0)
SPECS = [tf.TensorSpec([None, 3], tf.int32), tf.TensorSpec([None, 2])]
OPTIMIZERS = {
    "sgd": lambda: keras.optimizers.SGD(0.1),
    "momentum": lambda: keras.optimizers.SGD(0.1, momentum=0.9),
    "adamw": lambda: keras.optimizers.AdamW(0.01, epsilon=1e-3, global_clipnorm=1.0),
    "loss scaling": lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), 4.0, 2),
}


def exported(tmp_path, step, specs, backend="CPU"):
    tfbridge.export(step, tmp_path / "step", specs)
    return tfbridge.load(tmp_path / "step", backend=backend)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_keras_step_follows_tensorflow(tmp_path, name):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input([3], dtype="int32"),
            layers.Embedding(200, 4),
            layers.Flatten(),
            layers.Dense(8, "tanh"),
            layers.BatchNormalization(),
            layers.Dropout(0.25),
            layers.Dense(2),
        ]
    )
    optimizer = OPTIMIZERS[name]()
    optimizer.build(model.trainable_variables)

    @tf.function
    def step(ids, targets):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(ids, training=True) - targets))
            scaled = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(scaled, model.trainable_variables), model.trainable_variables)
        return loss

    bundle, before = exported(tmp_path, step, SPECS, "INTERPRETER"), tfbridge.stats()
    for _ in range(4):
        assert_close(bundle(IDS, TARGETS), step(IDS, TARGETS).numpy(), 1e-4)
    after = tfbridge.stats()
    assert after.cluster_compiles - before.cluster_compiles == 1
    assert after.bytes_to_host - before.bytes_to_host == 4 * 4
    for variable in model.weights:
        assert_close(bundle.variables[variable.value.name.removesuffix(":0")], variable.numpy(), 1e-4)


def test_the_bundle_has_each_written_variable_under_a_name_of_its_own(tmp_path):
    first, second, third = (tf.Variable(1.0, name=name) for name in ("v", "v", "v_1"))
    only_read, table = tf.Variable(5.0), tf.Variable(tf.zeros([9, 2]), name="table")

    def step(x):
        first.assign_add(x)
        first.assign_add(first)
        second.assign(only_read)
        third.assign(first + second)
        table.scatter_update(tf.IndexedSlices(tf.fill([1, 2], x), [tf.cast(x, tf.int32)]))

    bundle = exported(tmp_path, step, [tf.TensorSpec([])])
    assert bundle.input_names == ("x",) and bundle(2.0) is None
    variables = bundle.variables
    assert variables.pop("table").tolist() == [[2, 2] if row == 2 else [0, 0] for row in range(9)]
    assert variables == {"v": 6, "v_2": 5, "v_1": 11} and first.numpy() == 1


def test_a_write_that_only_tensorflow_can_do_is_refused(tmp_path):
    text = tf.Variable("")
    with pytest.raises(UnsupportedError, match="AssignVariableOp"):
        exported(tmp_path, lambda x: (text.assign("seen"), x + 1)[1], [tf.TensorSpec([])])
