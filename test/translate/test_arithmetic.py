"""Arithmetic, comparisons and choices."""

import numpy as np
import pytest

from test.support.numbers import Random, boolean, f32
from test.support.oracle import check, check_error, tf
from test.translate.helpers import (
    INF,
    NAN,
    check_dtypes,
    extremes,
    floats_of,
    integers_of,
    raw,
    rounded_once,
    words,
)
from tfbridge.ir.types import INTEGERS

DIVISIONS = words("Div DivNoNan FloorDiv FloorMod Mod RealDiv TruncateDiv TruncateMod Xdivy")
COMPARISONS = words("Equal Greater GreaterEqual Less LessEqual NotEqual")
OTHERS = words("Add AddV2 Atan2 Maximum Minimum Mul MulNoNan Pow SquaredDifference Sub Xlog1py Xlogy")
BINARY = DIVISIONS + COMPARISONS + OTHERS
SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, 2, -3]


def right_operand(op, values):
    """Leaves out the integers that the op refuses."""
    if values.dtype not in INTEGERS:
        return values
    if op == "Pow":
        return np.maximum(values, 0)
    return np.where(values == 0, 3, values).astype(values.dtype) if op in DIVISIONS else values


@pytest.mark.parametrize("op", BINARY)
def test_both_operands_broadcast(op):
    check_dtypes(op, raw[op], (3, 1, 8), lambda dtype: right_operand(op, Random(dtype)[2, 8].draw(99)))


@pytest.mark.parametrize("op", BINARY)
def test_every_pair_of_special_values(op):
    x, y = np.meshgrid(SPECIAL, SPECIAL)
    check_dtypes(floats_of(op), raw[op], x.tolist(), y.tolist())


@pytest.mark.parametrize("op", [op for op in BINARY if integers_of(op)])
def test_every_pair_of_integer_extremes(op):
    def right(dtype):
        values = extremes(dtype)
        # The lowest number divided by -1 overflows, which kills TensorFlow's process.
        return right_operand(op, values[values.astype(float) != -1] if op in DIVISIONS else values)

    check_dtypes(integers_of(op), raw[op], lambda dtype: extremes(dtype)[:, None], right)


@pytest.mark.parametrize(
    ("x", "y"), [((), ()), ((), (5,)), ((2, 3), ()), ((0, 1), (3,)), ((), (0,))], ids=str
)
def test_scalars_and_empty_tensors(x, y):
    check(lambda x, y: [raw[op](x, y) for op in BINARY], f32[x], f32[y])


@pytest.mark.parametrize("constant", [0.0, 1.0, -1.0, 2.0, 3.0, 0.5, INF, NAN])
def test_constant_operand_keeps_special_values(constant):
    def both_sides(x):
        ops = "AddV2", "Sub", "Mul", "RealDiv", "Pow", "Maximum", "Minimum"
        return [(raw[op](x, constant), raw[op](constant, x)) for op in ops]

    check(both_sides, np.float32(SPECIAL))


def test_float_remainders_of_large_quotients():
    def remainders(x, y):
        return raw.Mod(x, y), raw.FloorMod(x, y)

    check_dtypes(["float32", "float64"], remainders, [[1e10], [-3e20], [1], [7.5]], [0.1, -3, 2.5, 1e-3])


def test_integer_power_with_constant_exponents():
    check_dtypes(integers_of("Pow"), lambda x: [tf.pow(x, n) for n in (0, 2, 3, [1, 5, 8])], (4, 3))


@pytest.mark.parametrize("op", [op for op in DIVISIONS if integers_of(op)])
def test_integer_division_by_zero(op):
    check_error(raw[op], np.int32([4, 5]), np.int32([2, 0]), match=[op, "division by zero"])


def test_zero_divisor_of_nothing_is_no_error():
    check(raw.FloorDiv, np.zeros((0, 2), np.int32), np.int32([1, 0]))


def test_negative_integer_exponent():
    check_error(raw.Pow, np.int32([2, 2]), np.int32([1, -1]), match="negative integer powers")


def test_add_n():
    def sums(*terms):
        return raw.AddN(terms[:1]), raw.AddN(terms), raw.AddN(terms * 4)

    check_dtypes("AddN", sums, (4, 5), (4, 5), (4, 5), reference=rounded_once(sums))


def test_logic():
    check(lambda x, y: (raw.LogicalAnd(x, y), raw.LogicalOr(x, y)), [[True], [False]], [True, False])


@pytest.mark.parametrize("other", [(3,), (4,)], ids=str)
def test_equality_may_take_shapes_that_do_not_fit(other):
    def lenient(x, y):
        return [raw[op](x, y, incompatible_shape_error=False) for op in ("Equal", "NotEqual")]

    check(lenient, f32[2, 3], f32[other], dynamic=True)


@pytest.mark.parametrize("condition", [(), (3,), (3, 3)], ids=str)
def test_select(condition):
    check_dtypes("Select", raw.Select, boolean[condition], (3, 3), (3, 3), tolerance=0)


def test_select_v2_broadcasts_all_three():
    check_dtypes("SelectV2", raw.SelectV2, boolean[4, 1, 1], (3, 1), (5,), tolerance=0)


def test_select_does_not_leak_the_other_choice():
    check(raw.SelectV2, [True, False], np.float32([1, NAN]), np.float32([INF, 2]))


@pytest.mark.parametrize(("low", "high"), [((), ()), ((24,), ()), ((), (24,)), ((24,), (24,))], ids=str)
def test_clip_with_bounds_that_may_cross(low, high):
    check_dtypes("ClipByValue", raw.ClipByValue, (24,), low, high, tolerance=0)


def test_clip_keeps_nan():
    check_dtypes(floats_of("ClipByValue"), lambda x: raw.ClipByValue(x, -1, 1), SPECIAL)
