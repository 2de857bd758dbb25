"""Ops that deal a tensor's rows out to several, and that put them together again."""

import numpy as np

from tfbridge.ir import Array, Builder, Combine, Fn, Value
from tfbridge.ir.types import I32
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops import _counting as c
from tfbridge.translate.ops._shared import index_dtype, require_prefix, require_same_shape
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import bound, bounds


@translates("DynamicPartition")
def dynamic_partition(b: Translation, data: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    leading, row = c.shape_of(b, partitions), c.shape_of(b, data)[partitions.rank :]
    rows = c.as_rows(b, c.matched(b, "data", data, "partitions", leading), partitions.rank)
    ids = c.checked_indices(b, "partition", b.plain(partitions), c.real_places(b, leading), num_partitions)
    ids = b.reshape(ids, [ids.size])
    order = c.rising_order(b, b.select(b.apply(Fn.LT, ids, 0), num_partitions, ids))
    belongs = b.apply(Fn.EQ, b.iota((num_partitions, ids.size), 0), ids)
    counts = b.reduce(Combine.SUM, b.cast(belongs, I32), [1], keep_dims=False)
    starts = c.sum_before(b, counts)
    parts = []
    for number in range(num_partitions):
        size = b.counted(c.column(b, counts, number), most=ids.size)
        positions = c.rows_at(b, order, b.add(b.iota([bound(size)], 0), c.column(b, starts, number)))
        parts.append(b.padded(c.rows_at(b, rows, positions), (size, *row)))
    return parts


def _stitched_on_host(b: Builder, indices: list[Array], rows: list[Value]) -> Value:
    targets = np.concatenate([places.reshape(-1) for places in indices])
    if targets.min(initial=0) < 0:
        raise Mismatch(f"an index cannot be negative, but one is {targets.min()}")
    sources = np.full(int(targets.max(initial=-1)) + 1, -1, index_dtype(targets.size))
    np.maximum.at(sources, targets, np.arange(targets.size, dtype=sources.dtype))
    if (sources < 0).any():
        sources[sources < 0] = targets.size
        rows = [*rows, b.full((1, *rows[0].shape[1:]), 0, rows[0].dtype)]
    return c.rows_at(b, b.concat(rows, 0), b.constant(sources))


@translates("DynamicStitch", "ParallelDynamicStitch", variadic=("indices", "data"))
def dynamic_stitch(b: Translation, indices: list[Value], data: list[Value]) -> Value:
    """The last row for a place wins, and a place without one holds zeros."""
    row, rows = c.shape_of(b, data[0])[indices[0].rank :], []
    for number, (places, part) in enumerate(zip(indices, data)):
        name, leading = f"data[{number}]", c.shape_of(b, places)
        require_prefix(name, part.shape, f"indices[{number}]", leading)
        require_same_shape("a row of data[0]", row, f"a row of {name}", c.shape_of(b, part)[places.rank :])
        rows.append(c.as_rows(b, c.fitted(b, b.plain(part), bounds(leading + row)), places.rank))
    known = [b.known(x) for x in indices]
    if all(array is not None for array in known):
        result = _stitched_on_host(b, [array for array in known if array is not None], rows)
        return b.padded(result, (result.shape[0], *row))
    lowest = c.total(b, Combine.MIN, b.concat([b.reshape(b.filled(x, 0), [c.room(x)]) for x in indices], 0))
    b.require(b.apply(Fn.GE, lowest, 0), "an index cannot be negative, but one is ", lowest)
    targets = b.concat([b.reshape(b.filled(x, -1), [c.room(x)]) for x in indices], 0)
    size = c.counted_rows(b, targets, likely=targets.size)
    sources = c.last_naming(b, targets, bound(size))
    taken = c.rows_at(b, b.concat(rows, 0), sources)
    return b.padded(b.select(c.for_rows(b, b.apply(Fn.GE, sources, 0), taken), taken, 0), (size, *row))
