"""Algebra that is exact: no NaN, infinity, rounding or sign of a zero changes."""

import math

import numpy as np

from tfbridge.ir import Cast, DType, Elementwise, Fn, Node, Value
from tfbridge.ir.types import BF16, BOOL, C64, C128, COMPLEX, E4M3, E5M2, F16, F32, F64, FLOATS, INTEGERS
from tfbridge.passes.engine.driver import Rewriter, rewrites
from tfbridge.passes.engine.splats import splat_value

_COMMUTATIVE = (Fn.ADD, Fn.MUL, Fn.AND, Fn.OR, Fn.XOR)
_SIGNIFICANT_BITS = {E5M2: 3, E4M3: 4, BF16: 8, F16: 11, F32: 24, C64: 24, F64: 53, C128: 53}


@rewrites(Elementwise)
def drop_neutral_operands(b: Rewriter, node: Node) -> Value | None:
    match node:
        case Node(Elementwise(Fn.SELECT), [condition, if_true, if_false]):
            if (known := splat_value(condition)) is not None:
                return if_true if known else if_false
            return if_true if if_true is if_false else None
        case Node(Elementwise(fn), [x, y]):
            if _is_neutral(fn, y):
                return x
            if fn in _COMMUTATIVE and _is_neutral(fn, x):
                return y
    return None


@rewrites(Elementwise)
def cancel_inverses(b: Rewriter, node: Node) -> Value | None:
    if len(node.inputs) > 1:
        return None
    match node:
        case Node(Elementwise(Fn.NEG | Fn.NOT | Fn.CONJ), [inner]) if inner.op == node.op:
            return inner.inputs[0]
        case Node(Elementwise(Fn.REAL | Fn.IMAG as part), [Node(Elementwise(Fn.COMPLEX), [real, imag])]):
            return real if part is Fn.REAL else imag
    return None


@rewrites(Cast)
def merge_casts(b: Rewriter, node: Node) -> Value | None:
    match node.inputs:
        case [x] if x.dtype == node.dtype:
            return x
        case [Node(Cast(middle), [x])] if _holds_every(middle, x.dtype):
            return b.cast(x, node.dtype)
    return None


def _is_neutral(fn: Fn, operand: Value) -> bool:
    array = splat_value(operand)
    if array is None or operand.dtype in COMPLEX:  # (inf + 0j) * 1 has a NaN in it.
        return False
    number = float(array)
    if fn in (Fn.MUL, Fn.DIV) or (fn is Fn.AND and operand.dtype == BOOL):
        return number == 1
    if fn in (Fn.ADD, Fn.SUB) and operand.dtype in FLOATS:  # -0 + 0 is 0.
        return number == 0 and (math.copysign(1, number) < 0) == (fn is Fn.ADD)
    return fn in (Fn.ADD, Fn.SUB, Fn.OR, Fn.XOR) and number == 0


def _holds_every(wide: DType, narrow: DType) -> bool:
    if narrow == BOOL:
        return True
    if narrow in INTEGERS:
        if wide in INTEGERS:
            return bool(np.can_cast(narrow, wide))
        return narrow.itemsize * 8 <= _SIGNIFICANT_BITS.get(wide, 0)
    if wide not in (F32, F64, C64, C128) or (narrow in COMPLEX and wide not in COMPLEX):
        return False
    return _SIGNIFICANT_BITS[narrow] <= _SIGNIFICANT_BITS[wide]
