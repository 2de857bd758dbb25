"""The elements of an input that says where an op reads or writes. Data may decide some of them."""

from collections import Counter
from typing import NamedTuple, TypeAlias

import numpy as np

from tfbridge.ir import Array, Cast, Concat, Elementwise, Fn, Value, View
from tfbridge.ir.types import I32, I64
from tfbridge.translate.driver import Translation
from tfbridge.translate.ops._shared import require_rank
from tfbridge.translate.sizes import is_padded
from tfbridge.translate.sizes.arithmetic import is_small

Position: TypeAlias = int | Value
"""A Value is a scalar that only the run knows."""


class _Sum(NamedTuple):
    """A number plus multiples of elements that only the run knows."""

    number: int
    terms: Counter[tuple[Value, int]]

    def plus(self, other: "_Sum", factor: int = 1) -> "_Sum":
        terms = self.terms.copy()
        terms.update({element: weight * factor for element, weight in other.terms.items()})
        return _Sum(self.number + other.number * factor, terms)

    @property
    def fixed(self) -> int | None:
        return None if any(self.terms.values()) else self.number


_ZERO = _Sum(0, Counter())


def _is_followed(x: Value) -> bool:
    return all(is_small(each) and each.dtype in (I32, I64) for each in (x, *x.inputs))


def _source(x: Value, at: int) -> tuple[Value, int]:
    """Where an element was before views and joins moved it."""
    while isinstance(x.op, View | Concat) and _is_followed(x):
        places = [(each, position) for each in x.inputs for position in range(each.size)]
        ends = np.cumsum([each.size for each in x.inputs])
        numbers = [np.arange(end - each.size, end).reshape(each.shape) for each, end in zip(x.inputs, ends)]
        x, at = places[np.asarray(x.op.evaluate(*numbers)).flat[at]]
    return x, at


def _as_sum(b: Translation, x: Value, at: int, depth: int = 16) -> _Sum:
    x, at = _source(x, at)
    if (known := b.elements(x)) is not None and known.flat[at] is not None:
        return _Sum(known.flat[at], Counter())
    if depth and isinstance(x.op, Cast | Elementwise) and _is_followed(x):
        match x.op, [_as_sum(b, each, at, depth // len(x.inputs)) for each in x.inputs]:
            case Cast(), [operand]:
                return operand
            case Elementwise(Fn.ADD | Fn.SUB as fn), [left, right]:
                return left.plus(right, 1 if fn is Fn.ADD else -1)
            case Elementwise(Fn.MUL), [left, right]:
                for factor, other in ((left.fixed, right), (right.fixed, left)):
                    if factor is not None and not is_padded(factor):
                        return _ZERO.plus(other, factor)
    return _Sum(0, Counter({(x, at): 1}))


def positions_in(b: Translation, x: Array | Value) -> list[Position]:
    """The elements in row-major order."""
    if not isinstance(x, Value):
        return x.reshape(-1).tolist()
    positions: list[Position] = []
    for at in range(x.size):
        if (fixed := _as_sum(b, x, at).fixed) is not None:
            positions.append(fixed)
        else:
            source, place = _source(x, at)
            positions.append(b.reshape(b.part(b.reshape(source, [source.size]), 0, place, 1), ()))
    return positions


def position_vector(b: Translation, name: str, x: Array | Value) -> list[Position]:
    require_rank(name, x, 1)
    return positions_in(b, x)


def fixed_sum(b: Translation, x: Position, y: Position, factor: int = 1) -> int | None:
    """x + factor * y, if it is the same whatever the data."""
    left, right = (_as_sum(b, z, 0) if isinstance(z, Value) else _Sum(z, Counter()) for z in (x, y))
    return left.plus(right, factor).fixed


def wide(b: Translation, x: Position) -> Value:
    """As an int64 scalar, to which any size can be added."""
    return b.cast(x, I64) if isinstance(x, Value) else b.constant(x, I64)


def clamp(b: Translation, x: Value, low: int, high: int) -> Value:
    return b.apply(Fn.MIN, b.apply(Fn.MAX, x, low), high)


def as_start(b: Translation, x: Position) -> Value:
    """As DynamicSlice and DynamicUpdate take it. They clamp it to their tensor."""
    if not isinstance(x, Value):
        return b.constant(x if is_padded(x) else min(max(x, 0), np.iinfo(I32).max), I32)
    return x if x.dtype == I32 else b.cast(clamp(b, wide(b, x), 0, np.iinfo(I32).max), I32)


def require_between(b: Translation, x: Value, low: int, high: int, before: str, after: str) -> None:
    """Fail the call unless `x` is from `low` to `high`. The message has `x` between the two texts."""
    x = x if x.dtype == I32 else wide(b, x)
    b.require(b.apply(Fn.AND, b.apply(Fn.GE, x, low), b.apply(Fn.LE, x, high)), before, x, after)
