"""The passes on loops and branches."""

import numpy as np
import pytest

from test.support.control import branch, loop, random_nest
from test.support.numbers import assert_close, draw, f32
from test.support.rewrites import build_graph, check_pass, op_names
from tfbridge.ir import BatchMatMulTranspose, Check, Control, DynamicSlice, Fn, evaluate, verify
from tfbridge.ir.types import F32, I32
from tfbridge.passes import optimize, split_weight_work
from tfbridge.runtime.checks import Checks


@pytest.mark.parametrize("seed", range(25))
def test_random_nests_keep_their_meaning(seed):
    graph = random_nest(seed)
    prepare, main = split_weight_work(optimize(graph))
    verify(main)
    *tables, weight = draw([f32[4, 3]] * 3, seed)
    for count in range(4):
        inputs = [*tables, np.int32(count)]
        actual = evaluate(main, inputs, [weight, *evaluate(prepare, [], [weight])])
        for ours, expected in zip(actual, evaluate(graph, inputs, [weight]), strict=True):
            assert_close(ours, expected)


def counting(b, limit, step, carried, invariants=(), turns=None):
    """A loop whose `step(builder, i, *carried, *invariants)` gives the next values."""

    def body(b, i, *values):
        following = b.add(i, 1)
        return following, *step(b, i, *values[:-1]), b.apply(Fn.LT, following, values[-1])

    zero = b.constant(0, I32)
    starts = b.apply(Fn.LT, zero, limit)
    return loop(b, body, [zero, *carried], [*invariants, limit], starts=starts, turns=turns)[1:]


def dot(b, x, y):
    return b.product(x, "ik", y, "kj", "ij")


def inner_graphs(graph):
    return [inner for node in graph.nodes if isinstance(node.op, Control) for inner in node.op.graphs]


def test_what_is_dead_equal_or_unchanged_is_not_carried():
    def step(b, i, used, twin, unchanged, dead):
        return b.add(used, unchanged), b.add(twin, unchanged), unchanged, b.mul(dead, used)

    graph = check_pass(lambda b, x, y, n: counting(b, n, step, [x, x, y, y])[:3], f32[3], f32[3], np.int32(4))
    (body,) = inner_graphs(graph)
    assert len(body.updates) == 2 and op_names(body) == "add add lt"


def test_products_with_weights_are_joined_and_the_joining_is_work_on_weights():
    def step(b, i, x, query, key):
        return [b.apply(Fn.TANH, b.mul(dot(b, x, query), dot(b, x, key)))]

    def function(b, x, n, query, key):
        return counting(b, n, step, [x], [query, key])

    prepare, main = split_weight_work(check_pass(function, f32[2, 4], np.int32(3), weights=[f32[4, 4]] * 2))
    (body,) = inner_graphs(main)
    assert "Concat" in op_names(prepare) and [weight.size for weight in body.weights] == [32]


def test_only_work_on_weights_leaves_a_branch():
    def taken(b, x, weight):
        return [dot(b, b.apply(Fn.EXP, x), b.apply(Fn.SIN, weight))]

    def function(b, x, index, weight):
        return branch(b, index, [taken, lambda b, x, weight: [b.add(x, 1)]], [x, weight])

    graph = check_pass(function, f32[2, 4], np.int32(0), weights=[f32[4, 4]], ops="sin Case Result")
    assert list(map(op_names, inner_graphs(graph))) == ["exp Dot", "add"]


def test_a_judge_hears_of_the_outer_weights_that_a_body_assumes_something_of():
    def step(b, i, x, scale, weight):
        return [b.apply(Fn.TANH, b.mul(dot(b, x, weight), scale))]

    def function(b, x, n, unused, weight, scale):
        return counting(b, n, step, [x], [b.apply(Fn.EXP, scale), weight])

    graph, _, weights = build_graph(function, [f32[2, 4], np.int32(3)], [f32[1], f32[4, 4], f32[4]])
    asked = []
    refused = optimize(graph, judge=lambda assumption: bool(asked.append(assumption)))
    assert {source for each in asked for source in each.sources} == {1, 2}
    assert asked[0].holds([weights[source] for source in asked[0].sources])
    assert ["mul" in op_names(inner_graphs(each)[0]) for each in (refused, optimize(graph))] == [True, False]


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("turns", [0, 4, 6, 9])
def test_products_outside_the_recurrence_are_done_for_all_turns_at_once(turns, inside):
    """Beyond the table's end a start is clamped, so that several turns read the last row."""

    def step(b, i, state, total, rows, weight):
        row = b.reshape(b.emit(DynamicSlice((0,), (1, 2, 3), inside), rows, i), (2, 3))
        state = b.apply(Fn.TANH, b.add(state, dot(b, row, weight)))
        return state, b.add(total, b.product(row, "ki", state, "kj", "ij"))

    def function(b, rows, n, weight):
        return counting(b, n, step, [b.full((2, 3), 0, F32), weight], [rows, weight])

    rows, turns = f32[6, 2, 3].draw(0), min(turns, 6) if inside else turns
    rows[turns:] = np.nan
    (body,) = inner_graphs(check_pass(function, rows, np.int32(turns), weights=[f32[3, 3]]))
    assert sum(isinstance(node.op, BatchMatMulTranspose) for node in body.nodes) == (not inside)


def test_a_check_in_a_loop_stops_it_and_tells_of_the_first_failure():
    def step(b, i, x):
        b.emit(Check(("turn ", " failed")), b.apply(Fn.LT, x, 3), i)
        return [b.add(x, 1)]

    inputs = [np.float32(0), np.int32(2**31 - 1)]
    checks = Checks(optimize(build_graph(lambda b, x, n: counting(b, n, step, [x]), inputs)[0]))
    assert evaluate(checks.with_verdict(), inputs) == [4, False]
    assert str(checks.failure(evaluate(checks.details(), inputs))) == "turn 3 failed"
