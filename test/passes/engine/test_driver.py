import numpy as np
import pytest

from test.support.numbers import f32
from test.support.rewrites import build_graph, check_pass, op_names
from tfbridge.ir import Check, Fn, Graph, InvalidIR
from tfbridge.passes import optimize
from tfbridge.passes.engine import driver
from tfbridge.passes.simplify.rules import simplify


def named(b, name):
    b.origins = (name,)
    return b


def test_dead_code_goes_and_unused_parameters_stay():
    def function(b, x, unused, weight):
        b.apply(Fn.LOG, b.add(unused, weight))
        return b.apply(Fn.EXP, x)

    check_pass(function, f32[3], f32[3], weights=[f32[3]], ops="exp")


def test_equal_subexpressions_merge():
    def function(b, x, y):
        return [b.mul(b.sub(x, y), 2), b.mul(b.sub(x, y), 2), b.sub(y, x)]

    check_pass(function, f32[3], f32[3], ops="sub mul sub")


def test_constants_that_are_equal_but_for_their_bits_do_not_merge():
    check_pass(lambda b, x: [b.div(x, 0.0), b.div(x, -0.0)], f32[3], ops="div div")


def test_checks_stay_in_order_and_repeats_merge():
    def function(b, x):
        for message in "bab":
            b.emit(Check((message,)), b.apply(Fn.EQ, x, x))
        return x

    graph = check_pass(function, f32[()], ops="eq Check Check")
    assert [node.op.parts for node in graph.nodes[-2:]] == [("b",), ("a",)]


def test_a_rule_is_tried_again_once_another_user_has_gone():
    def function(b, x, y):
        product = b.product(x, "ik", y, "kj", "ij")
        return b.select(b.constant(True), b.transpose(product, (1, 0)), b.apply(Fn.EXP, product))

    check_pass(function, f32[3, 4], f32[4, 3], step=simplify, ops="Dot")


def test_a_node_takes_the_names_of_those_it_absorbs():
    def function(b, x, y):
        x = named(b, "flip").transpose(x, (1, 0))
        product = named(b, "matmul").product(x, "ik", y, "kj", "ij")
        flat = named(b, "flatten").reshape(product, (15,))
        return [named(b, name).apply(Fn.EXP, flat) for name in ("first", "second")]

    graph = check_pass(function, f32[4, 3], f32[4, 5], ops="BatchMatMulTranspose exp")
    assert [node.origins for node in graph.nodes[2:]] == [("flip", "matmul", "flatten"), ("first", "second")]


def test_a_shared_number_does_not_collect_names():
    def function(b, x):
        return [named(b, str(i)).mul(b.add(x, i + 1), 0.5) for i in range(5)]

    assert max(len(node.origins) for node in check_pass(function, f32[3]).nodes) == 1


@pytest.mark.parametrize(
    "step",
    [
        lambda b, x: b.transpose(x, (1, 2, 0)),
        lambda b, x: b.apply(Fn.SIN, b.transpose(x, (1, 2, 0))),
        lambda b, x: b.concat([x, b.full((1, 3, 4), 2, x.dtype)], 0),
    ],
    ids=["views", "moves", "concats"],
)
def test_long_chains_take_a_few_visits_and_names_for_each_node(step, monkeypatch):
    def function(b, x):
        for i in range(1201):
            x = step(named(b, str(i)), x)
        return x

    visits, visit = [], driver._Sweep._visit
    monkeypatch.setattr(
        driver._Sweep, "_visit", lambda sweep, node: (visits.append(node), visit(sweep, node))
    )
    graph, _, _ = build_graph(function, [f32[2, 3, 4]])
    result = optimize(graph)
    names = [name for node in result.nodes for name in node.origins]
    assert len(visits) < 12 * len(graph.nodes)
    assert set(names) == set(map(str, range(1201)))
    assert len(names) < 3 * len(graph.nodes)
    assert op_names(result).count("Transpose") + op_names(result).count("Concat") == 1


def test_the_verifier_runs_after_each_pass():
    graph, _, _ = build_graph(lambda b, x: b.apply(Fn.EXP, x), [f32[3]])
    with pytest.raises(InvalidIR, match="each parameter"):
        optimize(Graph(graph.nodes, [], graph.outputs))


def test_the_observer_sees_each_pass_by_name():
    graph, _, _ = build_graph(lambda b, x: b.apply(Fn.EXP, x), [f32[3]])
    seen = []
    result = optimize(graph, np.dtype("float16"), lambda *step: seen.append(step))
    assert {"simplify", "lower_precision"} < {name for name, _ in seen}
    assert seen[-1][1] is result
