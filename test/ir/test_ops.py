"""Each op's meaning, against answers written out or computed the slow way."""

import itertools
import math

import numpy as np
import pytest

from test.support.numbers import assert_close, c128, draw, f64
from test.support.rewrites import build_graph
from tfbridge import ir
from tfbridge.ir import Combine, Elementwise, Fn, Layout, TensorType
from tfbridge.ir.index import Index
from tfbridge.ir.types import BF16, BOOL, C64, F16, F32, I8, I32, U8

NAN, INF = np.nan, np.inf


def run(op, *arrays):
    graph, arrays, _ = build_graph(lambda b, *values: b.emit(op, *values), arrays)
    (result,) = ir.evaluate(graph, arrays)
    assert TensorType.of(result) == graph.outputs[0].type
    return result


def floats(values):
    return np.array(values, F32)


def ints(values):
    return np.array(values, I32)


@pytest.mark.parametrize(
    "fn", [fn for fn in Fn if fn.arity == 1 and hasattr(math, fn.name.lower())], ids=repr
)
def test_functions_agree_with_the_math_module(fn):
    x = 1.75 if fn is Fn.ACOSH else 0.375
    assert run(Elementwise(fn), np.float64(x)) == pytest.approx(getattr(math, fn.name.lower())(x), rel=1e-14)


@pytest.mark.parametrize("fn", Fn, ids=repr)
def test_functions_give_the_type_that_they_infer(fn):
    for dtype in fn.dtypes:
        operands = [np.ones(2, BOOL if fn is Fn.SELECT else dtype), *[np.ones(2, dtype)] * (fn.arity - 1)]
        assert run(Elementwise(fn), *operands).dtype == fn.result(dtype)


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        (Elementwise(Fn.DIV), [ints([7, -7, 7, 1]), ints([2, 2, -2, 0])], ints([3, -3, -3, 0])),
        (Elementwise(Fn.REM), [ints([7, -7, 7, 1]), ints([2, 2, -2, 0])], ints([1, -1, 1, 0])),
        (Elementwise(Fn.ADD), [np.array([127], I8), np.array([1], I8)], np.array([-128], I8)),
        (Elementwise(Fn.MAX), [floats([NAN, 1, 3]), floats([1, NAN, 2])], floats([NAN, NAN, 3])),
        (Elementwise(Fn.RINT), [floats([0.5, 1.5, -2.5])], floats([0, 2, -2])),
        (Elementwise(Fn.SIGMOID), [floats([-INF, 0, 1000])], floats([0, 0.5, 1])),
        (Elementwise(Fn.RSQRT), [floats([0, 4, -1])], floats([INF, 0.5, NAN])),
        (Elementwise(Fn.COMPLEX), [floats([1]), floats([INF])], np.array([complex(1, INF)], C64)),
        (ir.Cast(I32), [floats([1.9, -1.9])], ints([1, -1])),
        (ir.Cast(F32), [np.array([1 + 2j], C64)], floats([1])),
        (ir.Cast(F16), [np.array([1.5], BF16)], np.array([1.5], F16)),
        (ir.Bitcast(I32), [floats([1])], ints([0x3F800000])),
        (ir.Iota(3, U8), [], np.array([0, 1, 2], U8)),
        (ir.Slice((4,), (-2,), (2,)), [ints([0, 1, 2, 3, 4])], ints([4, 2])),
        (ir.Window(0, 2, 2, 3), [ints(range(7))], ints([[0, 3], [2, 5]])),
        (ir.Pad((1,), (2,), (1,)), [ints([1, 2]), ints(9)], ints([9, 1, 9, 2, 9, 9])),
        (ir.Concat(1), [ints([[1], [2]]), ints([[3], [4]])], ints([[1, 3], [2, 4]])),
        (ir.Gather(0), [ints([5, 6, 7]), ints([2, -1, 9, 1])], ints([7, 5, 7, 6])),
        (ir.Scatter(Combine.SUM, 0), [ints([1, 1]), ints([1, 1, 2, -1]), ints([2, 3, 4, 5])], ints([1, 6])),
        (ir.Scatter(Combine.MAX, 0), [ints([4, 1]), ints([0, 1, 1]), ints([2, 5, 3])], ints([4, 5])),
        (ir.Reduce(Combine.SUM, (0,)), [np.ones((4000, 1), F16)], np.array([[4000]], F16)),
        (ir.Reduce(Combine.MAX, (1,)), [floats([[1, NAN], [1, 2]])], floats([[NAN], [2]])),
        (ir.Reduce(Combine.MAX, (0,)), [floats([])], floats([-INF])),
        (ir.Reduce(Combine.MIN, (0,)), [np.array([True, False])], np.array([False])),
        (ir.Scan(Combine.PROD, 0), [ints([2, 3, 4])], ints([2, 6, 24])),
        (ir.ArgSort(6), [floats([1, NAN, 3, 1, -INF, NAN])], ints([1, 5, 2, 0, 3, 4])),
    ],
    ids=lambda value: str(value) if isinstance(value, ir.Op) else "",
)
def test_meaning(op, operands, expected):
    assert_close(run(op, *operands), expected, tolerance=0)


@pytest.mark.parametrize(
    "view",
    [
        ir.Transpose((2, 0, 1)),
        ir.Reshape((3, 1, 2, 4)),
        ir.Broadcast((4, 3, 6)),
        ir.Slice((3, 0, 1), (-1, 1, 2), (3, 1, 3)),
        ir.Window(2, 2, 2, 3),
    ],
    ids=str,
)
def test_a_view_finds_each_element_where_numpy_does(view):
    x = np.arange(24).reshape(4, 1, 6)
    for position, element in np.ndenumerate(run(view, x)):
        source = view.source_index([Index({}, i) for i in position], x.shape)
        assert x[tuple(index.constant for index in source)] == element


def test_a_product_reads_and_writes_through_its_layouts():
    x, y = draw([c128[24], c128[5, 8]])
    op = ir.BatchMatMulTranspose(
        (2, 3, 4, 5), Layout((2, 0, 1)), Layout((3, 0, 2), True), Layout((1, 0, 3)), (6, 5)
    )
    expected = np.einsum("kbm,nbk->mbn", x.reshape(4, 2, 3), y.reshape(5, 2, 4).conj())
    assert_close(run(op, x, y), expected.reshape(6, 5))
    assert (op.batch, op.rows, op.contracted, op.columns) == ((0,), (1,), (2,), (3,))


def test_a_half_product_accumulates_in_float32():
    op = ir.Dot((4000,), Layout((0,)), Layout((0,)), Layout(()), (1, 1))
    assert run(op, np.ones((1, 4000), F16), np.ones((4000, 1), F16)) == 4000


GEOMETRY = ir.Geometry(strides=(2, 1), dilations=(1, 2), before=(1, 0), after=(2, 1), groups=2)


def test_convolution_is_its_definition():
    image, filters = draw([f64[2, 6, 5, 4], f64[3, 2, 2, 6]])
    padded, expected = np.pad(image, [(0, 0), (1, 2), (0, 1), (0, 0)]), np.zeros((2, 4, 4, 6))
    for row, column, feature in itertools.product(range(4), range(4), range(6)):
        first = feature // 3 * 2
        patch = padded[:, 2 * row : 2 * row + 3, column : column + 3 : 2, first : first + 2]
        expected[:, row, column, feature] = (patch * filters[..., feature]).sum((1, 2, 3))
    assert_close(run(ir.Convolution(GEOMETRY), image, filters), expected)


def test_the_gradients_are_the_convolutions_adjoints():
    image, filters, result = draw([f64[2, 6, 5, 4], f64[3, 2, 2, 6], f64[2, 4, 4, 6]])
    expected = pytest.approx(np.vdot(run(ir.Convolution(GEOMETRY), image, filters), result), rel=1e-12)
    assert (
        np.vdot(run(ir.ConvolutionImageGradient(GEOMETRY, image.shape), result, filters), image) == expected
    )
    assert (
        np.vdot(run(ir.ConvolutionFilterGradient(GEOMETRY, filters.shape), image, result), filters)
        == expected
    )


MATRIX = TensorType(F32, (2, 3))


@pytest.mark.parametrize(
    ("op", "types", "rule"),
    [
        (ir.Transpose((0, 0)), [MATRIX], "a permutation"),
        (ir.Reshape((5,)), [MATRIX], "element count"),
        (ir.Broadcast((4, 3)), [MATRIX], "size 1"),
        (ir.Slice((0, 1), (1, 2), (2, 2)), [MATRIX], "inside"),
        (ir.Window(0, 3), [MATRIX], "fits"),
        (Elementwise(Fn.ADD), [MATRIX, TensorType(F32, (1, 3))], "suit"),
        (Elementwise(Fn.EXP), [TensorType(I32, ())], "suit"),
        (ir.Bitcast(F16), [MATRIX], "width"),
        (ir.Reduce(Combine.SUM, (1, 0)), [MATRIX], "sorted"),
        (ir.Concat(0), [MATRIX, TensorType(F32, (2, 4))], "differ only"),
        (ir.Pad((0, -1), (0, 0), (0, 0)), [MATRIX, TensorType(F32, ())], "counts"),
        (ir.Gather(0), [MATRIX, MATRIX], "indices"),
        (ir.Check(("",)), [TensorType(BOOL, (1,))], "scalar"),
        (ir.Dot((2, 3, 4), Layout((0, 1)), Layout((1, 2)), Layout((0, 2)), (2, 4)), [MATRIX] * 2, "covers"),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, ir.Op) else "",
)
def test_an_op_states_the_rule_that_is_broken(op, types, rule):
    with pytest.raises(ir.InvalidIR, match=rule):
        op.infer(*types)
