"""The Python half of the encapsulate kernel: from the shim's views to the runtime's door and back."""

import atexit
import functools
import threading
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf
from absl import logging

from tfbridge.backends.writing import StateError
from tfbridge.bridge.cluster.encapsulate import CONSTANT_WEIGHTS, Encapsulated, decode
from tfbridge.bridge.execute.original import OriginalNodes
from tfbridge.bridge.execute.weights import WeightBinding
from tfbridge.bridge.graph.nodes import to_dtype
from tfbridge.bridge.native import c_api
from tfbridge.bridge.native.private import is_op_determinism_enabled
from tfbridge.bridge.op_names import REFUSAL
from tfbridge.counters import count
from tfbridge.errors import BridgeError, InputError, NotProfitable, OutOfMemoryError, UnsupportedError
from tfbridge.interruption import CancelledError
from tfbridge.ir import Array, DType
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.selection import get_backend
from tfbridge.translate import host_ports

IDLE_CLUSTERS_KEPT = 16
"""So many clusters keep their programs without a kernel, as when TensorFlow's kernel cache is cleared."""

_tf32_is_allowed = tf.config.experimental.tensor_float_32_execution_enabled
_View = tuple[tuple[int, ...], memoryview]


class SharedCluster:
    """What the kernels of equal encapsulate nodes share."""

    def __init__(self, encapsulated: Encapsulated, updates: Mapping[int, int]) -> None:
        self.options = encapsulated.options
        self._encapsulated, self._updates = encapsulated, updates
        self._executables: dict[tuple[str, bool, bool], Executable] = {}
        self._original: OriginalNodes | None = None
        self._warned = False
        self._lock = threading.Lock()

    def executable(self) -> Executable:
        """The one for the process's switches as they stand now."""
        switches = self.options.backend or get_backend(), _tf32_is_allowed(), is_op_determinism_enabled()
        if switches not in self._executables:
            with self._lock:
                if switches not in self._executables:
                    subgraph = self._encapsulated.subgraph
                    updates = {at: subgraph.inputs[port].name for at, port in self._updates.items()}
                    subgraph = replace(subgraph, updates=updates)
                    options = replace(self.options, deterministic=self.options.deterministic or switches[2])
                    self._executables[switches] = Executable(subgraph, options, switches[1])
        return self._executables[switches]

    @functools.cached_property
    def follows_shapes(self) -> bool:
        """Whether a call's shapes alone decide its program."""
        return not host_ports(self._encapsulated.subgraph)

    def original(self) -> OriginalNodes:
        if self._original is None:
            with self._lock:
                self._original = self._original or OriginalNodes(*self._encapsulated.original())
        return self._original

    def note_fallback(self, node_name: str, error: Exception) -> None:
        count(runtime_fallbacks=1)
        with self._lock:
            warned, self._warned = self._warned, True
        if not warned:
            logging.warning("tfbridge cannot run %s, so TensorFlow does. %s", node_name, describe(error))


_clusters: weakref.WeakValueDictionary[object, SharedCluster] = weakref.WeakValueDictionary()
_recent: deque[SharedCluster] = deque(maxlen=IDLE_CLUSTERS_KEPT)
_clusters_lock = threading.Lock()
# Their memory cannot be freed once Python has begun to empty its modules.
atexit.register(_recent.clear)


def shared_cluster(encapsulated: Encapsulated, updates: Mapping[int, int]) -> SharedCluster:
    """`updates` gives the input that each of some outputs is written to, in place."""
    key = encapsulated.key, encapsulated.options, tuple(updates.items())
    with _clusters_lock:
        cluster = _clusters.setdefault(key, SharedCluster(encapsulated, updates))
        if cluster in _recent:
            _recent.remove(cluster)
        _recent.append(cluster)
    return cluster


def describe(error: Exception) -> str:
    if isinstance(error, BridgeError | InputError | StateError):
        return str(error)
    return f"Internal error: {type(error).__name__}: {error}"


def status_code(error: Exception) -> int:
    match error:
        case InputError():
            return tf.errors.INVALID_ARGUMENT
        case UnsupportedError():
            return tf.errors.UNIMPLEMENTED
        case OutOfMemoryError() | MemoryError():
            return tf.errors.RESOURCE_EXHAUSTED
    return tf.errors.INTERNAL


def _dtypes(node: tf.compat.v1.NodeDef, attr: str) -> list[DType]:
    return [np.dtype(to_dtype(enum).name) for enum in node.attr[attr].list.type]


class EncapsulateKernel:
    """One encapsulate node. The shim calls `run` with the GIL held, from any of TensorFlow's threads."""

    def __init__(self, node: tf.compat.v1.NodeDef) -> None:
        self._name = node.name
        self._cluster = shared_cluster(decode(node), {})
        self._argument_dtypes, self._result_dtypes = _dtypes(node, "Targs"), _dtypes(node, "Tout")
        constants = node.attr[CONSTANT_WEIGHTS].list.i
        first, dtypes = len(self._argument_dtypes), _dtypes(node, "Tweights")
        self._binding = WeightBinding(range(first, first + len(dtypes)), dtypes, constants)
        self._stopped: set[int] = set()
        """The threads whose loops Ctrl-C has stopped. The shim calls once more after any interrupt."""

    def run(
        self, context: int, status: int, views: Sequence[_View], records: bytes
    ) -> tuple[Array, ...] | int:
        """Return the results, or none after setting the outputs in `context` or an error in `status`.

        An address tells the shim to run those original nodes, now and for every call with these shapes.
        """
        cluster = self._cluster
        if self._stopped and threading.get_ident() in self._stopped:
            self._stopped.remove(threading.get_ident())
            c_api.set_status(status, tf.errors.CANCELLED, "Interrupted.")
            return ()
        try:
            inputs = [
                np.ndarray(shape, dtype, memory)
                for (shape, memory), dtype in zip(views, self._argument_dtypes)
            ]
            return self._checked(cluster.executable().run(inputs, self._binding.weights(context, records)))
        except CancelledError:
            self._stopped.add(threading.get_ident())
            raise
        except NotProfitable:
            if cluster.follows_shapes:
                return cluster.original().address
        except Exception as error:
            if isinstance(error, InputError) or cluster.options.strict:
                c_api.set_status(status, status_code(error), describe(error))
                return ()
            cluster.note_fallback(self._name, error)
        cluster.original().run(context, status)
        return ()

    def _checked(self, results: Sequence[Array]) -> tuple[Array, ...]:
        """The shim trusts the results' memory to be of the op's types."""
        dtypes = [result.dtype for result in results]
        if dtypes != self._result_dtypes:
            raise TypeError(f"the results are {dtypes}, not {self._result_dtypes}")
        return tuple([np.asarray(result, order="C") for result in results])


def make_kernel(construction: int, status: int) -> object:
    """Return the callable that the shim runs for a node, or set an error in `status`."""
    with c_api.checked_status() as read_status:
        buffer = c_api.get_node_def(construction, read_status)
    node = tf.compat.v1.NodeDef.FromString(c_api.take_bytes(buffer))
    try:
        if node.op == REFUSAL:
            raise UnsupportedError(node.attr["message"].s.decode())
        return EncapsulateKernel(node).run
    except Exception as error:
        c_api.set_status(status, status_code(error), describe(error))
        return None
