"""Holds a pass to both the structure and the numbers of its result."""

from test.support.numbers import assert_close, draw
from tfbridge.ir import (
    Builder,
    Constant,
    Elementwise,
    Parameter,
    TensorType,
    Value,
    evaluate,
    format_graph,
    verify,
)
from tfbridge.passes import optimize
from tfbridge.passes.engine.splats import is_splat


def build_graph(function, inputs, weights=()):
    """`function(builder, *inputs, *weights)` as a graph, with arrays for its inputs and its weights."""
    arrays, b = draw([*inputs, *weights]), Builder()
    parameters = [b.parameter(f"p{i}", TensorType.of(array)) for i, array in enumerate(arrays)]
    outputs = function(b, *parameters)
    count = len(inputs)
    graph = b.finish(
        parameters[:count], [outputs] if isinstance(outputs, Value) else outputs, parameters[count:]
    )
    verify(graph)
    return graph, arrays[:count], arrays[count:]


def op_names(graph):
    """The graph's work in order, as in "Transpose exp Dot". Parameters, constants and splats are left out."""
    work = (n.op for n in graph.nodes if not isinstance(n.op, Parameter | Constant) and not is_splat(n))
    return " ".join(repr(op.fn) if isinstance(op, Elementwise) else type(op).__name__ for op in work)


def check_pass(function, *inputs, weights=(), step=optimize, ops=None, tolerance=None):
    """Returns the rewritten graph. `ops` is what `op_names` must then say, or ... if nothing may change."""
    graph, inputs, weights = build_graph(function, inputs, weights)
    result = step(graph)
    verify(result)
    for old, new in ((graph.inputs, result.inputs), (graph.weights, result.weights)):
        assert [value.op for value in new] == [value.op for value in old]
    if ops is not None:
        assert op_names(result) == (op_names(graph) if ops is ... else ops), format_graph(result)
    for actual, expected in zip(
        evaluate(result, inputs, weights), evaluate(graph, inputs, weights), strict=True
    ):
        assert_close(actual, expected, tolerance)
    return result
