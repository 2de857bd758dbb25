"""Runs a cluster's original nodes in TensorFlow, from inside the encapsulate kernel."""

import ctypes
import weakref
from collections.abc import Sequence

import tensorflow as tf
from tensorflow.core.protobuf import rewriter_config_pb2

from tfbridge.bridge.native import c_api
from tfbridge.bridge.op_names import DEVICE
from tfbridge.errors import BridgeError


def _config() -> bytes:
    # The session runs on the kernel's own thread: it would wait for ever for a place in a full pool.
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, device_count={"GPU": 0, DEVICE: 0})
    config.graph_options.rewrite_options.use_plugin_optimizers = rewriter_config_pb2.RewriterConfig.OFF
    return config.SerializeToString()


def _import(graph: int, graph_def: tf.compat.v1.GraphDef) -> None:
    data = graph_def.SerializeToString()
    buffer = c_api.TFBuffer(ctypes.cast(ctypes.c_char_p(data), c_api.Pointer), len(data), None)
    options = c_api.new_import_options()
    with c_api.checked_status() as status:
        c_api.import_graph_def(graph, ctypes.byref(buffer), options, status)
        c_api.delete_import_options(options)


def _open_session(graph: int) -> int:
    config, options = _config(), c_api.new_session_options()
    with c_api.checked_status() as status:
        c_api.set_config(options, config, len(config), status)
        session = c_api.new_session(graph, options, status)
        c_api.delete_session_options(options)
    return session


def _close_session(session: int) -> None:
    with c_api.checked_status() as status:
        c_api.delete_session(session, status)


class OriginalNodes:
    """A private session that takes the kernel's inputs and sets its outputs, without a copy."""

    def __init__(
        self,
        graph_def: tf.compat.v1.GraphDef,
        feeds: Sequence[str],
        fetches: Sequence[str],
        targets: Sequence[str],
    ) -> None:
        for node in graph_def.node:
            node.ClearField("device")
        self._graph = c_api.new_graph()
        # TensorFlow keeps a deleted graph for as long as a session uses it.
        weakref.finalize(self, c_api.delete_graph, self._graph).atexit = False
        _import(self._graph, graph_def)
        session = _open_session(self._graph)
        weakref.finalize(self, _close_session, session).atexit = False
        operations = (c_api.Pointer * len(targets))(*map(self._operation, targets))
        self.fetch_count = len(fetches)
        self.record = c_api.OriginalSession(
            session, self._outputs(feeds), self._outputs(fetches), operations, len(targets)
        )
        self.address = ctypes.addressof(self.record)
        """For the shim, which may use it for as long as this object lives."""

    def run(self, context: int, status: int) -> None:
        """An error arrives in `status` just as TensorFlow reported it."""
        c_api.run_original(context, status, self.address)

    def _operation(self, name: str) -> int:
        operation = c_api.operation_by_name(self._graph, name.encode())
        if not operation:
            raise BridgeError(f"The cluster's original nodes lack {name!r}.")
        return operation

    def _outputs(self, names: Sequence[str]) -> ctypes.Array[c_api.TFOutput]:
        parts = (name.partition(":") for name in names)
        outputs = [c_api.TFOutput(self._operation(node), int(index or 0)) for node, _, index in parts]
        return (c_api.TFOutput * len(outputs))(*outputs)
