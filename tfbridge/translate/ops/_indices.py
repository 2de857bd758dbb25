"""What the ops that index by a tensor's values have in common."""

import math
from collections.abc import Mapping
from typing import Any

from tfbridge.ir import Builder, Combine, Fn, Gather, Shape, Value
from tfbridge.ir.types import I64, row_major_strides
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._shared import index_dtype, replaced, require_min_rank


def as_indices(b: Builder, indices: Value, size: int) -> Value:
    """The indices in a type that the IR takes, and that holds `size`."""
    return b.cast(indices, I64 if indices.dtype == I64 else index_dtype(size))


def spread(b: Builder, indices: Value, shape: Shape, axis: int, batch_dims: int = 0) -> Value:
    """Indices as Gather and Scatter take them: in one row along `axis`, the same all over the other axes."""
    count = math.prod(indices.shape[batch_dims:])
    alone = (*shape[:batch_dims], *[1] * (len(shape) - batch_dims))
    return b.broadcast(b.reshape(indices, replaced(alone, axis, count)), replaced(shape, axis, count))


def take(b: Builder, x: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    """tf.gather, for indices that have been checked."""
    taken = b.emit(Gather(axis), x, spread(b, indices, x.shape, axis, batch_dims))
    return b.reshape(taken, replaced(x.shape, axis, *indices.shape[batch_dims:]))


def require_in_range(b: Translation, indices: Value, size: int, where: str, noun: str = "index") -> None:
    """Fail the call unless all indices are from 0 to `size` - 1."""
    lowest, highest = (
        b.reduce(end, indices, range(indices.rank), False) for end in (Combine.MIN, Combine.MAX)
    )
    fits_above = b.apply(Fn.LT, highest, size)
    holds = b.apply(Fn.AND, b.apply(Fn.GE, lowest, 0), fits_above)
    b.require(
        holds,
        f"{noun} ",
        b.select(fits_above, lowest, highest),
        f" is not in [0, {size}), the range of {where}",
    )


def index_depth(indices: Value, name: str, shape: Shape) -> int:
    """How many leading axes of the tensor called `name` each row of `indices` picks from."""
    require_min_rank("indices", indices, 1)
    if (depth := indices.shape[-1]) > len(shape):
        raise Mismatch(
            f"dimension {indices.rank - 1} of indices may be at most the rank of {name}, "
            f"but is {depth} for rank {len(shape)}"
        )
    return depth


def flat_indices(b: Translation, indices: Value, name: str, sizes: Shape, bad_indices_policy: str) -> Value:
    """Each row of `indices` as one position among axes of these sizes; -1 if it is outside and ignored."""
    indices, shape = as_indices(b, indices, math.prod(sizes)), indices.shape[:-1]
    columns = [b.reshape(b.slice_axis(indices, -1, range(i, i + 1)), shape) for i in range(len(sizes))]
    flat = columns[-1] if columns else b.full(shape, 0, indices.dtype)
    for column, stride in zip(columns[:-1], row_major_strides(sizes)):
        flat = b.add(flat, b.mul(column, stride))
    for axis, (column, size) in enumerate(zip(columns, sizes)):
        if bad_indices_policy == "IGNORE":
            flat = b.select(
                b.apply(Fn.AND, b.apply(Fn.GE, column, 0), b.apply(Fn.LT, column, size)), flat, -1
            )
        else:
            require_in_range(b, column, size, f"dimension {axis} of {name}")
    return flat


def unknown_policy(attrs: Mapping[str, Any]) -> str | None:
    policy = attrs.get("bad_indices_policy", "")
    return (
        None if policy in ("", "DEFAULT", "ERROR", "IGNORE") else f"bad_indices_policy {policy!r} is unknown"
    )
