"""What a value depends on, and so how often it has to be computed."""

from tfbridge.ir import Check, Control, Graph, Parameter, Value


def weight_only(graph: Graph) -> set[Value]:
    """The values that follow from weights and constants alone."""
    values = set(graph.weights)
    for node in graph.nodes:
        if values.issuperset(node.inputs) and not isinstance(node.op, Check | Control | Parameter):
            values.add(node)
    return values
