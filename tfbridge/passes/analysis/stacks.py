"""Recognises a tensor that is cut into parts, patched part by part, and stacked again, as a cache is."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tfbridge.ir import Concat, Reshape, Value, View
from tfbridge.ir.index import Axis, Index, flatten, unflatten
from tfbridge.passes.analysis.scatter_chains import lineage

MOST_LEVELS = 4
"""Of stacks within stacks. An unrolled loop may nest thousands."""


class StackedPart(NamedTuple):
    old: Value
    """A view of the whole."""
    new: Value
    """The same, but for what is scattered into it."""

    def offset(self, position: Index) -> Index:
        """Where the element at a row-major position of the part lies in the whole."""
        return _through_views(self.old, position)[1]


class Stack(NamedTuple):
    whole: Value
    parts: Sequence[StackedPart]


def read_stack(value: Value) -> Stack | None:
    """None, unless each part goes back to just where it came from."""
    wholes, parts = set(), []
    if not value.size:
        return None
    for new, offset in _leaves(value, lambda position: position, MOST_LEVELS):
        old = lineage(new)[-1]
        if not isinstance(old.op, View):
            return None
        position = flatten([Axis(size).index for size in old.shape], old.shape)
        whole, source = _through_views(old, position)
        if whole.size != value.size or source != offset(position):
            return None
        wholes.add(whole)
        parts.append(StackedPart(old, new))
    return Stack(wholes.pop(), parts) if len(wholes) == 1 and len(parts) > 1 else None


_Offset = Callable[[Index], Index]


def _leaves(value: Value, offset: _Offset, levels: int) -> Iterator[tuple[Value, _Offset]]:
    """What the value is concatenated from, each with the way from its positions to the outermost value's."""
    inner = value
    while isinstance(inner.op, Reshape):
        inner = inner.inputs[0]
    if not isinstance(inner.op, Concat) or not levels:
        yield value, offset
        return
    axis, start = inner.op.axis, 0
    for part in inner.inputs:

        def within(position: Index, part: Value = part, start: int = start) -> Index:
            point = unflatten(position, part.shape)
            point[axis] += start
            return offset(flatten(point, inner.shape))

        yield from _leaves(part, within, levels - 1)
        start += part.shape[axis]


def _through_views(value: Value, position: Index) -> tuple[Value, Index]:
    point: Sequence[Index] = unflatten(position, value.shape)
    while isinstance(value.op, View):
        point, value = value.op.source_index(point, value.inputs[0].shape), value.inputs[0]
    return value, flatten(point, value.shape)
