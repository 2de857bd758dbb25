"""Arithmetic on two operands that broadcast."""

from tfbridge.ir import Builder, Fn, Value
from tfbridge.ir.types import NUMBERS
from tfbridge.translate.broadcasting import require_broadcast
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.registry import translates

_DIRECT = {"Add": Fn.ADD, "AddV2": Fn.ADD, "Sub": Fn.SUB, "Mul": Fn.MUL}


@translates(*_DIRECT, dtypes=NUMBERS)
def direct(b: Builder, x: Value, y: Value, *, node: TFNode) -> Value:
    require_broadcast(x=x, y=y)
    return b.apply(_DIRECT[node.op], x, y)
