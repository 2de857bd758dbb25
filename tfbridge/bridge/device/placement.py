"""Places a graph anew, around its rewriting.

TensorFlow puts on the device whatever has a kernel there. Before clustering, all that goes back to the CPU,
under a name whose replica is the device's number: a cluster that mixed two devices' work could wait for one
half of a collective and feed the other. Afterwards each cluster goes to its device, with the nodes that pass
its results on, and each variable's ops go back to the variable.
"""

import functools
import hashlib
import re
from dataclasses import replace

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfbridge.bridge.cluster.encapsulate import decode
from tfbridge.bridge.device.in_place import UPDATES, write_in_place
from tfbridge.bridge.device.xla import lend_variables
from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, VARIANT, ProtoGraph, ProtoNode
from tfbridge.bridge.graph.library import FunctionLibrary
from tfbridge.bridge.graph.nodes import CONTROL, op_def, to_dtype
from tfbridge.bridge.native import private
from tfbridge.bridge.normalize.calls import callee, is_for_xla
from tfbridge.bridge.normalize.writes.handles import WRITTEN_ON
from tfbridge.bridge.op_names import DEVICE
from tfbridge.runtime.resident.library import homes
from tfbridge.runtime.selection import get_backend
from tfbridge.translate import ForeignType, Ref

HOST_INPUTS = "_input_hostmem"
"""TensorFlow leaves these inputs of a node in host memory."""

_PORTS = kinds.INPUTS | {"_Retval", "_DeviceRetval"}
"""The graph's caller expects these where it put them."""
_FOLLOW = {"Identity", "IdentityN", "Reshape", "Squeeze", "ExpandDims", "StopGradient", "EnsureShape"}
_MEASURE = {"Shape", "ShapeN", "Size", "Rank"}
_TIED = re.compile(
    r"Collective|_Scoped|_?(Host)?(Send|Recv)|RemoteCall|Stage|Unstage|(Ordered)?Map(Stage|Unstage|Peek|Clear|.*Size)"
    r"|DeviceIndex|DevicePlacementOp|SyncDevice|ConsumeMutexLock"
)


@functools.lru_cache(maxsize=256)
def _spec(device: str) -> tf.DeviceSpec:
    return tf.DeviceSpec.from_string(device)


@functools.lru_cache(maxsize=256)
def _beside(device: str, kind: str, index: int, replica: int = 0) -> str:
    return str(_spec(device).replace(replica=replica, device_type=kind, device_index=index).to_string())


def _is_resident(device: str) -> bool:
    return bool(_spec(device).device_type == DEVICE)


def _stays_on_device(enum: int) -> bool:
    """On every device, TensorFlow's own kernels keep int32 in host memory."""
    return enum != tf.int32.as_datatype_enum and not isinstance(to_dtype(enum), ForeignType)


def needs_placing(graph_def: GraphDef) -> bool:
    """A Session may have been told to do without the device."""
    return any(_is_resident(node.device) for node in graph_def.node)


def is_placed(graph_def: GraphDef) -> bool:
    """Grappler comes twice."""
    return any(node.op == kinds.ENCAPSULATE and HOST_INPUTS in node.attr for node in graph_def.node)


class Placer:
    def __init__(self, graph_def: GraphDef) -> None:
        """Changes the graph's devices to those that clustering takes."""
        graph = ProtoGraph.of(map(ProtoNode.read, graph_def.node))
        self._given = {name: (node.op, node.device) for name, node in graph.nodes.items()}
        self._tasks = {
            _beside(device, DEVICE, 0) for _, device in self._given.values() if _is_resident(device)
        }
        numbers: dict[str, int] = {}
        for node in graph.ordered():
            if _is_resident(node.device):
                numbers[node.name] = _spec(node.device).device_index
            elif known := [numbers[ref.node] for ref in node.inputs if ref.node in numbers]:
                numbers[node.name] = known[0]
        for node in graph_def.node:
            if node.name in numbers and _spec(node.device).device_type in (DEVICE, "CPU"):
                if _is_resident(node.device) and _makes_handle(graph.nodes[node.name]):
                    node.attr[WRITTEN_ON].s = _beside(node.device, DEVICE, 0, numbers[node.name]).encode()
                # The device of a write tells normalising that its variable can be updated in place.
                is_write = kinds.writes_variable(node.op) or node.op == "RngReadAndSkip"
                kind = DEVICE if is_write and _is_resident(node.device) else "CPU"
                node.device = _beside(node.device, kind, 0, replica=numbers[node.name])

    def place(self, graph_def: GraphDef) -> GraphDef:
        """Takes the graph that this was made with, or a rewriting of it."""
        graph = ProtoGraph.of(map(ProtoNode.read, graph_def.node))
        library = FunctionLibrary(graph_def.library, private.find_function)
        moved = {node.name for node in graph_def.node if node.op == kinds.ENCAPSULATE and self._suits(node)}
        on_device: set[str] = set()
        for node in graph.ordered():
            if node.name in moved:
                device = _beside(node.device, DEVICE, _spec(node.device).replica or 0)
            else:
                device = self._device_of(graph, node, library, on_device, bool(moved))
            attr = {key: value for key, value in node.attr.items() if key not in ("_class", WRITTEN_ON)}
            graph.add(replace(node, device=device, attr=attr))
            if _is_resident(device):
                on_device.add(node.name)
        for node in [node for node in graph.nodes.values() if is_for_xla(node, library)]:
            lend_variables(graph, node, library)
        if moved:
            write_in_place(graph)
            _label(graph, moved)
        placed = GraphDef(versions=graph_def.versions, library=graph_def.library)
        for node in graph.ordered():
            node.write(placed.node.add())
        return placed

    def _suits(self, cluster: tf.compat.v1.NodeDef) -> bool:
        """Whether the device is the backend that the cluster asks for."""
        options, first = decode(cluster).options, homes[0]
        is_same_gpu = first.name != "GPU" or options.device == first.gpu
        is_there = _beside(cluster.device, DEVICE, 0) in self._tasks
        return is_there and is_same_gpu and (options.backend or get_backend()) == first.name

    def _device_of(
        self,
        graph: ProtoGraph,
        node: ProtoNode,
        library: FunctionLibrary,
        on_device: set[str],
        has_work: bool,
    ) -> str:
        op, given = self._given.get(node.name, ("", ""))
        if op != node.op:
            given = ""
        host = given if given and not _is_resident(given) else _beside(node.device, "CPU", 0)
        inputs, outputs = node.input_types(), node.output_types()
        if is_for_xla(node, library):
            return host
        if node.op == "_Retval" and inputs == [VARIANT]:
            return host  # Keras's `fit` returns its metrics in an optional, which the CPU makes and opens.
        if given and (node.op in _PORTS or callee(node, library) or _is_tied(node)):
            return given
        if RESOURCE in inputs:
            return given or graph.nodes[node.inputs[inputs.index(RESOURCE)].node].device
        if RESOURCE in outputs:
            return given or host
        if node.op in kinds.DATAFLOW:
            # By type alone, so that the nodes of one carried value stay together.
            is_data = node.op != "LoopCond" and _stays_on_device(inputs[0]) and inputs[0] != tf.bool
            return given if given and has_work and is_data else host
        if node.op in _FOLLOW | _MEASURE and inputs:
            count = len(inputs) if node.op in ("IdentityN", "ShapeN") else 1
            if node.inputs[0].node in on_device and all(map(_stays_on_device, inputs[:count])):
                return graph.nodes[node.inputs[0].node].device
        return host


def _makes_handle(node: ProtoNode) -> bool:
    return not node.inputs and node.output_types() == [RESOURCE]


def _is_tied(node: ProtoNode) -> bool:
    """Whether the node means something else on another device, as a collective or a staging area does."""
    definition = op_def(node.op)
    arguments = [*definition.input_arg, *definition.output_arg] if definition else []
    return bool(_TIED.match(node.op)) or any(argument.is_ref for argument in arguments)


def _label(graph: ProtoGraph, clusters: set[str]) -> None:
    """What comes from the host is left for the cluster to upload, since it may need the value there."""
    moves: dict[Ref, Ref] = {}
    for name in sorted(clusters):
        cluster, on_host = graph.nodes[name], []
        for port, (ref, enum) in enumerate(zip(cluster.inputs, cluster.input_types())):
            source = graph.nodes[ref.node]
            is_resident = _is_resident(source.device) and source.op not in _MEASURE and _stays_on_device(enum)
            if not is_resident and ref.node not in clusters:
                on_host.append(port)
        attr = {**cluster.attr, HOST_INPUTS: AttrValue(list={"i": on_host})}
        # A Session reuses a stateful node's kernel for any node of that name.
        digest = hashlib.sha256(repr((on_host, list(cluster.get(UPDATES).list.i))).encode()).hexdigest()
        renamed = graph.fresh(f"{name}_{digest[:8]}")
        graph.add(replace(cluster, name=renamed, attr=attr))
        outputs = [CONTROL, *range(len(cluster.output_types()))]
        moves |= {Ref(name, output): Ref(renamed, output) for output in outputs}
    for name in clusters:
        del graph.nodes[name]
    graph.redirect(moves)
