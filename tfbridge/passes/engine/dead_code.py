"""Removes nodes that no output and no Check needs."""

from dataclasses import replace

from tfbridge.ir import Check, Control, Graph, Node, Parameter


def is_always_kept(node: Node) -> bool:
    return isinstance(node.op, (Check, Parameter)) or (isinstance(node.op, Control) and node.op.has_checks)


def remove_dead_code(graph: Graph) -> Graph:
    live = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in live or is_always_kept(node):
            live.add(node)
            live.update(node.inputs)
    if len(live) == len(graph.nodes):
        return graph
    return replace(graph, nodes=[node for node in graph.nodes if node in live])
