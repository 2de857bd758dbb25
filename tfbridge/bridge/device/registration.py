"""Registers the device and its kernels with TensorFlow, which is for good."""

import os
from collections.abc import Sequence
from dataclasses import replace

import tensorflow as tf

from tfbridge.bridge.device.cluster_kernel import ClusterKernel
from tfbridge.bridge.device.op_kernel import OpKernel
from tfbridge.bridge.device.operands import Operand, StatusIsSet
from tfbridge.bridge.device.served_ops import CONSTANT, Served, served_ops
from tfbridge.bridge.execute.kernel import describe, status_code
from tfbridge.bridge.native import c_api, device_api, device_patches, private
from tfbridge.bridge.native.interrupts import interrupts_deferred
from tfbridge.bridge.op_names import DEVICE, ENCAPSULATE
from tfbridge.bridge.state import state
from tfbridge.errors import BackendError
from tfbridge.runtime.options import Options
from tfbridge.runtime.resident import library
from tfbridge.runtime.resident.homes import find_homes
from tfbridge.runtime.selection import open_backend

TOO_LATE = (
    "resident=True comes too late: TensorFlow has started, and takes no new device. Call "
    "tfbridge.enable(resident=True) right after `import tensorflow`, before any tensor, variable, model or "
    "strategy is made, or start the program with `tfbridge run --resident`."
)


def register(options: Options) -> None:
    """Needs the plugin. A later call can change only `memory_limit`."""
    if state.has_device:
        first, name = library.homes[0], open_backend(options).name
        if name != first.name or (name == "GPU" and options.device != first.gpu):
            raise BackendError(
                f"The device {DEVICE} keeps the backend and GPU of the first resident=True, {first.name} and "
                f"{first.gpu}, until the process ends. It cannot change to {name} and {options.device}."
            )
        for home in library.homes:
            home.settings = replace(home.settings, memory_limit=options.memory_limit)
        return
    if private.has_started():
        raise RuntimeError(TOO_LATE)
    library.offer(find_homes(options))
    device_api.connect(_Kernel)
    for served in [Served(ENCAPSULATE, [], True), *served_ops()]:
        _register_kernel(served)
    with c_api.checked_status() as status:
        c_api.load_plugin(os.fsencode(library.PATH), status)
    # Every graph needs placing from now on, however small it is and whether or not it is bridged.
    c_api.add_demand(1)
    tf.config.optimizer.set_experimental_options({"min_graph_nodes": -1})
    state.has_device = True
    private.list_devices_again()
    for patch in device_patches.PATCHES:
        patch.apply()


def _register_kernel(served: Served) -> None:
    callbacks = device_api.PASS_ON_CALLBACKS if served.op == CONSTANT else device_api.KERNEL_CALLBACKS
    kernel = c_api.new_kernel(served.op.encode(), DEVICE.encode(), *callbacks)
    for name in served.on_host:
        device_api.keep_on_host(kernel, name.encode())
    if served.is_last_resort:
        device_api.set_priority(kernel, -1)
    with c_api.checked_status() as status:
        if served.only_type:
            device_api.require_type(kernel, b"T", served.only_type, status)
        c_api.register_kernel(served.op.encode(), kernel, status)


class _Kernel:
    """One node on one device. The C library calls it with the GIL held, from any of TensorFlow's threads."""

    def __init__(self, construction: int, status: int) -> None:
        with c_api.checked_status() as read_status:
            buffer = c_api.get_node_def(construction, read_status)
        self._node = tf.compat.v1.NodeDef.FromString(c_api.take_bytes(buffer))
        self._kernel: ClusterKernel | OpKernel | None = None

    def __call__(self, context: int, status: int, operands: Sequence[Operand], stages: list[str]) -> None:
        """After Ctrl-C this is called again, but what may have written must never run twice."""
        with interrupts_deferred():
            if not stages:
                stages.append("begun")
                self._run(context, status, operands)
                stages.append("ended")
            elif "ended" not in stages:
                c_api.set_status(status, tf.errors.CANCELLED, "Interrupted.")

    def _run(self, context: int, status: int, operands: Sequence[Operand]) -> None:
        try:
            if self._kernel is None:
                kind = ClusterKernel if self._node.op == ENCAPSULATE else OpKernel
                self._kernel = kind(self._node, library.homes[device_api.device_number(context)])
            self._kernel.run(context, status, operands)
        except StatusIsSet:
            pass
        except Exception as error:
            c_api.set_status(status, status_code(error), describe(error))
