"""Flattens nested Concats. Each tree is done once from its root, since a loop may nest thousands."""

from tfbridge.ir import Builder, Concat, Graph, Node, Value, merge_origins
from tfbridge.passes.engine.checking import checked
from tfbridge.passes.engine.rebuild import Copies, rebuild, sole_users


@checked
def flatten_concats(graph: Graph) -> Graph:
    concats = [node for node in graph.nodes if isinstance(node.op, Concat)]
    nested = {
        part for node in concats for part in node.inputs if isinstance(part.op, Concat) and part.op == node.op
    }
    inner = nested and nested & sole_users(graph).keys()
    if not inner:
        return graph

    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        if node in inner or inner.isdisjoint(node.inputs):
            return None
        parts, origins, pending = [], [node.origins], list(reversed(node.inputs))
        while pending:
            part = pending.pop()
            if part in inner:
                pending += reversed(part.inputs)
                origins.append(part.origins)
            else:
                parts.append(copies[part])
        b.origins = merge_origins(*origins)
        return b.emit(node.op, *parts)

    return rebuild(graph, build)
