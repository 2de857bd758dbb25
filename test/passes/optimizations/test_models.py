"""The rewrites for whole models, and what is left of them at each call once weight work is split off."""

import numpy as np
import pytest

from test.support.numbers import TOLERANCES, assert_close, f16, f32, f64, i32
from test.support.rewrites import build_graph, check_pass, op_names
from tfbridge.ir import (
    BatchMatMulTranspose,
    Check,
    Combine,
    Convolution,
    Convolving,
    Fn,
    Geometry,
    Window,
    evaluate,
)
from tfbridge.ir.types import BF16, F16, F32, F64
from tfbridge.passes import optimize, pad_channels, split_weight_work, structural_keys

PRODUCT = "BatchMatMulTranspose"


def conv(b, image, filters, stride=1, padding=0, groups=1):
    return b.emit(
        Convolution(Geometry((stride,) * 2, (1, 1), (padding,) * 2, (0, padding), groups)), image, filters
    )


def dense(b, x, weight):
    rows = range(x.rank - 1)
    return b.product(x, [*rows, "k"], weight, "kj", [*rows, "j"])


def batch_norm(b, x, mean, variance, gamma, beta):
    return b.add(
        b.mul(gamma, b.div(b.sub(x, mean), b.apply(Fn.SQRT, b.add(b.apply(Fn.ABS, variance), 1)))), beta
    )


def check_per_call(function, *inputs, weights, ops, tolerance=None):
    """`ops` is the work that remains in each call. Returns the two halves."""
    graph = check_pass(function, *inputs, weights=weights, tolerance=tolerance)
    prepare, main = split_weight_work(graph)
    assert op_names(main) == ops
    assert not prepare.inputs
    assert [value.op for value in main.weights[: len(weights)]] == [value.op for value in graph.weights]
    _, inputs, weights = build_graph(function, inputs, weights)
    results = evaluate(main, inputs, [*weights, *evaluate(prepare, [], weights)])
    for actual, expected in zip(results, evaluate(graph, inputs, weights), strict=True):
        assert_close(actual, expected, 0)
    return prepare, main


@pytest.mark.parametrize("groups", [1, 3])
def test_bias_and_batch_norm_fold_into_the_filters(groups):
    def function(b, image, filters, bias, *statistics):
        return batch_norm(b, b.add(conv(b, image, filters, groups=groups), bias), *statistics)

    weights = [f32[3, 3, 3 // groups, 6], *[f32[6]] * 5]
    check_per_call(function, f32[2, 8, 8, 3], weights=weights, ops="Reshape Broadcast Convolution add")


def test_a_float32_batch_norm_folds_into_float16_filters():
    def function(b, image, filters, bias, *statistics):
        x = b.add(conv(b, image, b.cast(filters, F16)), b.cast(bias, F16))
        return b.cast(batch_norm(b, b.cast(x, F32), *statistics), F16)

    weights = [f32[3, 3, 8, 16], *[f32[16]] * 5]
    check_per_call(function, f16[2, 8, 8, 8], weights=weights, ops="Reshape Broadcast Convolution add")


def test_batch_norm_folds_through_a_transpose():
    def function(b, image, filters, *statistics):
        return batch_norm(b, b.transpose(conv(b, image, filters), (0, 3, 1, 2)), *statistics)

    weights = [f32[3, 3, 3, 6], *[f32[6, 1, 1]] * 4]
    check_per_call(
        function, f32[2, 8, 8, 3], weights=weights, ops="Reshape Broadcast Convolution add Transpose"
    )


def test_a_scale_folds_into_either_operand_of_a_product():
    check_per_call(
        lambda b, x, w, s: b.mul(dense(b, x, w), s), f32[4, 4], weights=[f32[4, 4], f32[4]], ops="Dot"
    )
    check_per_call(
        lambda b, x, w, s: b.mul(dense(b, w, x), s), f32[4, 4], weights=[f32[4, 4], f32[4, 1]], ops="Dot"
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x, y, w, s: b.mul(dense(b, x, y), s),
        lambda b, x, y, w, s: b.mul(dense(b, x, w), y),
        lambda b, x, y, w, s: b.mul(dense(b, w, x), s),
        lambda b, x, y, w, s: b.div(s, dense(b, x, w)),
        lambda b, x, y, w, s: b.sub(s, b.add(dense(b, x, w), 2)),
        lambda b, x, y, w, s: b.mul(b.add(dense(b, x, w), s), np.inf),
        lambda b, x, y, w, s: [z := dense(b, x, w), b.mul(z, s)],
        lambda b, x, y, w, s: b.mul(b.cast(dense(b, b.cast(x, F16), b.cast(w, F16)), F32), s),
    ],
    ids=["no weight", "scale varies", "along rows", "divisor", "negated", "infinite", "shared", "stays wide"],
)
def test_scales_that_must_not_fold(function):
    check_pass(function, f32[4, 4], f32[4, 4], weights=[f32[4, 4], f32[1, 4]], ops=..., tolerance=0)


def test_zero_padding_folds_into_the_convolution():
    def padded(before, fill=0, between=()):
        return lambda b, x, w: conv(b, b.pad(x, before, (0, 1, 2, 0), fill, between), w, stride=2, padding=1)

    def channels_first(b, x, w):
        return conv(b, b.transpose(b.pad(x, (0, 0, 1, 2), (0, 0, 3, 0)), (0, 2, 3, 1)), w)

    operands = f32[2, 3, 7, 3], f32[3, 3, 3, 4]
    check_pass(padded((0, 3, 0, 0)), *operands, ops="Convolution")
    check_pass(channels_first, *operands, ops="Transpose Convolution")
    for other in padded((0, 3, 0, 0), fill=1), padded((1, 3, 0, 0)), padded((0,) * 4, between=(0, 1, 0, 0)):
        check_pass(other, *operands, ops=...)


def test_a_one_tap_convolution_is_a_product():
    image, filters = f32[2, 7, 6, 4], f32[1, 1, 4, 6]
    check_pass(conv, image, filters, ops=PRODUCT)
    check_pass(lambda b, x, w: conv(b, x, w, stride=2), image, filters, ops="Slice " + PRODUCT)
    check_pass(lambda b, x, w: conv(b, x, w, padding=1), image, filters, ops=...)
    check_pass(lambda b, x, w: conv(b, x, w, groups=2), image, f32[1, 1, 2, 6], ops=...)


def test_channels_are_padded_in_half_types_only():
    graph = check_pass(conv, f16[1, 5, 5, 3], weights=[f16[3, 3, 3, 10]], step=pad_channels)
    assert [weight.shape for weight in split_weight_work(graph)[0].outputs] == [(3, 3, 8, 16)]
    check_pass(conv, f32[1, 5, 5, 3], f32[3, 3, 3, 10], step=pad_channels, ops=...)
    check_pass(conv, f16[1, 5, 5, 8], f16[3, 3, 8, 16], step=pad_channels, ops=...)
    check_pass(
        lambda b, x, w: conv(b, x, w, groups=3), f16[1, 5, 5, 3], f16[3, 3, 1, 3], step=pad_channels, ops=...
    )


def test_products_of_one_operand_join_with_their_biases():
    def function(b, x, *weights):
        pairs = zip(weights[:3], weights[3:])
        return [b.add(dense(b, x, b.mul(weight, 2)), bias) for weight, bias in pairs]

    weights = [f32[4, 6], f32[4, 2], f32[4, 2], f32[6], f32[2], f32[2]]
    ops = f"{PRODUCT} Broadcast add" + " Slice Reshape" * 3
    check_per_call(function, f32[2, 3, 4], weights=weights, ops=ops)


def test_products_that_split_heads_join():
    def function(b, x, first, second, bias):
        return [b.add(b.product(x, "bsk", w, "khd", "bhsd"), bias) for w in (first, second)]

    graph = check_pass(function, f32[2, 3, 4], weights=[f32[4, 2, 5], f32[4, 2, 5], f32[2, 1, 5]])
    assert op_names(graph).count(PRODUCT) == op_names(graph).count("add") == 1


def test_products_join_when_only_one_has_a_bias():
    def function(b, x, first, second, bias):
        return [b.add(dense(b, x, first), bias), dense(b, x, second)]

    graph = check_pass(function, f32[3, 4], weights=[f32[4, 5], f32[4, 5], f32[5]])
    assert op_names(graph).split().count(PRODUCT) == op_names(graph).split().count("add") == 1


def test_products_that_must_not_join():
    check_pass(
        lambda b, x, y, w: [dense(b, x, y), dense(b, x, w)],
        f32[4, 4],
        f32[4, 4],
        weights=[f32[4, 4]],
        ops=...,
    )
    check_pass(
        lambda b, x, v, w: [dense(b, x, v), dense(b, w, x)], f32[4, 4], weights=[f32[4, 4]] * 2, ops=...
    )


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_only_products_and_convolutions_take_the_compute_dtype(dtype):
    def function(b, image, double, filters, weight):
        x = dense(b, b.reshape(conv(b, image, filters), (2, 72)), weight)
        return [b.reduce(Combine.SUM, b.mul(x, x), [1]), dense(b, double, double)]

    weights = [f32[3, 3, 8, 8], f32[72, 50]]
    inputs = f32[2, 5, 5, 8], f64[3, 3]
    graph = check_pass(
        function, *inputs, weights=weights, step=lambda g: optimize(g, dtype), tolerance=TOLERANCES[dtype]
    )
    _, main = split_weight_work(graph)
    assert op_names(main) == f"Cast Convolution {PRODUCT} Cast mul Reduce Dot"
    assert [n.dtype for n in main.nodes if isinstance(n.op, Convolving | BatchMatMulTranspose)] == [
        dtype,
        dtype,
        F64,
    ]


def test_views_of_weights_are_read_in_place():
    def function(b, x, w):
        return b.add(x, b.transpose(b.slice_axis(w, 0, range(3)), (1, 0)))

    prepare, _ = check_per_call(
        function, f32[2, 4, 3], weights=[f32[5, 4]], ops="Slice Transpose Reshape Broadcast add"
    )
    assert not prepare.outputs


def test_transposed_filters_are_prepared():
    def function(b, x, w):
        return conv(b, x, b.transpose(w, (2, 3, 1, 0)))

    check_per_call(function, f32[1, 5, 5, 2], weights=[f32[4, 2, 3, 3]], ops="Convolution")


def test_work_that_expands_weights_stays_in_the_call():
    def function(b, indices, w):
        one_hot = b.apply(Fn.EQ, b.iota((6, 50), 1), b.apply(Fn.ABS, indices))
        return [one_hot, b.emit(Window(0, 4), b.apply(Fn.EXP, w))]

    prepare, _ = check_per_call(
        function, weights=[i32[6, 1], f32[9]], ops="Iota Reshape Broadcast Broadcast eq Window"
    )
    assert op_names(prepare) == "abs exp"


def test_a_small_operand_made_from_a_range_is_prepared():
    def function(b, x):
        table = b.apply(Fn.TANH, b.cast(b.iota((128,), 0), F32))
        return dense(b, x, b.reshape(table, (16, 8)))

    check_per_call(function, f32[2, 3, 16], weights=[], ops=PRODUCT)


def test_checks_stay_in_the_call():
    def function(b, w):
        b.emit(Check(("bad weight",)), b.apply(Fn.EQ, w, w))
        return b.apply(Fn.EXP, w)

    prepare, _ = check_per_call(function, weights=[f32[()]], ops="Check")
    assert op_names(prepare) == "eq exp"


def test_keys_are_equal_just_for_the_same_work_on_the_same_weights():
    def key(work, batch=2):
        graph, _, _ = build_graph(
            lambda b, x, v, w: b.add(x, work(b, v, w)), [f32[batch, 20]], [f32[20], f32[20]]
        )
        (only,) = structural_keys(split_weight_work(optimize(graph))[0])
        return only

    variants = [
        lambda b, v, w: b.sub(v, w),
        lambda b, v, w: b.sub(w, v),
        lambda b, v, w: b.mul(v, w),
        lambda b, v, w: b.mul(v, b.constant(np.arange(20), F32)),
        lambda b, v, w: b.mul(v, b.constant(-np.arange(20), F32)),
    ]
    keys = [key(work) for work in variants]
    assert keys == [key(work, batch=7) for work in variants]
    assert len(set(keys)) == len(variants)
