"""A custom training loop under tf.distribute, with two replicas: local ones, or one for each worker."""

import os

import numpy as np
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, draw, f32

STEPS, RATE = 3, np.float32(0.01)
X, W = draw([f32[2, 4, 3], f32[3, 2]])

if "TF_CONFIG" in os.environ:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
else:
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
assert strategy.num_replicas_in_sync == 2
tfbridge.enable(**ON_CPU)

with strategy.scope():
    weight = tf.Variable(W, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)
batches = strategy.experimental_distribute_values_from_function(
    lambda replica: tf.constant(X[replica.replica_id_in_sync_group])
)


def gradient(x):
    with tf.GradientTape() as tape:
        y = x @ weight
        loss = tf.reduce_sum(y * y)
    return tape.gradient(loss, weight)


@tf.function
def step(x):
    weight.assign_sub(RATE * strategy.reduce("SUM", strategy.run(gradient, (x,)), axis=None))


expected = W
for _ in range(STEPS):
    with counted() as added:
        step(batches)
    assert added.cluster_runs >= len(strategy.extended.worker_devices)
    expected = expected - RATE * sum(2 * x.T @ (x @ expected) for x in X)
    assert_close(weight.numpy(), expected)
print("trained")
