"""Takes the Sizes out of a finished graph."""

from collections.abc import Mapping
from dataclasses import replace

from tfbridge.ir import Graph, Node, Value
from tfbridge.translate.sizes.padding import plain_type


def with_bounds(graph: Graph, replaced: Mapping[Value, Value] | None = None) -> Graph:
    """The same graph with each padded axis as a plain one. Each value of `replaced` stands in for its key."""
    new: dict[Value, Value] = dict(replaced or {})
    for node in graph.nodes:
        type = plain_type(node.type)
        if type is not node.type or not new.keys().isdisjoint(node.inputs):
            new[node] = Node(node.op, tuple([new.get(x, x) for x in node.inputs]), type, node.origins)
    nodes, inputs, outputs, weights = (
        [new.get(x, x) for x in group] for group in (graph.nodes, graph.inputs, graph.outputs, graph.weights)
    )
    return replace(graph, nodes=nodes, inputs=inputs, outputs=outputs, weights=weights)
