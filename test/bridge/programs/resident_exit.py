"""Knows nothing of tfbridge, and ends while a daemon thread and async work still use the device."""

import atexit
import contextlib
import threading

import tensorflow as tf

kept, busy, started = tf.Variable(1.0), tf.Variable(tf.ones([8, 8])), threading.Event()
step = tf.function(lambda: busy.assign(tf.tanh(busy @ busy)))


@atexit.register
def last_handler():
    print("the last handler read", kept.assign_add(2.0).numpy(), "from", kept.device.split("device:")[1])


def train_for_ever():
    with contextlib.suppress(tf.errors.CancelledError):
        while True:
            step().numpy()
            started.set()


threading.Thread(target=train_for_ever, daemon=True).start()
started.wait()
tf.config.experimental.set_synchronous_execution(False)
for _ in range(50):
    step()
