"""Mends the calls in which TensorFlow keeps the GIL while it waits for async work, whose kernels need it."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbridge.bridge.native import c_api
from tfbridge.bridge.native.private import context, ops, pywrap_tfe


def release_the_gil_in_waits() -> None:
    pywrap_tfe.TFE_ContextClearCaches = _clear_caches
    pywrap_tfe.TFE_ToDlpackCapsule = _after_pending_work(pywrap_tfe.TFE_ToDlpackCapsule)
    if tf.__version__.startswith("2.19."):
        for name in "_shape_tuple", "_rank", "_num_elements":
            setattr(ops.EagerTensor, name, _after_pending_work(getattr(ops.EagerTensor, name)))


def _clear_caches(handle: object) -> None:
    """`disable` comes here, and so does `tf.random.set_seed`."""
    c_api.clear_caches(c_api.capsule_pointer(handle, c_api.capsule_name(handle)))


def _after_pending_work(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(read)
    def waiting(tensor: Any) -> Any:
        if (executor := context.context().executor).is_async():
            executor.wait()
        return read(tensor)

    return waiting
