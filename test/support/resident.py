"""For checks in a process that has the device BRIDGE."""

import contextlib

import tensorflow as tf

from tfbridge.bridge.api import switch


def place_of(x):
    """Where a tensor's or a variable's memory lies, as in "BRIDGE:0"."""
    return getattr(x, "backing_device", x.device).rpartition("device:")[2]


@contextlib.contextmanager
def stock():
    """TensorFlow's own kernels, on variables of the CPU's."""
    options = switch.state.options
    switch.switch_to(None)
    try:
        with tf.device("CPU:0"):
            yield
    finally:
        switch.switch_to(options)
