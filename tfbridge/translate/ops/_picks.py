"""Reads and writes evenly spaced elements along each axis, from a start that may come from data."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfbridge.ir import DynamicSlice, DynamicUpdate, Fn, Shape, Value
from tfbridge.ir.types import BOOL
from tfbridge.translate.driver import Translation
from tfbridge.translate.ops._positions import Position, as_start, clamp, fixed_sum, wide
from tfbridge.translate.ops._shared import reverse
from tfbridge.translate.sizes import ALL, at_most, bound, bounds, is_padded, larger, smaller
from tfbridge.translate.sizes.size import formula_of


class Pick(NamedTuple):
    """The elements taken along one axis. If the start is a Value, there are some, and not a padded number."""

    start: Position
    length: int
    step: int = 1

    @property
    def span(self) -> int:
        return (self.length - 1) * abs(self.step) + 1


def pick_from(b: Translation, size: int, start: Position, length: int, step: int = 1) -> Pick:
    """For a start from which the axis has that many elements."""
    if isinstance(start, Value) and is_padded(length):
        start = b.counted(start, size)
    return Pick(start if bound(length) else 0, length, step)


def sliced(b: Translation, size: int, bounds: slice, length: int | None = None) -> Pick:
    """Python's rule for a slice. If data decides its ends, it must have any `length` that is given."""
    start, stop, step = bounds.start, bounds.stop, int(bounds.step)
    if isinstance(start, Value) or isinstance(stop, Value):
        begin, count = _sliced_by_data(b, size, start, stop, step)
        if length is None:
            gap = None if start is None or stop is None else fixed_sum(b, stop, start, -1)
            length = _length(b, count, -(-size // abs(step)), None if gap is None else -(-gap // step))
        else:
            fits = b.apply(Fn.EQ, count, length)
            b.require(fits, f"the slice must have a size of {length} there, but has ", count)
        if not isinstance(start, Value):
            return Pick(sliced(b, size, slice(start, None, step)).start, length, step)
        return pick_from(b, size, begin, length, step)
    start, stop = (n + size if n is not None and n < 0 else n for n in (start, stop))
    if step > 0:
        start = 0 if start is None or start < 0 else start
        span = (size if stop is None else smaller(stop, size)) - start
    else:
        start = size - 1 if start is None else smaller(start, size - 1)
        span = start - (-1 if stop is None or stop < 0 else stop)
    return Pick(start, larger(-(-span // abs(step)), 0), step)


def _sliced_by_data(
    b: Translation, size: int, start: Position | None, stop: Position | None, step: int
) -> tuple[Value, Value]:
    """The first place, and the number of places."""
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def inside(end: Position | None, default: int) -> Value:
        if end is None:
            return wide(b, default)
        x = wide(b, end)
        return clamp(b, b.select(b.apply(Fn.LT, x, 0), b.add(x, size), x), low, high)

    first, last = inside(start, low if step > 0 else high), inside(stop, high if step > 0 else low)
    span = b.apply(Fn.MAX, b.sub(last, first) if step > 0 else b.sub(first, last), 0)
    return first, b.div(b.add(span, abs(step) - 1), abs(step)) if abs(step) > 1 else span


def _length(b: Translation, count: Value, most: int, usual: int | None) -> int:
    """x[i:i + 1] is shorter only at the tensor's ends. A call that gets there is run again, exactly."""
    length = b.counted(count, most)
    if usual is None or is_padded(usual) or not 0 < usual <= bound(most):
        return length
    if is_padded(length) and b.sizing.exact is not ALL and at_most(usual, length):
        return usual
    return length


def _lowest(b: Translation, pick: Pick) -> Position:
    if pick.step > 0:
        return pick.start
    return b.sub(pick.start, pick.span - 1) if isinstance(pick.start, Value) else pick.start - (pick.span - 1)


def _is_whole(part: int, size: int) -> bool:
    return formula_of(part) == formula_of(size) or (is_padded(part) and is_padded(size) and part == size)


def block_of(b: Translation, x: Value, starts: Mapping[int, Position], shape: Sequence[int]) -> Value:
    """Each start is clamped, so that the block lies inside."""
    if 0 in bounds(shape):
        return b.full(shape, 0, x.dtype)
    axes = tuple(axis for axis in starts if not _is_whole(shape[axis], x.shape[axis]))
    return b.emit(DynamicSlice(axes, tuple(shape)), x, *(as_start(b, starts[a]) for a in axes)) if axes else x


def with_block(b: Translation, x: Value, starts: Mapping[int, Position], block: Value) -> Value:
    """Each start is clamped, so that the block lies inside."""
    if 0 in bounds(block.shape):
        return x
    axes = tuple(axis for axis in starts if not _is_whole(block.shape[axis], x.shape[axis]))
    return b.emit(DynamicUpdate(axes), x, block, *(as_start(b, starts[a]) for a in axes)) if axes else block


def _moving(b: Translation, picks: Sequence[Pick]) -> dict[int, Position]:
    return {axis: _lowest(b, pick) for axis, pick in enumerate(picks) if isinstance(pick.start, Value)}


def read(b: Translation, x: Value, picks: Sequence[Pick]) -> Value:
    if starts := _moving(b, picks):
        x = block_of(b, x, starts, [picks[a].span if a in starts else n for a, n in enumerate(x.shape)])
    for axis, pick in enumerate(picks):
        start = pick.start if not isinstance(pick.start, Value) else 0 if pick.step > 0 else pick.span - 1
        x = b.part(x, axis, start, pick.length, pick.step)
    return x


def _spaced(b: Translation, values: Value, picks: Sequence[Pick]) -> tuple[Value, list[int]]:
    """The values in the order of their places, and the gaps between them."""
    ordered = reverse(b, values, [axis for axis, pick in enumerate(picks) if pick.step < 0])
    return ordered, [0 if pick.length == 1 else abs(pick.step) - 1 for pick in picks]


def placed(b: Translation, values: Value, picks: Sequence[Pick], shape: Shape) -> Value:
    """A tensor that has `values` where the picks read, and zeros elsewhere."""
    starts = _moving(b, picks)
    ordered, between = _spaced(b, values, picks)
    before = [0 if isinstance(low := _lowest(b, pick), Value) else low for pick in picks]
    after = [0 if a in starts else shape[a] - before[a] - pick.span for a, pick in enumerate(picks)]
    block = b.pad(ordered, before, after, between=between)
    return with_block(b, b.full(shape, 0, values.dtype), starts, block) if starts else block


def written(b: Translation, x: Value, picks: Sequence[Pick], values: Value) -> Value:
    """`x` with `values` where the picks read."""
    if 0 in bounds(values.shape):
        return x
    starts = {axis: _lowest(b, pick) for axis, pick in enumerate(picks)}
    block, between = _spaced(b, values, picks)
    if any(between):
        spread = functools.partial(b.pad, before=[0] * x.rank, after=[0] * x.rank, between=between)
        is_new, block = spread(b.full(block.shape, True, BOOL)), spread(block)
        block = b.select(is_new, block, block_of(b, x, starts, block.shape))
    return with_block(b, x, starts, block)
