"""Finds a loop's counters, the carried integers that move by a fixed stride, and from them its turns."""

from typing import NamedTuple

from tfbridge.ir import Cast, Elementwise, Fn, Reshape, Value
from tfbridge.ir.types import INTEGERS
from tfbridge.passes.analysis.ranges import Range, Ranges, is_single
from tfbridge.passes.loops.open_loop import Carried, OpenLoop

_MIRRORED = {Fn.LT: Fn.GT, Fn.LE: Fn.GE, Fn.GT: Fn.LT, Fn.GE: Fn.LE, Fn.NE: Fn.NE}
_NEGATED = {Fn.LT: Fn.GE, Fn.LE: Fn.GT, Fn.GT: Fn.LE, Fn.GE: Fn.LT, Fn.EQ: Fn.NE}


class Turns(NamedTuple):
    """Of a loop that starts."""

    exact: int | None
    most: int | None


def _is_number(value: Value) -> bool:
    return value.dtype in INTEGERS and is_single(value)


class Counters:
    """`outer` knows the ranges of the values that are the same in all turns."""

    def __init__(self, loop: OpenLoop, outer: Ranges) -> None:
        self._loop, self._outer, self._varying = loop, outer, loop.varying()
        self.strides: dict[Carried, int] = {}
        for each in loop.carried:
            if (
                _is_number(each.current)
                and (stride := self._offset(each.following, each.current)) is not None
            ):
                self.strides[each] = stride
        self._per_turn = {each.current: stride for each, stride in self.strides.items()}
        for node in filter(self._varying.__contains__, loop.inside.nodes):
            if _is_number(node) and (stride := self._stride_from_inputs(node)) is not None:
                self._per_turn[node] = stride

    def stride(self, value: Value) -> int | None:
        """By how much an integer changes from one turn to the next, if that is fixed."""
        return self._per_turn.get(value) if value in self._varying else 0

    def spans(self, turns: int | None) -> dict[Carried, Range]:
        """The range of each counter at the start of the first `turns` turns, if it stays in its dtype."""
        spans = {}
        for each, stride in self.strides.items() if turns is not None else ():
            start, moved = self._outer.of(each.start), stride * max((turns or 0) - 1, 0)
            span = Range(start.least + min(moved, 0), start.most + max(moved, 0))
            if Range.of_type(each.start.dtype).holds(span):
                spans[each] = span
        return spans

    def ranges(self, turns: int | None) -> Ranges:
        """Of the body's values in the first `turns` turns."""
        spans = {each.current: span for each, span in self.spans(turns).items()}
        return Ranges(lambda value: spans.get(value) if value in self._varying else self._outer.of(value))

    def turns(self) -> Turns:
        counts = [self._turns_while(term) for term in self._terms(self._loop.goes_on)]
        most = min((count.most for count in counts if count), default=None)
        is_exact = all(count and count.least >= (most or 0) for count in counts)
        return Turns(most if is_exact else None, most)

    def _number(self, value: Value) -> int | None:
        return None if value in self._varying else self._outer.of(value).only

    def _offset(self, value: Value, base: Value) -> int | None:
        """The number by which `value` exceeds `base`."""
        offset = 0
        while value is not base:
            match value.op, value.inputs:
                case Reshape(), [value]:
                    pass
                case Elementwise(Fn.ADD | Fn.SUB as fn), [x, y] if (number := self._number(y)) is not None:
                    value, offset = x, offset + (number if fn is Fn.ADD else -number)
                case Elementwise(Fn.ADD), [x, y] if (number := self._number(x)) is not None:
                    value, offset = y, offset + number
                case _:
                    return None
        return offset

    def _stride_from_inputs(self, node: Value) -> int | None:
        match node.op, [self.stride(x) for x in node.inputs]:
            case Reshape(), [stride]:
                return stride
            case Cast(), [stride] if Range.of_type(node.dtype).most >= 2**31 - 1:
                return stride
            case Elementwise(Fn.ADD | Fn.SUB as fn), [int(x), int(y)]:
                return x + y if fn is Fn.ADD else x - y
            case Elementwise(Fn.NEG), [int(x)]:
                return -x
        return None

    def _terms(self, condition: Value) -> list[Value]:
        """Values that are all true just if `condition` is."""
        number = self._number
        match condition.op, condition.inputs:
            case _ if number(condition) == 1:
                return []
            case Reshape(), [x]:
                return self._terms(x)
            case Elementwise(Fn.AND), [x, y]:
                return self._terms(x) + self._terms(y)
            case Elementwise(Fn.SELECT), [x, y, otherwise] if number(otherwise) == 0:
                return self._terms(x) + self._terms(y)
            case Elementwise(Fn.OR), [x, y]:
                always = self.ranges(None)
                possible = [term for term in (x, y) if always.of(term).most]
                return self._terms(possible[0]) if len(possible) == 1 else [condition]
        return [condition]

    def _turns_while(self, term: Value) -> Range | None:
        """The turns of a loop that goes on while `term` is true, if that compares a counter with a limit."""
        negated = term.op == Elementwise(Fn.NOT)
        term = term.inputs[0] if negated else term
        fn = term.op.fn if isinstance(term.op, Elementwise) else None
        fn = _NEGATED.get(fn) if negated and fn else fn
        if fn not in _MIRRORED or term.inputs[0].dtype not in INTEGERS:
            return None
        moving, limit = term.inputs
        if limit in self._varying:
            moving, limit, fn = limit, moving, _MIRRORED[fn]
        if limit in self._varying or not (stride := self.stride(moving)):
            return None
        first, end = self.ranges(1).of(moving), self._outer.of(limit)
        gaps = end.least - first.most, end.most - first.least
        if stride < 0:
            gaps, fn = (-gaps[1], -gaps[0]), _MIRRORED[fn]
        if fn is Fn.NE and abs(stride) == 1 and gaps[0] >= 0:
            fn = Fn.LT
        if fn not in (Fn.LT, Fn.LE):
            return None
        turns = Range(*(1 + max(-(-(gap + (fn is Fn.LE)) // abs(stride)), 0) for gap in gaps))
        seen = self.ranges(turns.most).of(moving)
        wraps = seen.most - seen.least != first.most - first.least + abs(stride) * (turns.most - 1)
        return None if wraps else turns
