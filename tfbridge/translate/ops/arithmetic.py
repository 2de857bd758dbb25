"""Arithmetic on two or more operands."""

import functools
import math
from typing import Any

from tfbridge.ir import Builder, Fn, Value
from tfbridge.ir.types import (
    COMPLEX,
    F32,
    F64,
    FLOATS,
    I32,
    I64,
    INTEGERS,
    NUMBERS,
    REALS,
    SIGNED,
    U8,
    UNSIGNED,
)
from tfbridge.translate.broadcasting import require_broadcast
from tfbridge.translate.control import gradients
from tfbridge.translate.control.forms import Packable
from tfbridge.translate.driver import Translation
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._complex import conjugate
from tfbridge.translate.ops._complex_functions import elementary_function
from tfbridge.translate.ops._numerics import widen
from tfbridge.translate.ops._shared import require_same_shape
from tfbridge.translate.registry import translates

_DIRECT = {
    "Add": Fn.ADD,
    "AddV2": Fn.ADD,
    "Sub": Fn.SUB,
    "Mul": Fn.MUL,
    "RealDiv": Fn.DIV,
    "Maximum": Fn.MAX,
    "Minimum": Fn.MIN,
}


@translates("AddV2", "Sub", "Mul", dtypes=NUMBERS)
@translates("Add", dtypes=FLOATS | COMPLEX | SIGNED | {U8})
@translates("RealDiv", dtypes=FLOATS | COMPLEX)
@translates("Maximum", "Minimum", dtypes=REALS)
def direct(b: Builder, x: Value, y: Value, *, node: TFNode) -> Value:
    require_broadcast(x=x, y=y)
    return b.apply(_DIRECT[node.op], x, y)


@translates("AddN", dtypes=NUMBERS, variadic="inputs", takes_lists=True)
def add_n(b: Translation, inputs: list[Any]) -> Value | Packable:
    if isinstance(inputs[0], Packable):
        return functools.reduce(functools.partial(gradients.plus, b), inputs)
    for number, term in enumerate(inputs):
        require_same_shape("input 0", inputs[0].shape, f"input {number}", term.shape)
    return b.cast(functools.reduce(b.add, (widen(b, term) for term in inputs)), inputs[0].dtype)


@translates("SquaredDifference", dtypes=FLOATS | COMPLEX | {I32, I64})
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    require_broadcast(x=x, y=y)
    difference = b.sub(x, y)
    return b.mul(conjugate(b, difference), difference)


@translates("Atan2", dtypes=FLOATS)
def atan2(b: Builder, y: Value, x: Value) -> Value:
    require_broadcast(y=y, x=x)
    return b.apply(Fn.ATAN2, y, x)


@translates("NextAfter", dtypes=frozenset({F32, F64}))
def next_after(b: Builder, x1: Value, x2: Value) -> Value:
    require_broadcast(x1=x1, x2=x2)
    return b.apply(Fn.NEXTAFTER, x1, x2)


@translates("ApproximateEqual", dtypes=frozenset({F32, F64}))
def approximate_equal(b: Builder, x: Value, y: Value, *, tolerance: float) -> Value:
    require_same_shape("x", x.shape, "y", y.shape)
    return b.apply(Fn.LE, b.apply(Fn.ABS, b.sub(x, y)), tolerance)


def _check_division(b: Translation, x: Value, y: Value) -> None:
    if math.prod(require_broadcast(x=x, y=y)) and y.dtype in INTEGERS:
        b.require(b.apply(Fn.NE, y, 0), "Integer division by zero")


def _truncation_rounded_up(b: Builder, remainder: Value, y: Value) -> Value:
    """Where the quotient is negative and not whole, which is where flooring and truncating differ."""
    signs_differ = b.apply(Fn.XOR, b.apply(Fn.LT, remainder, 0), b.apply(Fn.LT, y, 0))
    return b.apply(Fn.AND, b.apply(Fn.NE, remainder, 0), signs_differ)


@translates("Div", dtypes=NUMBERS)
def divide(b: Translation, x: Value, y: Value) -> Value:
    _check_division(b, x, y)
    return b.div(x, y)


@translates("TruncateDiv", dtypes=REALS)
def truncate_divide(b: Translation, x: Value, y: Value) -> Value:
    quotient = divide(b, x, y)
    if x.dtype in INTEGERS:
        return quotient
    return b.select(b.apply(Fn.LT, quotient, 0), b.apply(Fn.CEIL, quotient), b.apply(Fn.FLOOR, quotient))


@translates("FloorDiv", dtypes=REALS)
def floor_divide(b: Translation, x: Value, y: Value) -> Value:
    quotient = divide(b, x, y)
    if x.dtype in FLOATS:
        return b.apply(Fn.FLOOR, quotient)
    if x.dtype in UNSIGNED:
        return quotient
    return b.sub(quotient, b.cast(_truncation_rounded_up(b, b.apply(Fn.REM, x, y), y), x.dtype))


@translates("Mod", "TruncateMod", dtypes=frozenset({F32, F64, I32, I64}))
def truncate_mod(b: Translation, x: Value, y: Value) -> Value:
    _check_division(b, x, y)
    return b.apply(Fn.REM, x, y)


@translates("FloorMod", dtypes=REALS)
def floor_mod(b: Translation, x: Value, y: Value) -> Value:
    remainder = truncate_mod(b, x, y)
    if x.dtype in UNSIGNED:
        return remainder
    return b.select(_truncation_rounded_up(b, remainder, y), b.add(remainder, y), remainder)


@translates("DivNoNan", "MulNoNan", dtypes=FLOATS | COMPLEX)
def zero_where_y_is(b: Builder, x: Value, y: Value, *, node: TFNode) -> Value:
    require_broadcast(x=x, y=y)
    return b.select(b.apply(Fn.EQ, y, 0), 0, b.div(x, y) if node.op == "DivNoNan" else b.mul(x, y))


@translates("Xdivy", dtypes=FLOATS | COMPLEX)
def xdivy(b: Builder, x: Value, y: Value) -> Value:
    require_broadcast(x=x, y=y)
    return b.select(b.apply(Fn.EQ, x, 0), x, b.div(x, y))


@translates("Xlogy", "Xlog1py", dtypes=FLOATS | COMPLEX)
def xlogy(b: Builder, x: Value, y: Value, *, node: TFNode) -> Value:
    require_broadcast(x=x, y=y)
    logarithm = elementary_function(b, "Log" if node.op == "Xlogy" else "Log1p", widen(b, y))
    return b.select(b.apply(Fn.EQ, x, 0), x, b.cast(b.mul(widen(b, x), logarithm), x.dtype))


@translates("Pow", dtypes=FLOATS | COMPLEX | SIGNED)
def power(b: Translation, x: Value, y: Value) -> Value:
    shape = require_broadcast(x=x, y=y)
    exponents = b.known(y)
    # Squares and cubes fill norms and GELUs, and a general power costs dozens of instructions.
    if exponents is not None and exponents.size == 1 and exponents.item() in (2, 3):
        product = functools.reduce(b.mul, [widen(b, x)] * int(exponents.item().real))
        return b.broadcast(b.cast(product, x.dtype), shape)
    if x.dtype in FLOATS:
        return b.apply(Fn.POW, x, y)
    if x.dtype in COMPLEX:
        general = elementary_function(b, "Exp", b.mul(y, elementary_function(b, "Log", x)))
        vanishes = b.apply(Fn.AND, b.apply(Fn.EQ, x, 0), b.apply(Fn.GT, b.apply(Fn.REAL, y), 0))
        return b.select(b.apply(Fn.EQ, y, 0), 1, b.select(vanishes, 0, general))
    if math.prod(shape):
        b.require(b.apply(Fn.GE, y, 0), "Integers to negative integer powers are not allowed")
    bits = 8 * y.dtype.itemsize - 1 if exponents is None else int(exponents.max(initial=0)).bit_length()
    result = b.full(shape, 1, x.dtype)
    for bit in range(bits):
        is_set = b.apply(Fn.NE, b.apply(Fn.AND, y, 1 << bit), 0)
        result, x = b.mul(result, b.select(is_set, x, 1)), b.mul(x, x)
    return result
