"""A graph as text, for people."""

from tfbridge.ir.graph import Graph


def format_graph(graph: Graph) -> str:
    names = {node: f"%{number}" for number, node in enumerate(graph.nodes)}
    lines = []
    for node in graph.nodes:
        operands = "".join(f" {names[value]}" for value in node.inputs)
        origins = f"  # {', '.join(node.origins)}" if node.origins else ""
        lines.append(f"{names[node]}: {node.type} = {node.op}{operands}{origins}")
    lines.append("return " + ", ".join(names[value] for value in graph.outputs))
    return "\n".join(lines)
