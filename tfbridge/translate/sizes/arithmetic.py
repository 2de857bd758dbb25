"""Follows a model's arithmetic on shapes, so that a small integer tensor's elements are known as formulas.

An element is an integer, a Size, or None where only the device knows it. Truth is 1 and falsehood 0.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfbridge.ir import Array, Cast, Combine, Concat, Elementwise, Fn, Gather, Node, Pad, Reduce, View
from tfbridge.ir.types import BOOL, I32, I64
from tfbridge.translate.sizes.size import Size, formula_of, is_padded, larger, smaller

MOST_ELEMENTS = 64
DTYPES = BOOL, I32, I64


def _is_less(x: int, y: int) -> int:
    return smaller(larger(y - x, 0), 1)


def _differ(x: int, y: int) -> int:
    return smaller(larger(larger(x - y, y - x), 0), 1)


def _if_not_negative(function: Callable[[int, int], int]) -> Callable[[int, int], int | None]:
    """Truncating and flooring agree only there."""

    def checked(x: int, y: int) -> int | None:
        top, bottom = formula_of(x), formula_of(y)
        is_exact = bottom.least >= 1 and (top.least >= 0 or top.quotient(bottom) is not None)
        return function(x, y) if is_exact else None

    return checked


_FUNCTIONS: dict[Fn, Callable[..., Any]] = {
    Fn.ADD: lambda x, y: x + y,
    Fn.SUB: lambda x, y: x - y,
    Fn.MUL: lambda x, y: x * y,
    Fn.DIV: _if_not_negative(lambda x, y: x // y),
    Fn.REM: _if_not_negative(lambda x, y: x % y),
    Fn.NEG: lambda x: -x,
    Fn.ABS: abs,
    Fn.MIN: smaller,
    Fn.MAX: larger,
    Fn.LT: _is_less,
    Fn.GT: lambda x, y: _is_less(y, x),
    Fn.LE: lambda x, y: 1 - _is_less(y, x),
    Fn.GE: lambda x, y: 1 - _is_less(x, y),
    Fn.NE: _differ,
    Fn.EQ: lambda x, y: 1 - _differ(x, y),
    Fn.NOT: lambda x: 1 - x,
}
_LOGIC: dict[Fn, Callable[..., Any]] = {Fn.AND: smaller, Fn.OR: larger, Fn.XOR: _differ}
_COMBINES = {Combine.SUM: Fn.ADD, Combine.PROD: Fn.MUL, Combine.MIN: Fn.MIN, Combine.MAX: Fn.MAX}


def _select(condition: int | None, if_true: int | None, if_false: int | None) -> int | None:
    if condition is not None and not is_padded(condition):
        return if_true if condition else if_false
    if condition is None or if_true is None or if_false is None:
        return None
    return if_false + condition * (if_true - if_false)


def _applied(function: Callable[..., Any], *operands: Any) -> Any:
    return None if any(x is None for x in operands) else function(*operands)


def is_small(node: Node) -> bool:
    return node.dtype in DTYPES and not is_padded(*node.shape) and 0 < node.size <= MOST_ELEMENTS


def elements_of(items: Sequence[Any], shape: Sequence[int]) -> Array:
    elements = np.empty(len(items), object)
    for at, item in enumerate(items):
        elements[at] = item
    return elements.reshape(shape)


def _each(function: Callable[..., Any], operands: Sequence[Array]) -> Array:
    return elements_of([function(*items) for items in zip(*(x.flat for x in operands))], operands[0].shape)


def computed(node: Node, operands: Sequence[Array]) -> Array | None:
    """The node's elements from those of its inputs, or None for an op that is not followed."""
    match node.op:
        case View() | Concat():
            return _as_elements(node.op.evaluate(*operands))
        case Pad():
            numbers = node.op.evaluate(np.arange(operands[0].size).reshape(operands[0].shape), np.array(-1))
            pool = [*operands[0].flat, operands[1].item()]
            return elements_of([pool[number] for number in numbers.flat], node.shape)
        case Gather() if all(type(index) is int for index in operands[1].flat):
            return node.op.evaluate(operands[0], operands[1].astype(I64))
        case Cast():
            return _each(lambda x: _applied(_differ, x, 0) if node.dtype == BOOL else x, operands)
        case Elementwise(Fn.SELECT):
            return _each(_select, operands)
        case Elementwise(fn) if fn in _FUNCTIONS or (fn in _LOGIC and node.dtype == BOOL):
            return _each(functools.partial(_applied, _FUNCTIONS.get(fn) or _LOGIC[fn]), operands)
        case Reduce(combine, axes):
            rows = np.moveaxis(operands[0], axes, range(-len(axes), 0)).reshape(node.size, -1)
            step = functools.partial(_applied, _FUNCTIONS[_COMBINES[combine]])
            return elements_of([functools.reduce(step, row) for row in rows], node.shape)
    return None


def _as_elements(result: Any) -> Array:
    """NumPy hands back the element itself where an array has no axes."""
    return result if isinstance(result, np.ndarray) else elements_of([result], ())


def fits(elements: Array, node: Node) -> bool:
    """Whether the device's integers cannot have wrapped round."""
    if node.dtype == BOOL:
        return True
    limits = np.iinfo(node.dtype)
    formulas = [formula_of(x) for x in elements.flat if isinstance(x, int | Size)]
    return all(limits.min <= formula.least and formula.most <= limits.max for formula in formulas)
