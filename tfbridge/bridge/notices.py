"""What a user should hear once."""

import functools
import re
from collections import deque

import tensorflow as tf
from absl import logging

from tfbridge.bridge.state import disabled_by_environment

GPU_OUT_OF_REACH = (
    "TensorFlow has a GPU of its own, and tfbridge cannot reach the ops placed there. To hand them over, "
    'call tfbridge.enable() or tf.config.set_visible_devices([], "GPU") before TensorFlow makes its first '
    "tensor, variable or model."
)

_TRACED_NAME = re.compile(r"^__(?:inference|forward)_(.*?)(?:_\d+)+$")
MOST_REMEMBERED = 1024
_left_to_xla: deque[tuple[str, str]] = deque(maxlen=MOST_REMEMBERED)


@functools.lru_cache(maxsize=MOST_REMEMBERED)
def warn_once(message: str) -> None:
    logging.warning("%s", message)


def mention_tensorflow_gpu() -> None:
    if not disabled_by_environment() and tf.config.get_visible_devices("GPU"):
        warn_once(GPU_OUT_OF_REACH)


def mention_xla(function: str, reason: str) -> None:
    """Each trace of a function has a name of its own, and a reason may quote that trace's sizes and nodes."""
    name = _TRACED_NAME.sub(r"\1", function)
    if (key := (name, re.sub(r"'[^']*'|[\d,]+", "", reason))) not in _left_to_xla:
        _left_to_xla.append(key)
        logging.warning(
            "tfbridge takes a function with jit_compile=True whole or not at all, and leaves '%s' to XLA: "
            "%s. Without jit_compile=True, the bridge may take a part of it.",
            name,
            reason,
        )
