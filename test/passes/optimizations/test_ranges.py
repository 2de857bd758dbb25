"""Rewrites that reorder arithmetic keep the model's answer near the ends of a dtype's range."""

import functools

import numpy as np
import pytest

from test.support.numbers import TOLERANCES, assert_close, f32
from test.support.rewrites import build_graph, check_pass, op_names
from tfbridge.ir import BatchMatMulTranspose, Combine, Fn, Reduce, evaluate
from tfbridge.ir.types import BF16, F16, F32, F64, I32
from tfbridge.passes import optimize, split_weight_work
from tfbridge.passes.optimizations import regrouping
from tfbridge.passes.optimizations.scale_safety import FoldIsSafe

ADD, SUB, MUL, DIV = Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV
RAMP = np.linspace(1, 2, 8)
X, W = f32[8, 16].draw(0).astype(F64), f32[16, 8].draw(1).astype(F64)
FIRST_CHANNEL, FIRST_INPUT = np.arange(8) == 0, np.arange(16) == 0
PICK = np.eye(16, 8)


@pytest.fixture(autouse=True)
def small_products_are_regrouped(monkeypatch):
    monkeypatch.setattr(regrouping, "MIN_WIDENED_SAVING", regrouping.MIN_SAVING)


def matmul(b, x, y):
    return b.product(x, "ik", y, "kj", "ij")


def is_folded(dtype, x, w, *steps, constant=False, precision=None):
    """Holds each channel of a layer to the model's own order, and says if its scales left the call."""
    arrays = [np.asarray(each).astype(dtype) for each in (w, *(operand for _, operand in steps))]

    def layer(b, x, *weights):
        weight, *operands = map(b.constant, arrays) if constant else weights
        y = matmul(b, x, weight)
        for (fn, _), operand in zip(steps, operands):
            y = b.apply(fn, y, operand)
        return y

    graph, inputs, weights = build_graph(layer, [x.astype(dtype)], [] if constant else arrays)
    result = optimize(graph, precision, judge=lambda each: each.holds([weights[i] for i in each.sources]))
    (actual,), (expected,) = (evaluate(each, inputs, weights) for each in (result, graph))
    for channel in range(expected.shape[1]):
        assert_close(actual[:, channel], expected[:, channel], TOLERANCES[precision or dtype])
    per_call = op_names(split_weight_work(result)[1]).split()
    return not {"mul", "div", "sub"} & set(per_call) and per_call.count("add") <= 1


UNSAFE = {
    "overflow": (F16, X / 100, W * 10, (MUL, RAMP * 5000)),
    "underflow": (F16, X * 1000, W / 500, (MUL, RAMP / 1e4)),
    "tiny divisor": (F16, X / 100, W * 10, (DIV, RAMP / 5000)),
    "one faint channel": (F16, X * 1000, W / 500, (MUL, np.where(FIRST_CHANNEL, 1e-4, 1))),
    "one faint input": (
        F16,
        X * np.where(FIRST_INPUT, 1e4, 1),
        W * np.where(FIRST_INPUT, 1e-4, 1)[:, None],
        (MUL, RAMP / 1000),
    ),
    "bias out of range": (F16, X + 1000, PICK, (SUB, 1000), (MUL, RAMP * 100)),
    "bfloat16 overflow": (BF16, X * 1e-20, W * 1e20, (MUL, RAMP * 1e20)),
    "float32 underflow": (F32, X * 1e25, W * 1e-25, (MUL, RAMP * 1e-25)),
    "float64 overflow": (F64, X * 1e-200, W * 1e200, (MUL, RAMP * 1e200)),
    "reciprocal overflows": (F32, X * 1e-20, W * 1e-5, (DIV, RAMP * 1e-39)),
    "scales meet too high": (F32, X * 1e-30, W, (MUL, RAMP * 1e30), (MUL, 1e30), (MUL, 1e-30)),
    "scales meet too low": (F32, X * 1e30, W, (MUL, RAMP * 1e-30), (MUL, 1e-30), (MUL, 1e30)),
    "infinite scale": (F32, X, W, (MUL, np.where(FIRST_CHANNEL, np.inf, 1))),
    "zero divisor": (F32, X, W, (DIV, np.where(FIRST_CHANNEL, 0, 1))),
    "large mean": (F32, X + 1e4, PICK, (SUB, 1e4), (MUL, RAMP), (ADD, RAMP)),
    "large mean, small scale": (F32, X + 1e4, PICK, (SUB, 1e4), (MUL, RAMP / 3000)),
    "large mean and an offset": (F32, X + 1e4, PICK, (SUB, np.full(8, 1e4)), (ADD, RAMP / 7)),
    "float16 mean": (F16, X + 200, PICK, (SUB, 200), (MUL, RAMP)),
    "float16 mean, small scale": (F16, X + 200, PICK, (SUB, 200), (MUL, RAMP / 1000)),
}


@pytest.mark.parametrize("constant", [False, True], ids=["variables", "constants"])
@pytest.mark.parametrize("case", UNSAFE)
def test_a_fold_that_these_weights_make_unsafe_is_left_out(case, constant):
    assert not is_folded(*UNSAFE[case], constant=constant)


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64], ids=str)
def test_a_trained_layer_s_faint_weights_do_not_stop_the_fold(dtype):
    w = np.abs(W) / 4 * np.where(FIRST_INPUT, 1e-6, 1)[:, None]
    w[3, 3], w[:, 7] = 1e-7, 0
    gain = np.array([1e-7, 0, 1, -1, 0.01, 3, 1, 1])
    assert is_folded(dtype, np.abs(X), w, (SUB, -RAMP), (MUL, gain), (ADD, RAMP / 10))


def test_a_wide_float16_batch_norm_with_dead_channels_is_folded():
    rng = np.random.default_rng(0)
    w, gain = rng.laplace(0, 0.015, (2304, 256)), rng.normal(0.3, 0.1, 256)
    mean, offset = rng.normal(0, 1, 256), rng.normal(0, 0.2, 256)
    w[::100] *= 1e-5
    gain[::50], offset[::50] = 1e-7, 0
    is_safe = FoldIsSafe(F16, (2304, 256, 1), ((SUB, ()), (MUL, ()), (ADD, ())))
    assert is_safe(w.astype(F16), mean, gain, offset)


@pytest.mark.parametrize("scale", [3e4, 1e-7])
def test_a_float32_scale_stays_outside_a_product_that_is_lowered_to_float16(scale):
    assert not is_folded(F32, np.abs(X) * 10, np.abs(W) / 4, (MUL, RAMP * scale), precision=F16)
    assert is_folded(F32, np.abs(X) * 10, np.abs(W) / 4, (MUL, RAMP * scale), precision=BF16)


def chain(dtype, *sizes):
    """Three positive matrices, whose last two are cheaper to multiply first."""
    shapes = (128, 4), (4, 128), (128, 4)
    return [(np.abs(f32[shape].draw(0)).astype(F64) * n).astype(dtype) for shape, n in zip(shapes, sizes)]


def two_products(b, x, y, z):
    return matmul(b, matmul(b, x, y), z)


def is_regrouped(graph):
    return all(node.size < 128**2 for node in graph.nodes if isinstance(node.op, BatchMatMulTranspose))


@pytest.mark.parametrize(
    ("dtype", "size", "regrouped"),
    [(F32, 1e25, True), (F32, 1e-25, True), (BF16, 1e25, False), (F64, 1e200, False), (I32, 1, True)],
)
def test_regrouping_makes_no_intermediate_that_leaves_the_range(dtype, size, regrouped):
    assert is_regrouped(check_pass(two_products, *chain(dtype, 1 / size, size, size))) == regrouped


def test_regrouping_keeps_a_difference_that_the_first_product_takes_exactly():
    _, y, z = chain(F32, 1, 1, 1)
    check_pass(two_products, np.tile(np.float32([1, -1, 1, -1]), (128, 1)), np.round(y * 4) + 1e5, z)


def test_products_that_are_lowered_to_float16_keep_their_order():
    step = functools.partial(optimize, compute_dtype=F16)
    graph = check_pass(two_products, *chain(F32, 1e-3, 10, 100), step=step, tolerance=TOLERANCES[F16])
    assert not is_regrouped(graph)


@pytest.mark.parametrize(("dtype", "size"), [(F16, 1e3), (BF16, 1e37), (F32, 1e37), (F64, 1e307)])
def test_a_sum_of_means_does_not_overflow_as_one_sum(dtype, size):
    def means(b, x):
        for axis in range(3):
            x = b.div(b.reduce(Combine.SUM, x, [axis]), 8)
        return x

    graph = check_pass(means, np.full((8, 8, 8), size).astype(dtype))
    assert sum(isinstance(node.op, Reduce) for node in graph.nodes) == (3 if dtype == F64 else 1)


def test_a_product_of_products_keeps_its_order():
    x = np.float32([[1e30, 1e-30]] * 4)
    check_pass(lambda b, x: b.reduce(Combine.PROD, b.reduce(Combine.PROD, x, [1]), [0]), x, ops=...)
