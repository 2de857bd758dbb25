"""Ops on the bits of integers."""

import numpy as np

from tfbridge.ir import Builder, Fn, Value
from tfbridge.ir.types import INTEGERS, U8
from tfbridge.translate.broadcasting import require_broadcast
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.registry import translates

_FUNCTIONS = {
    "BitwiseAnd": Fn.AND,
    "BitwiseOr": Fn.OR,
    "BitwiseXor": Fn.XOR,
    "LeftShift": Fn.SHIFT_LEFT,
    "RightShift": Fn.SHIFT_RIGHT,
}


@translates(*_FUNCTIONS, dtypes=INTEGERS)
def bitwise(b: Builder, x: Value, y: Value, *, node: TFNode) -> Value:
    require_broadcast(x=x, y=y)
    return b.apply(_FUNCTIONS[node.op], x, y)


@translates("Invert", dtypes=INTEGERS)
def invert(b: Builder, x: Value) -> Value:
    return b.apply(Fn.XOR, x, b.constant(~np.zeros((), x.dtype)))


@translates("PopulationCount", dtypes=INTEGERS)
def population_count(b: Builder, x: Value) -> Value:
    return b.cast(b.apply(Fn.COUNT_ONES, x), U8)
