"""Ops that write into a tensor at positions which another tensor gives."""

import math
from collections.abc import Mapping
from typing import Any

from tfbridge.ir import Array, Builder, Combine, Fn, Scatter, Shape, Value
from tfbridge.ir.row_updates import Rows
from tfbridge.ir.types import BOOL, I32, NUMBERS, REALS, format_shape
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._indices import (
    flat_indices,
    index_depth,
    require_in_range,
    spread,
    take,
    unknown_policy,
)
from tfbridge.translate.ops._shared import (
    host_sizes,
    index_dtype,
    require_min_rank,
    require_rank,
    require_same_shape,
    without_kernel,
)
from tfbridge.translate.registry import translates


def _refuses(attrs: Mapping[str, Any]) -> str | None:
    return without_kernel(Tindices="int16 uint16")(attrs) or unknown_policy(attrs)


def _few_rows_of_state(b: Translation, table: Value, indices: Value) -> Rows | None:
    """None where one pass over the whole table is no more work, or cannot be saved as it is not state."""
    if table not in b.state or 2 * indices.size > table.shape[0]:
        return None
    return Rows(b, b.cast(b.reshape(indices, [indices.size]), index_dtype(table.shape[0])))


def _add_rows(b: Translation, x: Value, indices: Value, updates: Value) -> Value:
    # A GPU adds atomically only in wider types, to which it would convert the whole table.
    if (x.dtype.itemsize < 4 or x.dtype.kind == "u") and (rows := _few_rows_of_state(b, x, indices)):
        totals = rows.totals(b.reshape(updates, (indices.size, *x.shape[1:])))
        return rows.written(x, b.cast(b.add(b.cast(rows.old(x), totals.dtype), totals), x.dtype))
    places = spread(b, indices, x.shape, 0)
    return b.emit(Scatter(Combine.SUM, 0), x, places, b.reshape(updates, places.shape))


def _last_writers(b: Builder, indices: Value, size: int) -> Value:
    """For each of `size` places, the last position in `indices` that names it, or -1."""
    flat = b.reshape(indices, [indices.size])
    return b.emit(Scatter(Combine.MAX, 0), b.full([size], -1, I32), flat, b.iota(flat.shape, 0))


def _locate(
    b: Translation, name: str, shape: Shape, indices: Value, updates: Value, policy: str
) -> tuple[Shape, Value] | None:
    """The target's shape with its indexed axes joined, and each update's row in it. None for no updates."""
    require_min_rank("updates", updates, 1)
    if not shape:
        raise Mismatch(f"{name} must have at least rank 1, but has rank 0")
    depth = index_depth(indices, name, shape)
    wanted = indices.shape[:-1] + shape[depth:]
    require_same_shape("updates", updates.shape, f"what the indices pick, {format_shape(wanted)},", wanted)
    if indices.size == 0 and updates.size == 0:
        return None
    require_min_rank("indices", indices, 2)
    if depth == 0:
        raise Mismatch(f"dimension {indices.rank - 1} of indices must be at least 1, but is 0")
    if 0 in shape:
        raise Mismatch(f"there is nowhere to write, as dimension {shape.index(0)} of {name} is 0")
    return (math.prod(shape[:depth]), *shape[depth:]), flat_indices(b, indices, name, shape[:depth], policy)


def _scatter_add(b: Translation, name: str, x: Value, indices: Value, updates: Value, policy: str) -> Value:
    if not (located := _locate(b, name, x.shape, indices, updates, policy)):
        return x
    table_shape, rows = located
    return b.reshape(_add_rows(b, b.reshape(x, table_shape), rows, updates), x.shape)


@translates("ScatterNd", host_inputs=("shape",), refuses=_refuses)
def scatter_nd(
    b: Translation, indices: Value, updates: Value, shape: Array, *, bad_indices_policy: str = ""
) -> Value:
    numbers = b.cast(updates, I32) if updates.dtype == BOOL else updates
    zeros = b.full(host_sizes("shape", shape), 0, numbers.dtype)
    return b.cast(_scatter_add(b, "the result", zeros, indices, numbers, bad_indices_policy), updates.dtype)


@translates("TensorScatterAdd", dtypes=NUMBERS, refuses=_refuses)
def tensor_scatter_add(
    b: Translation, tensor: Value, indices: Value, updates: Value, *, bad_indices_policy: str = ""
) -> Value:
    return _scatter_add(b, "tensor", tensor, indices, updates, bad_indices_policy)


@translates("TensorScatterSub", dtypes=NUMBERS, refuses=_refuses)
def tensor_scatter_sub(
    b: Translation, tensor: Value, indices: Value, updates: Value, *, bad_indices_policy: str = ""
) -> Value:
    return _scatter_add(b, "tensor", tensor, indices, b.apply(Fn.NEG, updates), bad_indices_policy)


@translates("TensorScatterMax", "TensorScatterMin", dtypes=REALS, refuses=_refuses)
def tensor_scatter_extreme(
    b: Translation,
    tensor: Value,
    indices: Value,
    updates: Value,
    *,
    bad_indices_policy: str = "",
    node: TFNode,
) -> Value:
    """NaN stays in the tensor, but counts for nothing among the updates."""
    if not (located := _locate(b, "tensor", tensor.shape, indices, updates, bad_indices_policy)):
        return tensor
    (shape, rows), combine = located, Combine[node.op[-3:].upper()]
    places = spread(b, rows, shape, 0)
    numbers = b.select(b.apply(Fn.EQ, updates, updates), updates, combine.identity(updates.dtype))
    scattered = b.emit(
        Scatter(combine, 0), b.reshape(tensor, shape), places, b.reshape(numbers, places.shape)
    )
    return b.reshape(scattered, tensor.shape)


@translates("TensorScatterUpdate", refuses=_refuses)
def tensor_scatter_update(
    b: Translation, tensor: Value, indices: Value, updates: Value, *, bad_indices_policy: str = ""
) -> Value:
    if not (located := _locate(b, "tensor", tensor.shape, indices, updates, bad_indices_policy)):
        return tensor
    (count, *row), rows = located
    table = b.reshape(tensor, (count, *row))
    if few := _few_rows_of_state(b, table, rows):
        return b.reshape(few.written(table, few.sorted(b.reshape(updates, (rows.size, *row)))), tensor.shape)
    writers = _last_writers(b, rows, count)
    written = b.reshape(b.apply(Fn.GE, writers, 0), (count, *[1] * len(row)))
    new = take(b, b.reshape(updates, (rows.size, *row)), writers, 0)
    return b.reshape(b.select(written, new, table), tensor.shape)


@translates("InvertPermutation")
def invert_permutation(b: Translation, x: Value) -> Value:
    require_rank("x", x, 1)
    if x.size == 0:
        return x
    require_in_range(b, x, x.size, "a permutation of this length")
    inverse = _last_writers(b, x, x.size)
    repeats = b.apply(Fn.NE, take(b, inverse, x, 0), b.iota(x.shape, 0))
    repeated = b.reduce(Combine.MAX, b.select(repeats, x, -1), [0], keep_dims=False)
    b.require(b.apply(Fn.LT, repeated, 0), "a permutation names each index once, but x repeats ", repeated)
    return b.cast(inverse, x.dtype)
