"""Copies a graph node by node, for passes that plan on the whole graph or change types."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from tfbridge.ir import Builder, Graph, Node, Op, Value
from tfbridge.passes.engine.dead_code import remove_dead_code

Copies = Mapping[Value, Value]
Build = Callable[[Builder, Node, Copies], Value | None]


def rebuild(graph: Graph, build: Build) -> Graph:
    """`build` gets each old node and the copies of the earlier ones. It returns None for a plain copy."""
    b = Builder()
    copies: dict[Value, Value] = {}
    for node in graph.nodes:
        b.origins = node.origins
        copy = build(b, node, copies)
        if copy is None:
            copy = Node(node.op, tuple(copies[value] for value in node.inputs), node.type, node.origins)
            b.nodes.append(copy)
        copies[node] = copy
    ports = ([copies[value] for value in group] for group in (graph.inputs, graph.outputs, graph.weights))
    return remove_dead_code(replace(b.finish(*ports), updates=graph.updates))


def rebuild_each(graph: Graph, op: type[Op], build: Build) -> Graph:
    """`rebuild`, with `build` asked only about nodes of one op."""
    if not any(isinstance(node.op, op) for node in graph.nodes):
        return graph
    return rebuild(graph, lambda b, node, copies: build(b, node, copies) if isinstance(node.op, op) else None)


def sole_users(graph: Graph) -> dict[Value, Node]:
    """The user of each value that is read once and is not an output."""
    outputs = set(graph.outputs)
    return {
        value: users[0] for value, users in graph.users().items() if len(users) == 1 and value not in outputs
    }
