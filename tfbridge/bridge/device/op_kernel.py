"""The device's kernel for one of TensorFlow's own ops."""

import contextlib
import functools
import threading
from collections.abc import Sequence
from dataclasses import replace

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfbridge.bridge.cluster.clustering import place
from tfbridge.bridge.cluster.extraction import extract, substitute
from tfbridge.bridge.device import served_ops
from tfbridge.bridge.device.cluster_kernel import ClusterKernel
from tfbridge.bridge.device.in_place import write_in_place
from tfbridge.bridge.device.operands import Operand
from tfbridge.bridge.device.through_host import one_node, run_on_host
from tfbridge.bridge.execute.original import OriginalNodes
from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode, placeholder
from tfbridge.bridge.graph.library import FunctionLibrary, bare
from tfbridge.bridge.op_names import DEVICE
from tfbridge.bridge.state import state
from tfbridge.errors import UnsupportedError
from tfbridge.runtime.options import Options
from tfbridge.runtime.resident.blocks import Home
from tfbridge.translate import Ref

_IDLE = kinds.VARIABLE_READS | {"Const", "Identity", "NoOp", "Placeholder"}


class OpKernel:
    """An op on variables runs on the backend if it comes to one cluster. Any other goes through the host."""

    def __init__(self, node: NodeDef, home: Home) -> None:
        self._node, self._home = bare(ProtoNode.read(node)), home
        self._variables = [port for port, enum in enumerate(self._node.input_types()) if enum == RESOURCE]
        self._written = [] if node.op in served_ops.READS else self._variables
        self._output_count = len(self._node.output_types())
        self._on_host: dict[tuple[int, ...], OriginalNodes] = {}
        self._lock = threading.Lock()

    def run(self, context: int, status: int, operands: Sequence[Operand]) -> None:
        enums = tuple(operand[1] for operand in operands)
        if tf.variant.as_datatype_enum in (enums[port] for port in self._variables):
            raise UnsupportedError(
                f"{self._node.op} cannot take a variable of variants on the device {DEVICE}."
            )
        if self._cluster and self._node.op not in state.ops_left_alone():
            with contextlib.suppress(UnsupportedError):
                self._cluster.run_on_backend(context, status, operands)
                return
        with self._lock:
            if enums not in self._on_host:
                self._on_host[enums] = one_node(self._node, enums, self._written)
        updates = {self._output_count + number: port for number, port in enumerate(self._written)}
        outputs, merges = range(self._output_count), self._node.op in served_ops.MERGES
        run_on_host(self._on_host[enums], context, status, operands, outputs, updates, merges)

    @functools.cached_property
    def _cluster(self) -> ClusterKernel | None:
        if not self._variables:
            return None
        graph, feeds = _rewritten(self._node, self._home)
        clusters = graph.having((kinds.ENCAPSULATE,))
        if len(clusters) != 1 or len(graph.having(_IDLE)) != len(graph.nodes) - 1:
            return None
        (cluster,) = clusters
        results = [graph.origin(ref) for ref in graph.results]
        origins = [graph.origin(ref, ("Identity", "ReadVariableOp")) for ref in cluster.inputs]
        in_order = [Ref(cluster.name, number) for number in range(len(cluster.output_types()))]
        if results != in_order or not set(origins) <= set(feeds):
            return None
        cluster.write(node := NodeDef())
        return ClusterKernel(node, self._home, list(map(feeds.index, origins)))


def _rewritten(node: ProtoNode, home: Home) -> tuple[ProtoGraph, list[Ref]]:
    """The graph that the plugin would make of this node alone, and its inputs."""
    graph = ProtoGraph({}, [node.name])
    graph.reserve([node.name])
    feeds = []
    for number, enum in enumerate(node.input_types()):
        feed = placeholder(graph.fresh("input"), enum)
        # Named as a function's captures are, which normalising knows to be different variables.
        attr = {**feed.attr, "_user_specified_name": AttrValue(s=b"%d" % number)}
        feeds.append(graph.add(replace(feed, attr=attr)))
    device = f"/device:{DEVICE}:0" if node.op not in served_ops.READS else ""
    graph.add(replace(node, inputs=tuple(feeds), controls=(), device=device))
    graph.results = [Ref(node.name, number) for number in range(len(node.output_types()))]
    options = Options(backend=home.name, device=home.gpu, memory_limit=home.settings.memory_limit)
    placement = place(graph, FunctionLibrary(GraphDef().library), options)
    graph = substitute(placement.graph, *extract(placement.graph, placement.clusters), options)
    for each in list(graph.nodes.values()):
        graph.add(replace(each, device=""))
    write_in_place(graph, fixed_shapes=True)
    return graph, feeds
