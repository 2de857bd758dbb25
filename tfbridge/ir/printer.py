"""A graph as text, for people."""

import textwrap

from tfbridge.ir.control import Control
from tfbridge.ir.graph import Graph


def format_graph(graph: Graph) -> str:
    names = {node: f"%{number}" for number, node in enumerate(graph.nodes)}
    lines = []
    for node in graph.nodes:
        operands = "".join(f" {names[value]}" for value in node.inputs)
        origins = f"  # {', '.join(node.origins)}" if node.origins else ""
        lines.append(f"{names[node]}: {node.type} = {node.op}{operands}{origins}")
        for inner in node.op.graphs if isinstance(node.op, Control) else ():
            lines.append(textwrap.indent(_format_inner(inner), "    "))
    lines.append("return " + ", ".join(names[value] for value in graph.outputs))
    return "\n".join(lines)


def _format_inner(graph: Graph) -> str:
    """Its names are its own, so a first line says which of them the operands become."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    ports = ", ".join(f"%{numbers[value]}" for value in (*graph.inputs, *graph.weights))
    return f"given {ports}\n{format_graph(graph)}"
