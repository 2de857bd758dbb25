import itertools

import numpy as np
import pytest

from test.support.numbers import Random, boolean, c64, f32, i32
from test.support.rewrites import build_graph, check_pass
from tfbridge.errors import InputError
from tfbridge.ir import Check, Combine, Constant, Convolution, Fn, Geometry, Scatter, Window, evaluate
from tfbridge.ir.types import BF16, BOOL, C64, DTYPES, F16, F32, F64, I8, I32, I64, U8
from tfbridge.passes import optimize
from tfbridge.passes.simplify.constants import FOLDING_LIMIT

SPECIAL = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 1.5], F32)


def largest_constant(graph):
    return max(node.size for node in graph.nodes if isinstance(node.op, Constant))


def counting(b, *shape):
    return b.constant(np.arange(np.prod(shape)).reshape(shape), F32)


def test_constants_fold():
    check_pass(
        lambda b, x: b.add(x, b.transpose(b.mul(counting(b, 20, 30), 2), (1, 0))), f32[30, 20], ops="add"
    )


def test_constants_above_the_limit_do_not_fold():
    check_pass(lambda b: b.apply(Fn.NEG, counting(b, FOLDING_LIMIT + 1)), ops="neg")


def test_folding_never_expands_a_constant():
    def function(b):
        row = counting(b, 1, 50)
        return [
            b.apply(Fn.SQRT, b.broadcast(row, (40, 50))),
            b.emit(Window(1, 20), row),
            b.add(row, counting(b, 40, 1)),
            b.transpose(b.add(b.full((70, 80), 2, F32), 3), (1, 0)),
        ]

    assert largest_constant(check_pass(function)) == 50


def test_a_uniform_constant_becomes_a_splat():
    assert largest_constant(check_pass(lambda b: b.constant(np.full((30, 30), np.nan, F32)))) == 1
    assert largest_constant(check_pass(lambda b: b.constant([0.0, -0.0, 0.0], F32))) == 3


def check_below(b, limit):
    below = b.apply(Fn.LT, b.iota((100,), 0), limit)
    b.emit(Check(("too large",)), b.reduce(Combine.MIN, below, [0], keep_dims=False))
    return []


def test_a_check_that_holds_goes():
    check_pass(lambda b: check_below(b, 100), ops="")


def test_a_check_that_fails_still_fails_when_run():
    graph = optimize(build_graph(lambda b: check_below(b, 99), [])[0])
    with pytest.raises(InputError, match="too large"):
        evaluate(graph, [])


def test_no_work_on_empty_tensors_remains():
    def function(b, empty, x, filters, indices):
        b.emit(Check(("saw ", " and ", ".")), b.reduce(Combine.MAX, b.cast(x, BOOL), [0, 1], False), empty, x)
        return [
            b.apply(Fn.EXP, b.transpose(empty, (1, 0))),
            *(b.reduce(combine, empty, [0]) for combine in Combine),
            b.product(empty, "ki", empty, "kj", "ij"),
            b.pad(empty, (1, 0), (1, 0), 7),
            b.emit(b.concat([x, x], 0).op, empty, x),
            b.emit(Scatter(Combine.SUM, 0), x, indices, empty),
            b.emit(Convolution(Geometry((1,), (1,), (1,), (1,))), b.reshape(empty, (1, 0, 3)), filters),
            b.mul(b.slice_axis(x, 1, range(0)), 2),
        ]

    graph = check_pass(
        function, f32[0, 3], f32[2, 3], f32[1, 3, 2], i32[0, 3], ops="Cast Reduce Reshape Check"
    )
    assert all(value.size for node in graph.nodes for value in node.inputs)
    assert next(node.op.parts for node in graph.nodes if isinstance(node.op, Check)) == ("saw [] and ", ".")


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda b, x: b.div(b.mul(1, b.mul(x, 1)), 1), SPECIAL),
        (lambda b, x: b.sub(b.add(x, -0.0), 0), SPECIAL),
        (lambda b, x: b.apply(Fn.NEG, b.apply(Fn.NEG, x)), SPECIAL),
        (lambda b, x: b.select(b.constant(False), b.apply(Fn.EXP, x), x), SPECIAL),
        (lambda b, x: b.apply(Fn.IMAG, b.apply(Fn.COMPLEX, b.mul(x, x), x)), SPECIAL),
        (lambda b, x: b.apply(Fn.CONJ, b.apply(Fn.CONJ, x)), c64[3]),
        (lambda b, x: b.add(0, x), i32[3]),
        (lambda b, x: b.apply(Fn.AND, x, True), boolean[3]),
    ],
)
def test_exact_identities(function, x):
    check_pass(function, x, ops="", tolerance=0)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda b, x: b.mul(x, 0), SPECIAL),
        (lambda b, x: b.sub(x, x), SPECIAL),
        (lambda b, x: b.div(1, b.add(x, 0)), SPECIAL),
        (lambda b, x: b.sub(0, x), SPECIAL),
        (lambda b, x: b.add(b.add(x, 1e8), -1e8), SPECIAL),
        (lambda b, x: b.mul(x, 1), c64[3]),
        (lambda b, x: b.apply(Fn.AND, x, 1), i32[9]),
    ],
)
def test_inexact_identities_are_not_used(function, x):
    check_pass(function, x, ops=..., tolerance=0)


@pytest.mark.parametrize(
    ("dtype", "through", "ops"),
    [(F16, F32, ""), (U8, F16, ""), (I32, F64, ""), (F32, C64, ""), (BOOL, I8, "")]
    + [
        (*pair, "Cast Cast")
        for pair in [(F32, F16), (BF16, F16), (F16, BF16), (I64, F64), (I8, U8), (C64, F64)]
    ],
    ids=str,
)
def test_a_cast_there_and_back_goes_only_if_it_loses_nothing(dtype, through, ops):
    check_pass(lambda b, x: b.cast(b.cast(x, through), dtype), Random(dtype)[9], ops=ops, tolerance=0)


@pytest.mark.parametrize("dtype", sorted(DTYPES, key=str), ids=str)
def test_every_chain_of_two_casts_keeps_its_numbers(dtype):
    def function(b, x):
        return [b.cast(b.cast(x, middle), last) for middle, last in itertools.product(DTYPES, repeat=2)]

    check_pass(function, np.array([0, 1, 3.3, 100.7, 127]).astype(dtype), tolerance=0)


def test_pointwise_work_comes_before_the_broadcast():
    def function(b, row, column):
        row = b.broadcast(row, (7, 4, 5))
        return b.apply(Fn.EXP, b.add(row, column))

    graph = check_pass(function, f32[1, 1, 5], f32[1, 4, 1], ops="Broadcast Broadcast add exp Broadcast")
    assert graph.outputs[0].inputs[0].shape == (1, 4, 5)


def test_nested_concats_flatten_unless_shared_or_across():
    check_pass(lambda b, x, y: b.concat([b.concat([x, y], 0), x], 0), f32[2, 2], f32[3, 2], ops="Concat")
    check_pass(lambda b, x: b.concat([b.concat([x, x], 1)] * 2, 0), f32[2, 2], ops=...)
    check_pass(lambda b, x: [inner := b.concat([x, x], 0), b.concat([inner, x], 0)], f32[2, 2], ops=...)


@pytest.mark.parametrize(
    ("picked", "ops"),
    [
        (range(2, 6), ""),
        (range(5, 1, -2), "Slice"),
        (range(1, 6), "Slice Concat"),
        (range(1, 8), "Concat Slice"),
        (range(0, 6, 2), "Concat Slice"),
    ],
)
def test_a_slice_of_a_concat_reads_its_parts(picked, ops):
    check_pass(
        lambda b, *xs: b.slice_axis(b.concat(xs, 1), 1, picked), f32[3, 2], f32[3, 4], f32[3, 3], ops=ops
    )


def test_slices_merge():
    def function(b, x):
        return b.slice_axis(b.slice_axis(x, 0, range(18, 0, -2)), 0, range(7, -1, -3))

    check_pass(function, f32[20], ops="Slice")
    check_pass(lambda b, x: b.slice(b.slice(x, [range(4, -1, -1)]), [range(4, -1, -1)]), f32[5], ops="")
