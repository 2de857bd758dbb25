"""Ops on ragged tensors, which are flat values and, for each ragged axis, where each row starts."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfbridge.ir import Array, Builder, Combine, DType, Fn, Value
from tfbridge.ir.types import F32, F64, FLOATS, I32, I64, U64
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops import _counting as c
from tfbridge.translate.ops._shared import host_ints, require_min_rank, require_rank
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import bound

LIKELY_LENGTH = 16
"""Of a row, where nothing says how long rows are."""
LIKELY_IMBALANCE = 4
"""How many times the mean length the longest row is expected to have at most."""


@dataclass(frozen=True)
class _Rows:
    """One ragged axis. Padded rows are empty."""

    count: int
    starts: Value
    lengths: Value

    def owners(self, b: Builder, length: int) -> tuple[Value, Value]:
        """With the rows laid end to end: the row of each of the first `length` items, and its place there."""
        rows = c.running_sum(b, c.tally(b, b.add(c.sum_before(b, self.lengths), self.lengths), length))
        return rows, b.sub(b.iota([length], 0), c.rows_at(b, c.sum_before(b, self.lengths), rows))

    def longest(self, b: Builder) -> Value:
        return b.apply(Fn.MAX, c.total(b, Combine.MAX, self.lengths), 0)


def _from_splits(
    b: Translation, name: str, splits: Value, items: int, from_first: bool, to_last: bool
) -> _Rows:
    """Rows within so many items, which may have to begin with the first of those and end with the last."""
    require_rank(name, splits, 1)
    if splits.size < 1:
        raise Mismatch(f"{name} cannot be empty")
    size, count = b.size_of(splits, 0), b.size_of(splits, 0) - 1
    edges = b.cast(b.filled(splits, 0), I64)
    first, last, limit = c.column(b, edges, 0), c.total(b, Combine.MAX, edges), b.constant(items, I64)
    rule = "start at 0" if from_first else "start at 0 or later"
    b.require(b.apply(Fn.EQ if from_first else Fn.GE, first, 0), f"{name} must {rule}, but starts at ", first)
    falls = c.both(b, c.within(b, size), b.apply(Fn.LT, edges, c.previous(b, edges, first)))
    c.require_none(b, falls, f"{name} must be sorted, but ", edges, " follows a larger split")
    rule = f"end at {items}" if to_last else f"end at {items} or earlier"
    b.require(b.apply(Fn.EQ if to_last else Fn.LE, last, limit), f"{name} must {rule}, but ends at ", last)
    # Faulty splits must not ask for room.
    edges = b.cast(b.apply(Fn.MIN, b.apply(Fn.MAX, edges, 0), limit), I32)
    starts, ends = (b.part(edges, 0, start, edges.size - 1) for start in (0, 1))
    return _Rows(count, starts, b.apply(Fn.MAX, b.sub(ends, starts), 0))


def _from_row_ids(b: Translation, name: str, ids: Value, count: int, items: int) -> _Rows:
    require_rank(name, ids, 1)
    c.require_equal(f"{name} must have an id for each value", b.size_of(ids, 0), items)
    real = c.within(b, b.size_of(ids, 0))
    rows = c.checked_indices(b, "row id", b.plain(ids), real, count)
    falls = c.both(b, real, b.apply(Fn.LT, rows, c.previous(b, rows, 0)))
    c.require_none(b, falls, f"{name} must be sorted, but ", rows, " follows a larger id")
    lengths = c.tally(b, rows, bound(count))
    return _Rows(count, c.sum_before(b, lengths), lengths)


def _nested(
    b: Translation, name: str, splits: Sequence[Value], values: Value, takes_all: bool = False
) -> list[_Rows]:
    require_min_rank("the values", values, 1)
    items, levels = b.size_of(values, 0), []
    for number in reversed(range(len(splits))):
        levels.append(_from_splits(b, f"{name}[{number}]", splits[number], items, takes_all, takes_all))
        items = levels[-1].count
    return levels[::-1]


def _splits(b: Translation, rows: _Rows, dtype: DType) -> Value:
    ends = b.pad(c.running_sum(b, rows.lengths), [1], [0])
    return b.padded(b.cast(ends, dtype), [rows.count + 1])


def _steps(b: Translation, starts: Value, limits: Value, deltas: Value) -> Value:
    """The length of each range, as int64."""
    if starts.dtype in FLOATS:
        steps = b.apply(Fn.CEIL, b.apply(Fn.ABS, b.div(b.sub(limits, starts), deltas)))
        steps = b.cast(b.select(b.apply(Fn.LT, steps, 2.0**32), steps, 2.0**32), I64)
    else:
        # Unsigned, the distance between any two integers fits.
        wide = [b.cast(b.cast(x, I64), U64) for x in (starts, limits, deltas)]
        rises = b.apply(Fn.GT, deltas, 0)
        distance = b.select(rises, b.sub(wide[1], wide[0]), b.sub(wide[0], wide[1]))
        stride = b.select(rises, wide[2], b.sub(0, wide[2]))
        steps = b.add(
            b.div(distance, stride), b.cast(b.apply(Fn.NE, b.apply(Fn.REM, distance, stride), 0), U64)
        )
        steps = b.cast(b.apply(Fn.MIN, steps, 2**32), I64)
    leads_away = b.select(
        b.apply(Fn.GT, deltas, 0), b.apply(Fn.LT, limits, starts), b.apply(Fn.GT, limits, starts)
    )
    return b.select(leads_away, 0, steps)


@translates("RaggedRange", dtypes=frozenset({F32, F64, I32, I64}))
def ragged_range(
    b: Translation, starts: Value, limits: Value, deltas: Value, *, Tsplits: DType
) -> list[Value]:
    operands = {"starts": starts, "limits": limits, "deltas": deltas}
    for name, x in operands.items():
        require_rank(name, x, 0, 1)
    leader, count = next(((name, b.size_of(x, 0)) for name, x in operands.items() if x.rank), ("", 1))
    starts, limits, deltas = (
        c.matched(b, name, x, leader, [count]) if x.rank else b.broadcast(b.plain(x), [bound(count)])
        for name, x in operands.items()
    )
    real = c.within(b, count)
    b.require(b.apply(Fn.NOT, c.both(b, real, b.apply(Fn.EQ, deltas, 0))), "a delta cannot be 0")
    steps = b.select(real, _steps(b, starts, limits, deltas), 0)
    likely = LIKELY_LENGTH * bound(count)
    size = c.counted_freely(b, "the number of values", c.total(b, Combine.SUM, steps), likely)
    lengths = b.cast(steps, I32)
    rows = _Rows(count, c.sum_before(b, lengths), lengths)
    owners, places = rows.owners(b, bound(size))
    offsets = b.mul(b.cast(places, starts.dtype), c.rows_at(b, deltas, owners))
    offsets = b.select(b.apply(Fn.EQ, places, 0), 0, offsets)
    return [_splits(b, rows, Tsplits), b.padded(b.add(c.rows_at(b, starts, owners), offsets), [size])]


@translates("RaggedGather", dtype_attr="Tvalues", variadic="params_nested_splits")
def ragged_gather(
    b: Translation,
    params_nested_splits: list[Value],
    params_dense_values: Value,
    indices: Value,
    *,
    Tsplits: DType,
) -> list[Value]:
    levels = _nested(b, "params_nested_splits", params_nested_splits, params_dense_values)
    shape, results = c.shape_of(b, indices), []
    for axis in range(1, indices.rank):
        count = math.prod(shape[:axis]) + 1
        edges = b.mul(b.iota([bound(count)], 0, Tsplits), b.constant(shape[axis], Tsplits))
        results.append(b.padded(edges, [count]))
    size, values = math.prod(shape), b.plain(params_dense_values)
    picks = c.fitted(b, b.flattened(indices), (bound(size),))
    picks = c.checked_indices(b, "index", picks, c.within(b, size), levels[0].count, "the rows of params")
    for level, items in zip(levels, [*(x.lengths for x in levels[1:]), values]):
        lengths = b.select(c.within(b, size), c.rows_at(b, level.lengths, picks), 0)
        rows = _Rows(size, c.rows_at(b, level.starts, picks), lengths)
        results.append(_splits(b, rows, Tsplits))
        likely = min(
            items.shape[0], LIKELY_IMBALANCE * picks.size * -(-items.shape[0] // max(level.lengths.size, 1))
        )
        wanted = c.total(b, Combine.SUM, b.cast(lengths, I64))
        size = c.counted_freely(b, "the number of values", wanted, likely)
        owners, places = rows.owners(b, bound(size))
        picks = b.add(c.rows_at(b, rows.starts, owners), places)
    values = c.rows_at(b, values, picks)
    # One index takes the outermost axis away.
    return [*results[not indices.rank :], b.padded(values, (size, *c.shape_of(b, params_dense_values)[1:]))]


@translates("RaggedTensorToSparse", variadic="rt_nested_splits")
def ragged_to_sparse(b: Translation, rt_nested_splits: list[Value], rt_dense_values: Value) -> list[Value]:
    levels = _nested(b, "rt_nested_splits", rt_nested_splits, rt_dense_values, takes_all=True)
    shape = c.shape_of(b, rt_dense_values)
    size = math.prod(shape)
    items, *indices = c.coordinates(b, b.iota([bound(size)], 0), [b.constant(n, I32) for n in shape])
    for level, length in zip(levels[::-1], [bound(shape[0]), *(x.lengths.size for x in levels[:0:-1])]):
        items, places = (c.rows_at(b, x, items) for x in level.owners(b, length))
        indices.insert(0, places)
    dense_shape = [
        b.constant(levels[0].count, I32),
        *(level.longest(b) for level in levels),
        *(b.constant(each, I32) for each in shape[1:]),
    ]
    return [
        b.padded(b.cast(c.side_by_side(b, [items, *indices]), I64), (size, len(dense_shape))),
        b.padded(c.fitted(b, b.flattened(rt_dense_values), (bound(size),)), [size]),
        b.cast(c.side_by_side(b, dense_shape), I64),
    ]


def _unknown_partitions(attrs: Mapping[str, Any]) -> str | None:
    kinds = list(attrs["row_partition_types"])
    pattern = "(ROW_SPLITS|FIRST_DIM_SIZE(?= ))( ROW_SPLITS| VALUE_ROWIDS)*"
    is_known = re.fullmatch(pattern, " ".join(kinds)) and len(kinds) == attrs["num_row_partition_tensors"]
    return None if is_known else f"TensorFlow cannot handle the row_partition_types {kinds}"


def _partitions(b: Translation, kinds: Sequence[str], tensors: Sequence[Value], values: Value) -> list[_Rows]:
    require_min_rank("values", values, 1)
    names = [f"row_partition_tensors[{number}]" for number in range(len(tensors))]
    for name, kind, x in zip(names, kinds, tensors):
        require_rank(name, x, int(kind != "FIRST_DIM_SIZE"))

    def row_count(number: int) -> int:
        if number == len(kinds):
            return b.size_of(values, 0)
        if kinds[number] == "ROW_SPLITS":
            return b.size_of(tensors[number], 0) - 1
        if kinds[number - 1] == "VALUE_ROWIDS":
            return b.size_of(tensors[number - 1], 0)
        if kinds[number - 1] == "FIRST_DIM_SIZE":
            return c.size_in(names[0], b.on_host(tensors[0]))
        return c.counted_rows(b, b.sub(b.filled(tensors[number - 1], 0), 1), likely=c.room(tensors[number]))

    first = int(kinds[0] == "FIRST_DIM_SIZE")
    counts = [row_count(number) for number in range(first, len(kinds) + 1)]
    return [
        _from_splits(b, name, x, items, from_first=True, to_last=False)
        if kind == "ROW_SPLITS"
        else _from_row_ids(b, name, x, count, items)
        for name, kind, x, count, items in zip(
            names[first:], kinds[first:], tensors[first:], counts, counts[1:]
        )
    ]


def _wanted_sizes(shape: Array, rank: int) -> list[int | None]:
    """None where the data decides."""
    sizes = list(host_ints("shape", shape, scalar_too=True))
    if not shape.ndim and sizes != [-1]:
        raise Mismatch(f"a scalar shape must be -1, but is {sizes[0]}")
    if shape.ndim and len(sizes) != rank:
        raise Mismatch(f"shape must have one entry for each dimension, but has {len(sizes)} for rank {rank}")
    for axis, size in enumerate(sizes):
        if size < -1:
            raise Mismatch(f"a size must be -1 or more, but dimension {axis} of shape is {size}")
    return [None if size == -1 else size for size in sizes] if shape.ndim else [None] * rank


def _default_row(b: Translation, default: Value, row: Sequence[int]) -> Value:
    rule = "default_value must broadcast to a row of values"
    if default.rank > len(row):
        raise Mismatch(f"{rule}, but has rank {default.rank} for rank {len(row)}")
    own, wanted = c.shape_of(b, default), row[len(row) - default.rank :]
    for axis, (size, other) in enumerate(zip(own, wanted)):
        if size != 1:
            c.require_equal(f"{rule}, but dimension {axis} differs", size, other)
    return c.fitted(
        b, b.plain(default), tuple(1 if size == 1 else bound(other) for size, other in zip(own, wanted))
    )


@translates(
    "RaggedTensorToTensor",
    variadic="row_partition_tensors",
    host_inputs=("shape",),
    refuses=_unknown_partitions,
)
def ragged_to_tensor(
    b: Translation,
    shape: Array,
    values: Value,
    default_value: Value,
    row_partition_tensors: list[Value],
    *,
    row_partition_types: Sequence[str],
) -> Value:
    levels = _partitions(b, row_partition_types, row_partition_tensors, values)
    row = c.shape_of(b, values)[1:]
    wanted, default = _wanted_sizes(shape, len(levels) + values.rank), _default_row(b, default_value, row)
    for axis, (size, own) in enumerate(zip(wanted[len(levels) + 1 :], row), len(levels) + 1):
        if size is not None:
            c.require_equal(f"dimension {axis} of shape must be that of the values", size, own)
    sizes = [levels[0].count if wanted[0] is None else wanted[0]]
    items, present = b.iota([bound(sizes[0])], 0), c.within(b, levels[0].count, bound(sizes[0]))
    for level, size, inner in zip(levels, wanted[1:], [*(x.lengths for x in levels[1:]), values]):
        if size is None:
            size = b.counted(level.longest(b), most=inner.shape[0])
        sizes.append(size)
        places = b.iota([bound(size)], 0)
        starts, lengths, present = (
            b.reshape(x, (*x.shape, 1))
            for x in (c.rows_at(b, level.starts, items), c.rows_at(b, level.lengths, items), present)
        )
        items, present = b.add(starts, places), c.both(b, present, b.apply(Fn.LT, places, lengths))
    taken = c.rows_at(b, b.plain(values), items)
    return b.padded(b.select(c.for_rows(b, present, taken), taken, default), (*sizes, *row))
