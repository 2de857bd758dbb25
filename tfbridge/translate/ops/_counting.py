"""Steps that the translators of ops with sizes from data share. They return plain values."""

import functools
import math
from collections.abc import Sequence

from tfbridge.ir import ArgSort, Array, Builder, Combine, Fn, Operand, Scan, Scatter, Shape, Value
from tfbridge.ir.types import BOOL, I32, I64
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._indices import spread, take
from tfbridge.translate.ops._shared import host_int, index_dtype, require_prefix
from tfbridge.translate.sizes import bound, bounds

MOST_COUNTED = 2**31 - 1
QUICKLY_SORTED = 4096
"""Up to so many elements, one short kernel sorts them."""


def shape_of(b: Translation, x: Value) -> tuple[int, ...]:
    return tuple(b.size_of(x, axis) for axis in range(x.rank))


def room(x: Value) -> int:
    """How many elements it has, padding and all."""
    return math.prod(bounds(x.shape))


def size_in(name: str, array: Array) -> int:
    """The size that a scalar operand gives."""
    if (size := host_int(name, array)) < 0:
        raise Mismatch(f"{name} cannot be negative, but is {size}")
    return size


def within(b: Translation, size: int, length: int | None = None) -> Value:
    """For each place along an axis, or the first `length`, whether it is no padding."""
    return b.apply(Fn.LT, b.iota([bound(size) if length is None else length], 0), b.constant(size, I32))


def fitted(b: Builder, x: Value, leading: Shape) -> Value:
    """Cut or lengthened, so that its shape begins with `leading`."""
    wanted = leading + x.shape[len(leading) :]
    x = b.slice(x, [range(min(pair)) for pair in zip(x.shape, wanted)])
    return b.pad(x, [0] * x.rank, [size - own for size, own in zip(wanted, x.shape)])


def require_equal(rule: str, size: int, other: int) -> None:
    if size != other:
        raise Mismatch(f"{rule}: {size} vs {other}")


def matched(b: Translation, name: str, x: Value, other_name: str, leading: Sequence[int]) -> Value:
    """`x`, whose true shape must begin with `leading`, with those bounds."""
    require_prefix(name, x.shape, other_name, tuple(leading))
    return fitted(b, b.plain(x), bounds(leading))


def as_rows(b: Builder, x: Value, rank: int) -> Value:
    """With its first `rank` axes joined."""
    return b.reshape(x, (math.prod(x.shape[:rank]), *x.shape[rank:]))


def column(b: Builder, x: Value, at: int) -> Value:
    return b.reshape(b.slice_axis(x, -1, range(at, at + 1)), x.shape[:-1])


def side_by_side(b: Builder, columns: Sequence[Value]) -> Value:
    return b.concat([b.reshape(x, (*x.shape, 1)) for x in columns], -1)


def for_rows(b: Builder, x: Value, like: Value) -> Value:
    """Shaped to broadcast over the trailing axes of `like`."""
    return b.reshape(x, x.shape + (1,) * (like.rank - x.rank))


def rows_at(b: Builder, x: Value, positions: Value) -> Value:
    """x[positions], and any value for a position out of range."""
    shape = positions.shape + x.shape[1:]
    return take(b, x, positions, 0) if x.size and positions.size else b.full(shape, 0, x.dtype)


def scattered(b: Builder, combine: Combine | None, x: Value, positions: Value, rows: Value) -> Value:
    """`x` with each row put at its position, or dropped if that is out of range."""
    if not x.size or not positions.size:
        return x
    places = spread(b, positions, x.shape, 0)
    rows = b.broadcast(rows, positions.shape + x.shape[1:])
    return b.emit(Scatter(combine, 0), x, places, b.reshape(rows, places.shape))


def tally(b: Builder, positions: Value, length: int) -> Value:
    """How often each of `length` places is named."""
    return scattered(b, Combine.SUM, b.full([length], 0, I32), positions, b.constant(1, I32))


def last_naming(b: Builder, positions: Value, length: int) -> Value:
    """For each of `length` places, where in a vector it is last named, or -1."""
    return scattered(b, Combine.MAX, b.full([length], -1, I32), positions, b.iota(positions.shape, 0))


def total(b: Builder, combine: Combine, x: Value) -> Value:
    return b.reduce(combine, x, range(x.rank), keep_dims=False)


def running_sum(b: Builder, x: Value) -> Value:
    return b.emit(Scan(Combine.SUM, 0), x) if x.size > 1 else x


def sum_before(b: Builder, x: Value) -> Value:
    return b.sub(running_sum(b, x), x)


def previous(b: Builder, x: Value, first: Operand) -> Value:
    """The element before each one along the last axis."""
    rest = [0] * (x.rank - 1)
    return b.slice_axis(b.pad(x, [*rest, 1], [*rest, 0], first), -1, range(x.shape[-1]))


def rising_order(b: Builder, keys: Value) -> Value:
    """The positions of integer keys from the least to the largest, ties in order."""
    return b.emit(ArgSort(keys.size), b.sub(-1, keys)) if keys.size > 1 else b.iota(keys.shape, 0)


def chosen_positions(b: Translation, chosen: Value) -> tuple[Value, int]:
    """Where a vector is true, and how often."""
    ones = b.cast(chosen, I32)
    size = b.counted(total(b, Combine.SUM, ones), most=chosen.size)
    places = b.select(chosen, sum_before(b, ones), -1)
    return scattered(b, None, b.full([bound(size)], 0, I32), places, b.iota(chosen.shape, 0)), size


def counted_freely(b: Translation, what: str, count: Value, likely: int) -> int:
    """A size that the shapes put no bound on. A negative count is taken as 0."""
    count = b.cast(count, I64)
    fits = b.apply(Fn.LE, count, MOST_COUNTED)
    b.require(fits, f"{what} would be ", count, ", which is too many")
    return b.counted(b.cast(b.select(fits, b.apply(Fn.MAX, count, 0), 0), I32), likely=likely)


def counted_rows(b: Translation, ids: Value, likely: int) -> int:
    """One more than the largest id."""
    largest = b.apply(Fn.MIN, b.cast(total(b, Combine.MAX, ids), I64), 2**62)
    return counted_freely(b, "the number of rows", b.add(largest, 1), likely)


def coordinates(b: Builder, positions: Value, sizes: Sequence[Operand]) -> list[Value]:
    """Row-major positions as an index along each axis."""
    digits = []
    for size in sizes[:0:-1]:
        digits.append(b.apply(Fn.REM, positions, size))
        positions = b.div(positions, size)
    return [positions, *reversed(digits)][: len(sizes)]


def both(b: Builder, *conditions: Value) -> Value:
    return functools.reduce(functools.partial(b.apply, Fn.AND), conditions)


def require_none(b: Translation, faulty: Value, before: str, details: Value, after: str = "") -> None:
    """Fail the call if anything is faulty, and show the detail of one that is."""
    shown = b.select(faulty, details, Combine.MAX.identity(details.dtype))
    b.require(b.apply(Fn.NOT, faulty), before, total(b, Combine.MAX, shown), after)


def require_below(b: Translation, noun: str, indices: Value, size: int) -> None:
    """Fail the call if an index reaches `size`."""
    reaches = b.apply(Fn.GE, b.cast(indices, I64), b.constant(size, I64))
    require_none(b, reaches, f"{noun} ", indices, _not_in(size, ""))


def checked_indices(
    b: Translation, noun: str, indices: Value, real: Value, size: int, where: str = ""
) -> Value:
    """Indices that must be in [0, size) where they are `real`, and are -1 elsewhere."""
    wide = b.cast(indices, I64)
    outside = b.apply(Fn.OR, b.apply(Fn.LT, wide, 0), b.apply(Fn.GE, wide, b.constant(size, I64)))
    require_none(b, both(b, real, outside), f"{noun} ", wide, _not_in(size, where))
    return b.select(real, b.cast(indices, index_dtype(bound(size))), -1)


def real_places(b: Translation, shape: Sequence[int]) -> Value:
    """For each element of a tensor with this true shape, whether it is no padding."""
    return b.filled(b.full(shape, True, BOOL), False)


def _not_in(size: int, where: str) -> str:
    return f" is not in [0, {size})" + (where and f", the range of {where}")
