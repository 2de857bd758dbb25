"""Brings in TensorFlow for the subcommands that need it."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from typing import Any

from tfbridge.cli.command import CommandError, one_line
from tfbridge.cli.terminal import working


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def require_tensorflow(purpose: str) -> Any:
    """TensorFlow, kept to the CPU: ops that it places on a GPU of its own are out of the bridge's reach."""
    if not has_tensorflow():
        raise CommandError(f"{purpose} needs TensorFlow, which is not installed. Run: pip install tensorflow")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with working("Importing TensorFlow", logged=False), _without_startup_log():
        try:
            import tensorflow as tf
        except ImportError as error:
            raise CommandError(f"TensorFlow cannot be imported: {one_line(error)}") from None
        if tf.config.get_visible_devices("GPU"):
            tf.config.set_visible_devices([], "GPU")
    tf.get_logger().setLevel("ERROR")
    return tf


@contextlib.contextmanager
def _without_startup_log() -> Iterator[None]:
    """TensorFlow writes its first lines before it reads TF_CPP_MIN_LOG_LEVEL. Level 0 keeps them."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield
        return
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
