"""Takes the GPUs from a CUDA build of TensorFlow, since the plugin cannot reach the ops placed on them."""

from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import ConfigProto

from tfbridge.bridge import notices
from tfbridge.bridge.state import disabled_by_environment

_taken: list[Any] = []


def take_gpus() -> None:
    """Hide them from TensorFlow, which allows a change only until it has started."""
    visible = tf.config.get_visible_devices("GPU")
    try:
        tf.config.set_visible_devices([], "GPU")
    except RuntimeError:
        notices.warn_once(notices.GPU_OUT_OF_REACH)
    else:
        _taken[:] = visible or _taken


def return_gpus() -> None:
    """Undo `take_gpus`. What the program hid by itself stays hidden."""
    taken, _taken[:] = list(_taken), []
    if taken and not tf.config.get_visible_devices("GPU"):
        try:
            tf.config.set_visible_devices(taken, "GPU")
        except RuntimeError:
            notices.warn_once(
                "TensorFlow started while tfbridge had its GPU, and cannot take it back. It stays on the CPU "
                "until the process ends."
            )


def keep_hidden(config: ConfigProto) -> ConfigProto:
    """A Session's own config knows nothing of `set_visible_devices`. Change it in place, and return it."""
    if not disabled_by_environment() and not tf.config.get_visible_devices("GPU"):
        config.device_count["GPU"] = 0
    return config
