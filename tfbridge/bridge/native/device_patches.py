"""The patches that the device BRIDGE needs. Importing this checks their private names."""

from typing import Any

import tensorflow as tf

from tfbridge.bridge.native import device_api, names, xla_calls
from tfbridge.bridge.native.patches import Patch
from tfbridge.bridge.op_names import DEVICE

if _missing := names.missing(names.DEVICE):
    raise ImportError(f"TensorFlow {tf.__version__} lacks {_missing}, which resident=True needs.")

from tensorflow.compiler.mlir.lite.python import wrap_converter
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended


def _on_the_device(find: Any, extended: Any, resolver: Any, worker: str) -> tuple[tuple[str, ...], str]:
    """MultiWorkerMirroredStrategy knows only CPUs, GPUs and TPUs."""
    devices, kind = find(extended, resolver, worker)
    if kind == "CPU" and (count := len(tf.config.get_visible_devices(DEVICE))):
        return tuple(f"{worker}/device:{DEVICE}:{number}" for number in range(count)), DEVICE
    return devices, kind


def _without_the_device(convert: Any, *args: Any, **kwargs: Any) -> Any:
    """TFLite's converter keeps the GIL while a Session of its own restores variables."""
    try:
        device_api.hide_from_this_thread(True)
        return convert(*args, **kwargs)
    finally:
        device_api.hide_from_this_thread(False)


PATCHES = (
    Patch(CollectiveAllReduceExtended, "_initialize_local_devices", _on_the_device),
    Patch(wrap_converter, "wrapped_convert", _without_the_device),
    xla_calls.ROUTE_THROUGH_GRAPPLER,
)
