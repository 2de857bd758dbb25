"""Lets MultiWorkerMirroredStrategy use the device, although it knows only CPUs, GPUs and TPUs."""

from typing import Any

import tensorflow as tf

from tfbridge.bridge.native.patches import Patch
from tfbridge.bridge.native.private import CollectiveAllReduceExtended
from tfbridge.bridge.op_names import DEVICE


def _on_the_device(find: Any, extended: Any, resolver: Any, worker: str) -> tuple[tuple[str, ...], str]:
    devices, kind = find(extended, resolver, worker)
    if kind == "CPU" and (count := len(tf.config.get_visible_devices(DEVICE))):
        return tuple(f"{worker}/device:{DEVICE}:{number}" for number in range(count)), DEVICE
    return devices, kind


WORKERS_USE_THE_DEVICE = Patch(CollectiveAllReduceExtended, "_initialize_local_devices", _on_the_device)
