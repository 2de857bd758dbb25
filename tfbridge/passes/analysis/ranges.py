"""The least and the most that the elements of an integer or bool value can be."""

import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfbridge.ir import (
    Cast,
    Combine,
    Concat,
    Constant,
    DType,
    Elementwise,
    Fn,
    Iota,
    Node,
    Reduce,
    Value,
    View,
)
from tfbridge.ir.types import BOOL, INTEGERS


class Range(NamedTuple):
    least: int
    most: int

    @classmethod
    def of_type(cls, dtype: DType) -> "Range":
        return cls(0, 1) if dtype == BOOL else cls(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))

    @property
    def only(self) -> int | None:
        return self.least if self.least == self.most else None

    def holds(self, other: "Range") -> bool:
        return self.least <= other.least and other.most <= self.most


def is_countable(value: Value) -> bool:
    """During translation a padded axis has a size that is no `int`, and its padding may hold anything."""
    is_plain = all(isinstance(size, int) and size > 0 for size in value.shape)
    return is_plain and (value.dtype in INTEGERS or value.dtype == BOOL)


def is_single(value: Value) -> bool:
    return all(isinstance(size, int) and size == 1 for size in value.shape)


_MONOTONE: dict[Fn, Callable[..., int]] = {
    Fn.ADD: operator.add,
    Fn.SUB: operator.sub,
    Fn.MUL: operator.mul,
    Fn.NEG: operator.neg,
    Fn.NOT: operator.not_,
    Fn.MIN: min,
    Fn.MAX: max,
    Fn.LT: operator.lt,
    Fn.LE: operator.le,
    Fn.GT: operator.gt,
    Fn.GE: operator.ge,
}
"""Each has its extremes where its operands have theirs."""


class Ranges:
    """`told` gives the range of a value that is known in another way, or None."""

    def __init__(self, told: Callable[[Value], Range | None] = lambda value: None) -> None:
        self._told = told
        self._found: dict[Value, Range] = {}

    def of(self, value: Value) -> Range:
        pending = [value]
        while pending:
            node = pending.pop()
            if node in self._found:
                continue
            if told := self._told(node):
                self._found[node] = told
            elif not _has_rule(node):
                self._found[node] = Range.of_type(node.dtype)
            elif missing := [x for x in node.inputs if x not in self._found]:
                pending += [node, *missing]
            else:
                whole, found = Range.of_type(node.dtype), _rule(node, [self._found[x] for x in node.inputs])
                self._found[node] = found if found and whole.holds(found) else whole
        return self._found[value]


def _has_rule(node: Node) -> bool:
    kinds = Constant | Iota | View | Concat | Reduce | Cast | Elementwise
    return isinstance(node.op, kinds) and all(map(is_countable, (node, *node.inputs)))


def _rule(node: Node, operands: list[Range]) -> Range | None:
    match node.op, operands:
        case Constant(array), _:
            return Range(int(array.min()), int(array.max()))
        case Iota(size), _:
            return Range(0, size - 1)
        case View() | Concat() | Cast() | Reduce(Combine.MIN | Combine.MAX), _:
            return _spanning(operands)
        case Elementwise(Fn.SELECT), [condition, if_true, if_false]:
            return _spanning([if_true] * condition.most + [if_false] * (1 - condition.least))
        case Elementwise(Fn.EQ | Fn.NE as fn), [x, y]:
            if x.most < y.least or y.most < x.least:
                return Range(int(fn is Fn.NE), int(fn is Fn.NE))
            return None if x.only is None or x != y else Range(int(fn is Fn.EQ), int(fn is Fn.EQ))
        case Elementwise(Fn.AND | Fn.OR as fn), _ if node.dtype == BOOL:
            return _extremes(min if fn is Fn.AND else max, operands)
        case Elementwise(Fn.REM), [x, y] if x.least >= 0 and y.least > 0:
            return Range(0, min(x.most, y.most - 1))
        case Elementwise(Fn.DIV), [x, y] if x.least >= 0 and y.least > 0:
            return _extremes(operator.floordiv, operands)
        case Elementwise(fn), _ if fn in _MONOTONE:
            return _extremes(_MONOTONE[fn], operands)
    return None


def _spanning(ranges: list[Range]) -> Range:
    return Range(min(each.least for each in ranges), max(each.most for each in ranges))


def _extremes(function: Callable[..., int], operands: list[Range]) -> Range:
    corners = [int(function(*ends)) for ends in itertools.product(*operands)]
    return Range(min(corners), max(corners))
