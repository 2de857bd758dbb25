"""The meaning of a graph, computed with NumPy."""

from collections.abc import Callable, Sequence

import numpy as np

from tfbridge.errors import InputError
from tfbridge.ir.graph import Graph, Node, Value
from tfbridge.ir.sources import Check, Parameter
from tfbridge.ir.types import Array


def evaluate_node(node: Node, inputs: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):
        result = np.asarray(node.op.evaluate(*inputs))
    if isinstance(node.op, Check) and not result:
        raise InputError(node.op.message(*inputs[1:]))
    return result


def evaluate(graph: Graph, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> list[Array]:
    """The graph's outputs. They may be views of inputs, of constants or of each other."""
    arrays = dict(zip([*graph.inputs, *graph.weights], [*inputs, *weights], strict=True))
    last_user = {value: node for node in graph.nodes for value in node.inputs}
    outputs = set(graph.outputs)
    for node in graph.nodes:
        if node not in arrays:
            arrays[node] = evaluate_node(node, [arrays[value] for value in node.inputs])
        for value in set(node.inputs) - outputs:
            if last_user[value] is node:
                del arrays[value]
    return [arrays[value] for value in graph.outputs]


def constant_value(
    value: Value, known: dict[Value, Array | None], affords: Callable[[Node], bool] = lambda node: True
) -> Array | None:
    """The array of a value that depends on no parameter, or None. `known` remembers answers between calls.

    A node that `affords` refuses counts as unknown.
    """
    pending = [value]
    while pending:
        node = pending[-1]
        inputs = [known.get(operand) for operand in node.inputs if operand in known]
        if node in known:
            pending.pop()
        elif isinstance(node.op, Parameter) or any(array is None for array in inputs):
            known[node] = None
        elif len(inputs) == len(node.inputs):
            arrays = [array for array in inputs if array is not None]
            known[node] = evaluate_node(node, arrays) if affords(node) else None
        else:
            pending.extend(operand for operand in node.inputs if operand not in known)
    return known[value]
