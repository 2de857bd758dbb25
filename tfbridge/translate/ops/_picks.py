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


def sliced(b: Translation, size: int, start: Position | None, stop: Position | None, step: int) -> Pick:
    """Python's rule for a slice."""
    if isinstance(start, Value) or isinstance(stop, Value):
        return _sliced_by_data(b, size, start, stop, step)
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
) -> Pick:
    def inside(end: Position | None, default: int) -> Value:
        if end is None:
            return wide(b, default)
        x = wide(b, end)
        return clamp(b, b.select(b.apply(Fn.LT, x, 0), b.add(x, size), x), *sorted_ends)

    ends = (0, size) if step > 0 else (size - 1, -1)
    sorted_ends, sign = ends[:: 1 if step > 0 else -1], 1 if step > 0 else -1
    first, last = inside(start, ends[0]), inside(stop, ends[1])
    span = b.apply(Fn.MAX, b.mul(b.sub(last, first), sign), 0)
    count = b.div(b.add(span, abs(step) - 1), abs(step)) if abs(step) > 1 else span
    most = -(-size // abs(step))
    gap = None if start is None or stop is None else fixed_sum(b, stop, start, -1)
    usual = 0 if gap is None or is_padded(gap) else -(-gap * sign // abs(step))
    length = b.counted(count, most)
    # x[i:i + 1] is shorter only at the tensor's ends. A call that gets there is run again, exactly.
    if 0 < usual <= bound(most) and is_padded(length) and b.sizing.exact is not ALL:
        at_most(usual, length)
        length = usual
    begin = first if isinstance(start, Value) else sliced(b, size, start, None, step).start
    return pick_from(b, size, begin, length, step)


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
