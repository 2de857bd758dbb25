"""The last touches to new encapsulate nodes, for the sake of their kernels."""

import hashlib
from collections.abc import Collection

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfbridge.bridge.cluster.encapsulate import CONSTANT_WEIGHTS
from tfbridge.bridge.graph.nodes import parse_input


def label_clusters(graph_def: GraphDef, names: Collection[str]) -> None:
    """Change the named nodes in place."""
    nodes = {node.name: node for node in graph_def.node}
    clusters = [nodes[name] for name in names if name in nodes]
    for cluster in clusters:
        _list_constant_weights(cluster, nodes)
    _name_by_content(graph_def, clusters)


def _list_constant_weights(cluster: NodeDef, nodes: dict[str, NodeDef]) -> None:
    first, count = (len(cluster.attr[name].list.type) for name in ("Targs", "Tweights"))
    for index, text in enumerate(cluster.input[first : first + count]):
        source = nodes[parse_input(text).node]
        while source.op in ("Identity", "Enter"):
            source = nodes[parse_input(source.input[0]).node]
        if source.op == "Const":
            cluster.attr[CONSTANT_WEIGHTS].list.i.append(index)


def _name_by_content(graph_def: GraphDef, clusters: list[NodeDef]) -> None:
    """A Session reuses a stateful node's kernel for any node of that name, in any of its fetch sets."""
    renamed = {}
    for cluster in clusters:
        digest = hashlib.sha256(cluster.attr["cluster"].s).hexdigest()
        renamed[cluster.name] = f"{cluster.name}_{digest[:16]}"
        cluster.name = renamed[cluster.name]
    for node in graph_def.node:
        for position, text in enumerate(node.input):
            if (name := parse_input(text).node) in renamed:
                node.input[position] = text.replace(name, renamed[name], 1)
