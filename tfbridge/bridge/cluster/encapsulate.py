"""The node that stands for a cluster, and how the cluster is written into it.

The op has the inputs `args: Targs` and `weights: Tweights` and the outputs `results: Tout`. Its attribute
`cluster` is one line of JSON and then a GraphDef, so a rewritten graph needs nothing but itself.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, types_attr
from tfbridge.bridge.graph.library import (
    FunctionLibrary,
    bare,
    body_names,
    define_bodies,
    define_function,
    result_types,
)
from tfbridge.bridge.graph.nodes import format_input, parse_input
from tfbridge.bridge.graph.subgraphs import to_subgraph
from tfbridge.errors import UnsupportedError
from tfbridge.runtime.options import Options
from tfbridge.translate import Ref, Subgraph

OP = kinds.ENCAPSULATE
VERSION = 1
CONSTANT_WEIGHTS = "_tfbridge_constant_weights"
"""The attribute that lists which of an encapsulate node's weights are Consts."""


class Original(NamedTuple):
    """A cluster as TensorFlow can run it. Feeds are the op's args and then its weights."""

    graph_def: GraphDef
    feeds: list[str]
    fetches: list[str]
    targets: list[str]


@dataclass(frozen=True, eq=False)
class Encapsulated:
    key: str
    """Equal for equal clusters with equal options."""
    options: Options
    _header: dict = field(repr=False)
    _graph: bytes = field(repr=False)

    def _read(self) -> ProtoGraph:
        graph_def = GraphDef.FromString(self._graph)
        graph = ProtoGraph.of(map(ProtoNode.read, graph_def.node))
        graph.arguments = self._header["args"] + self._header["weights"]
        graph.results = list(map(parse_input, self._header["results"]))
        return _with_bodies(graph, FunctionLibrary(graph_def.library))

    @cached_property
    def subgraph(self) -> Subgraph:
        subgraph = to_subgraph(self._read(), self._header["weights"])
        return replace(subgraph, updates=dict(self._header.get("updates", ())))

    def original(self) -> Original:
        feeds = [f"{name}:0" for name in self._header["args"] + self._header["weights"]]
        if self._header.get("for_xla"):
            return _as_xla_call(replace(self._read(), targets=self._header["targets"]), feeds)
        fetches = [f"{ref.node}:{ref.output}" for ref in map(parse_input, self._header["results"])]
        return Original(GraphDef.FromString(self._graph), feeds, fetches, list(self._header["targets"]))


def _as_xla_call(cluster: ProtoGraph, feeds: list[str]) -> Original:
    """The ops of a function with `jit_compile=True` may have no kernel outside XLA."""
    functions: dict[str, FunctionDef] = {}
    name = define_function(cluster, functions)
    functions[name].attr[kinds.MUST_COMPILE].b = functions[name].attr["_noinline"].b = True
    arguments = [cluster.nodes[each] for each in cluster.arguments]
    attr = {
        "f": AttrValue(func={"name": name}),
        "Tin": types_attr(node.attr["dtype"].type for node in arguments),
        "Tout": types_attr(result_types(cluster)),
        kinds.MUST_COMPILE: AttrValue(b=True),
    }
    call = ProtoNode(
        cluster.fresh("jit_compile"), "StatefulPartitionedCall", tuple(map(Ref, cluster.arguments)), attr=attr
    )
    graph_def = GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
    graph_def.library.function.extend(functions.values())
    for node in [*arguments, call]:
        node.write(graph_def.node.add())
    return Original(graph_def, feeds, [f"{call.name}:{i}" for i in range(len(cluster.results))], [call.name])


def _is_for_xla(cluster: ProtoGraph) -> bool:
    work = (node for node in cluster.nodes.values() if kinds.is_compute(node.op))
    return all(any(whole.for_xla for whole in node.stands_for) for node in work)


def _with_bodies(graph: ProtoGraph, library: FunctionLibrary) -> ProtoGraph:
    for node in graph.having(kinds.STRUCTURED):
        bodies = (library.body(name) or ProtoGraph({}) for name in body_names(node))
        graph.add(replace(node, bodies=tuple(_with_bodies(body, library) for body in bodies)))
    return graph


def encode(
    cluster: ProtoGraph, weight_count: int, options: Options, updates: Mapping[int, str] | None = None
) -> dict[str, AttrValue]:
    """The attributes for a cluster whose last `weight_count` arguments are weights."""
    graph_def = GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
    functions: dict[str, FunctionDef] = {}
    for node in cluster.nodes.values():
        define_bodies(bare(node), functions).write(graph_def.node.add())
    graph_def.library.function.extend(functions.values())
    split = len(cluster.arguments) - weight_count
    header = {
        "version": VERSION,
        "options": asdict(options),
        "args": cluster.arguments[:split],
        "weights": cluster.arguments[split:],
        "results": list(map(format_input, cluster.results)),
        "updates": sorted((updates or {}).items()),
        "targets": cluster.targets,
        "for_xla": _is_for_xla(cluster),
    }
    types = [cluster.nodes[name].attr["dtype"].type for name in cluster.arguments]
    content = json.dumps(header).encode() + b"\n" + graph_def.SerializeToString(deterministic=True)
    return {
        "Targs": types_attr(types[:split]),
        "Tweights": types_attr(types[split:]),
        "Tout": types_attr(result_types(cluster)),
        "cluster": AttrValue(s=content),
    }


def decode(node: NodeDef) -> Encapsulated:
    content = node.attr["cluster"].s
    line, _, graph = content.partition(b"\n")
    try:
        header = json.loads(line)
        version = header["version"]
    except (ValueError, KeyError, TypeError):
        raise UnsupportedError(f"'{node.name}' does not hold a tfbridge cluster.") from None
    if version != VERSION:
        raise UnsupportedError(
            f"'{node.name}' was written by another version of tfbridge. Rewrite the graph again."
        )
    return Encapsulated(hashlib.sha256(content).hexdigest(), Options(**header["options"]), header, graph)
