"""TensorFlow's private modules, for the rest of tfbridge. Importing this checks them."""

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfbridge.bridge.native import names

if _missing := names.missing(names.TENSORFLOW):
    raise ImportError(
        f"TensorFlow {tf.__version__} lacks {_missing}, which tfbridge needs. "
        "Install a version that it has run with: pip install 'tensorflow>=2.19,<2.23'."
    )

from tensorflow.python import pywrap_tfe
from tensorflow.python.client.session import BaseSession
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.framework import kernels, op_def_library, op_def_registry, ops
from tensorflow.python.framework.config import is_op_determinism_enabled
from tensorflow.python.saved_model.save_context import in_save_context
from tensorflow.python.util import nest, tf_decorator

__all__ = [
    "BaseSession",
    "Function",
    "atomic_function",
    "context",
    "in_save_context",
    "is_op_determinism_enabled",
    "kernels",
    "nest",
    "op_def_library",
    "op_def_registry",
    "ops",
    "pywrap_tfe",
    "tf_decorator",
]

MUST_COMPILE = "_XlaMustCompile"


def find_function(name: str) -> Any:
    """The FunctionDef that the eager runtime has under this name, or None. It never starts the runtime."""
    eager = context.context_safe()
    if eager is None or not eager._initialized:
        return None
    try:
        return eager.get_function_def(name)
    except tf.errors.NotFoundError:
        return None


def has_started() -> bool:
    """Whether the eager runtime has made its devices."""
    eager = context.context_safe()
    return eager is not None and bool(eager._initialized)


def list_devices_again() -> None:
    """TensorFlow lists its physical devices once. Those that a program has hidden stay hidden."""
    eager = context.context()
    known, visible = eager.list_physical_devices(), eager.get_visible_devices()
    eager.reinitialize_physical_devices()
    eager.set_visible_devices(
        [each for each in eager.list_physical_devices() if each in visible or each not in known]
    )


@contextlib.contextmanager
def without_grappler() -> Iterator[None]:
    """This thread's functions run as they were traced."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    eager = context.context()
    previous = eager.function_call_options
    try:
        eager.function_call_options = context.FunctionCallOptions(config_proto=config)
        yield
    finally:
        eager.function_call_options = previous
