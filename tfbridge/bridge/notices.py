"""What a user should hear once."""

import functools

import tensorflow as tf
from absl import logging

from tfbridge.bridge import c_api


@functools.cache
def warn_once(message: str) -> None:
    logging.warning("%s", message)


def mention_tensorflow_gpu() -> None:
    if tf.config.get_visible_devices("GPU"):
        warn_once(
            "TensorFlow has a GPU of its own, and tfbridge cannot reach the ops placed there. To hand them "
            'over, call tf.config.set_visible_devices([], "GPU") before anything else.'
        )


def mention_skipped_graphs() -> None:
    if c_api.skipped_graphs():
        warn_once(
            "tfbridge left a graph to TensorFlow because another thread would not let go of the GIL. "
            "That is expected while a model is converted to TFLite."
        )
