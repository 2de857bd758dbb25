"""The verifier, the printer and evaluation of whole graphs."""

from dataclasses import replace

import numpy as np
import pytest

from tfbridge.errors import InputError
from tfbridge.ir import (
    Builder,
    Check,
    Fn,
    InvalidIR,
    TensorType,
    constant_value,
    evaluate,
    format_graph,
    verify,
)
from tfbridge.ir.types import F32, I32


@pytest.fixture
def graph():
    b = Builder()
    x = b.parameter("x", TensorType(F32, (2, 3)))
    b.origins = ("layer/flip", "layer/exp")
    return b.finish([x], [b.apply(Fn.EXP, b.transpose(x, (1, 0))), x])


def test_a_graph_prints_a_line_for_each_node(graph):
    assert format_graph(graph).splitlines() == [
        "%0: float32[2,3] = Parameter('x')",
        "%1: float32[3,2] = Transpose(perm=(1, 0)) %0  # layer/flip, layer/exp",
        "%2: float32[3,2] = Elementwise(fn=exp) %1  # layer/flip, layer/exp",
        "return %2, %0",
    ]


def test_the_verifier_names_each_fault(graph):
    verify(graph)
    x, flipped, result = graph.nodes
    faults = {
        "appears once": replace(graph, nodes=[x, flipped, flipped, result]),
        "before their users": replace(graph, nodes=[x, result, flipped]),
        "type that its op infers": replace(graph, nodes=[*graph.nodes, replace(result, type=x.type)]),
        "one input or one weight": replace(graph, weights=[x]),
        "outputs are in the graph": replace(graph, nodes=[x, flipped]),
    }
    for rule, broken in faults.items():
        with pytest.raises(InvalidIR, match=rule):
            verify(broken)


def test_a_failed_check_reports_its_values():
    b = Builder()
    x = b.parameter("x", TensorType(I32, ()))
    b.emit(Check(("index ", " is negative")), b.apply(Fn.GE, x, 0), x)
    graph = b.finish([x], [x])
    assert evaluate(graph, [np.int32(3)]) == [3]
    with pytest.raises(InputError, match=r"^index -3 is negative$"):
        evaluate(graph, [np.int32(-3)])


def test_a_constant_is_found_at_any_depth_and_never_past_a_parameter():
    b = Builder()
    total = b.constant(0, I32)
    for _ in range(3000):
        total = b.add(total, 1)
    assert constant_value(total, {}) == 3000
    assert constant_value(b.add(total, b.parameter("x", total.type)), {}) is None
