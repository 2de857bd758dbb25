"""Trains with two replicas on the device, local ones or one for each worker, and follows stock TensorFlow."""

import os

import keras
import numpy as np
import tensorflow as tf

import tfbridge
from test.support.bridge import counted
from test.support.numbers import assert_close, draw, f32
from test.support.resident import place_of, stock

X, Y, W = draw([f32[2, 4, 3], f32[2, 4, 2], f32[3, 2]])

tfbridge.enable(resident=True, backend="CPU")
if "TF_CONFIG" in os.environ:
    strategies = [tf.distribute.MultiWorkerMirroredStrategy()]
else:
    devices = ["BRIDGE:0", "BRIDGE:1"]
    crossings = None, tf.distribute.ReductionToOneDevice()
    strategies = [tf.distribute.MirroredStrategy(devices, crossing) for crossing in crossings]


def train(strategy, batches):
    with strategy.scope():
        weight, optimizer = keras.Variable(W), keras.optimizers.Adam(0.1)
        optimizer.build([weight])

    def replica(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((tf.tanh(x @ weight) - y) ** 2)
        optimizer.apply([tape.gradient(loss, weight)], [weight])
        return loss

    step = tf.function(lambda batches: strategy.reduce("SUM", strategy.run(replica, batches), axis=None))
    losses = np.float32([step(batches) for _ in range(4)])
    return losses, strategy.experimental_local_results(weight.value)


def fit(strategy):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2, "tanh")])
        model.compile(keras.optimizers.SGD(0.1), "mse")
    history = model.fit(X.reshape(8, 3), Y.reshape(8, 2), batch_size=8, epochs=3, shuffle=False, verbose=0)
    return np.float32(history.history["loss"])


with stock():
    expected, (trained,) = train(tf.distribute.get_strategy(), (X.reshape(8, 3), Y.reshape(8, 2)))
    fitted = fit(tf.distribute.get_strategy())
for strategy in strategies:
    assert strategy.num_replicas_in_sync == 2
    batches = strategy.experimental_distribute_values_from_function(
        lambda replica: tuple(tf.constant(each[replica.replica_id_in_sync_group]) for each in (X, Y))
    )
    with counted() as added:
        losses, copies = train(strategy, batches)
    assert added.cluster_runs >= 4 * len(copies)
    assert [place_of(copy) for copy in copies] == [f"BRIDGE:{number}" for number in range(len(copies))]
    assert_close(losses, expected)
    for copy in copies:
        assert_close(copy.numpy(), trained.numpy())
    if len(copies) == 2:
        assert_close(fit(strategy), fitted)
print("trained")
