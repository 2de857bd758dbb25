"""Restores an AddN that Grappler, fearing for memory, has turned into additions to a temporary variable."""

from collections import defaultdict
from collections.abc import Container

from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, alias
from tfbridge.translate import Ref


def restore_sums(graph: ProtoGraph, keep: Container[str]) -> None:
    ends = [node for node in graph.having(("DestroyTemporaryVariable",)) if node.name not in keep]
    readers: dict[str, list[ProtoNode]] = defaultdict(list)
    for node in graph.nodes.values() if ends else ():
        for ref in node.inputs:
            readers[ref.node].append(node)
    for end in ends:
        start = graph.nodes[end.inputs[0].node]
        if start.op != "Assign" or (variable := graph.nodes[start.inputs[0].node]).op != "TemporaryVariable":
            continue
        additions = [node for node in readers[start.name] if node is not end]
        is_private = readers[variable.name] == [start] and all(
            node.op == "AssignAdd" and node.inputs[1].node != start.name and not readers[node.name]
            for node in additions
        )
        if additions and is_private and {node.name for node in additions} <= set(end.controls):
            _restore(graph, variable, start, additions, end.provisional())


def _restore(
    graph: ProtoGraph, variable: ProtoNode, start: ProtoNode, additions: list[ProtoNode], end: ProtoNode
) -> None:
    """Every node keeps its name and its order, since others may wait for it."""
    types = [end.attr["T"].type]
    graph.add(alias(end, variable.name, [], [], variable.controls))
    for node in [start, *additions]:
        graph.add(alias(end, node.name, node.inputs[1:], types, [*node.controls, node.inputs[0].node]))
    starts_empty = graph.nodes[start.inputs[1].node].op == "ZerosLike"
    terms = [Ref(node.name) for node in (additions if starts_empty else [start, *additions])]
    attr = {"T": end.attr["T"], "N": AttrValue(i=len(terms))}
    graph.add(end.derive(end.name, "AddN", *terms, controls=end.controls, **attr))
