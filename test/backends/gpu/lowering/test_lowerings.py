import itertools

import numpy as np
import pytest

from test.support.numbers import Random, assert_close, boolean, c64, c128, f32, f64, i32
from test.support.rewrites import build_graph, check_pass, op_names
from tfbridge.backends.gpu.lowering.complex_numbers import split_complex
from tfbridge.backends.gpu.lowering.scatters import widen_scatter
from tfbridge.backends.gpu.lowering.sorting import expand_sort
from tfbridge.ir import ArgSort, Check, Combine, Fn, Gather, Scan, Scatter, Window, evaluate
from tfbridge.ir.types import BOOL, C64, C128, COMPLEX, F16, F32, F64, FLOATS, I32, I64, NUMBERS
from tfbridge.passes import optimize


def as_pairs(array):
    return np.stack([array.real, array.imag], -1) if array.dtype in COMPLEX else array


def check_split(function, *inputs):
    graph, arrays, _ = build_graph(function, inputs)
    lowered = split_complex(optimize(graph))
    assert not any(node.dtype in COMPLEX for node in lowered.nodes)
    results = evaluate(lowered, [as_pairs(array) for array in arrays])
    for actual, expected in zip(results, evaluate(graph, arrays), strict=True):
        assert_close(actual, as_pairs(expected))
    return lowered


def test_a_complex_transpose_stays_one_view():
    assert op_names(check_split(lambda b, x: b.transpose(x, (2, 0, 1)), c64[2, 3, 4])) == "Transpose"


@pytest.mark.parametrize("fn", [fn for fn in Fn if C64 in fn.dtypes and fn is not Fn.SELECT], ids=repr)
def test_complex_functions(fn):
    check_split(lambda b, *xs: [b.apply(fn, *xs), b.apply(fn, *[xs[0]] * fn.arity)], *[c128[3, 5]] * fn.arity)


def test_complex_division_neither_overflows_nor_hides_a_zero_divisor():
    x, y = np.array([[1e30 + 1e30j, 1 - 2j, 0, 1], [1e30 - 2e30j, 0, 0, 1e-30j]], C64)
    check_split(lambda b, x, y: b.div(x, y), x, y)


def test_complex_movement_casts_and_sums():
    def everything(b, x, real, indices, mask):
        b.emit(Check(("x is ", "")), b.apply(Fn.EQ, *[b.reduce(Combine.SUM, x, [0, 1], False)] * 2), x)
        return [
            b.broadcast(b.reshape(x, (3, 1, 4)), (3, 2, 4)),
            b.slice(x, [range(2, -1, -1), range(1, 4, 2)]),
            b.emit(Window(1, 2), x),
            b.pad(x, (1, 0), (0, 2), 1 - 2j, (0, 1)),
            b.concat([x, b.constant(np.arange(4).reshape(1, 4) * 1j, C64)], 0),
            b.emit(Gather(1), x, indices),
            b.emit(Scatter(Combine.SUM, 0), x, indices, x),
            b.emit(Scan(Combine.SUM, 1), x),
            b.reduce(Combine.SUM, x, [1]),
            b.select(mask, x, 2j),
            b.apply(Fn.COMPLEX, real, b.mul(real, 2)),
            b.cast(indices, C128),
            b.slice_axis(x, 0, range(0)),
            *(b.cast(x, dtype) for dtype in (C128, F16, F64, I32, BOOL)),
        ]

    check_split(everything, c64[3, 4], f32[3, 4], i32[3, 4], boolean[3, 4])


@pytest.mark.parametrize("conjugate", list(itertools.product((False, True), repeat=2)))
@pytest.mark.parametrize(("rows", "columns"), [(5, 2), (2, 5), (1, 1)])
def test_a_complex_product_becomes_one_real_product(conjugate, rows, columns):
    def product(b, x, y):
        return b.product(x, "bkm", y, "nbk", "mbn", conjugate)

    lowered = check_split(product, c64[3, 4, rows], c64[columns, 3, 4])
    assert op_names(lowered).count("BatchMatMulTranspose") == 1


@pytest.mark.parametrize("length", [1, 7, 515])
@pytest.mark.parametrize("dtype", [F16, F32, F64, I64, np.dtype("uint8")], ids=str)
def test_sorting_keeps_ties_in_order_and_nan_first(length, dtype):
    if dtype.kind == "f":
        values = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2.5, -2.5], dtype)
    else:
        values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2], dtype)
    x = np.random.default_rng(0).choice(values, (2, 1, length))
    assert "ArgSort" not in op_names(
        check_pass(lambda b, x: b.emit(ArgSort(x.shape[-1]), x), x, step=expand_sort)
    )


def test_sorting_distinct_numbers():
    check_pass(
        lambda b, *xs: [b.emit(ArgSort(x.shape[-1]), x) for x in xs], f64[1024], f32[3, 40], step=expand_sort
    )


@pytest.mark.parametrize("combine", [Combine.MAX, Combine.MIN], ids=repr)
def test_a_scatter_of_extremes_becomes_one_of_integers(combine):
    def edges(dtype):
        if dtype in FLOATS:
            return np.array([np.nan, -np.nan, np.inf, -np.inf, 0, 1, -1, 2.5, -2.5, 1e-3, -1e-3], dtype)
        limits = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.array([*limits, 0, 1, limits[1] // 2 + 1], dtype)

    def scatter(b, x, indices, updates):
        return b.emit(Scatter(combine, 0), x, indices, updates)

    rng = np.random.default_rng(0)
    for dtype in sorted(combine.dtypes, key=str):
        x, updates = (rng.choice(edges(dtype), (rows, 5)) for rows in (8, 20))
        graph = check_pass(scatter, x, i32[20, 5], updates, step=widen_scatter)
        assert {node.dtype for node in graph.nodes if isinstance(node.op, Scatter)} <= {I32, I64}


@pytest.mark.parametrize("dtype", sorted(NUMBERS, key=str), ids=str)
def test_scatter_is_widened(dtype):
    def scatter(b, x, indices, updates):
        return b.emit(Scatter(Combine.SUM, 0), x, indices, b.mul(updates, 14))

    graph = check_pass(scatter, Random(dtype)[4, 3], i32[40, 3], Random(dtype)[40, 3], step=widen_scatter)
    assert {node.dtype for node in graph.nodes if isinstance(node.op, Scatter)} <= {I32, I64, F32, F64}
