"""Ops that read a tensor at positions which another tensor gives."""

import math

from tfbridge.ir import ArgSort, Array, Builder, DType, Fn, Gather, Value
from tfbridge.ir.types import I32, REALS
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._indices import (
    as_indices,
    flat_indices,
    index_depth,
    require_in_range,
    take,
    unknown_policy,
)
from tfbridge.translate.ops._shared import (
    host_int,
    normalize_axis,
    replaced,
    require_min_rank,
    require_same_shape,
)
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import at_most


def _gather(b: Translation, params: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    shape, size = replaced(params.shape, axis, *indices.shape[batch_dims:]), params.shape[axis]
    if 0 in shape:
        return b.full(shape, 0, params.dtype)
    if size == 0:
        raise Mismatch(f"no index is in [0, 0), the range of dimension {axis} of params")
    indices = as_indices(b, indices, size)
    require_in_range(b, indices, size, f"dimension {axis} of params")
    return take(b, params, indices, axis, batch_dims)


@translates("Gather", dtype_attr="Tparams")
def gather(b: Translation, params: Value, indices: Value) -> Value:
    require_min_rank("params", params, 1)
    return _gather(b, params, indices, 0, 0)


@translates("GatherV2", dtype_attr="Tparams", host_inputs=("axis",))
def gather_v2(b: Translation, params: Value, indices: Value, axis: Array, *, batch_dims: int) -> Value:
    along = normalize_axis(host_int("axis", axis), params.rank)
    if abs(batch_dims) > indices.rank:
        raise Mismatch(f"batch_dims {batch_dims} is out of range for indices of rank {indices.rank}")
    batch_dims += indices.rank if batch_dims < 0 else 0
    if batch_dims > along:
        raise Mismatch(
            f"the axis must come after the {batch_dims} batch dimensions, but is dimension {along}"
        )
    require_same_shape(
        "the batch of params", params.shape[:batch_dims], "that of indices", indices.shape[:batch_dims]
    )
    return _gather(b, params, indices, along, batch_dims)


@translates("GatherNd", dtype_attr="Tparams", refuses=unknown_policy)
def gather_nd(b: Translation, params: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    require_min_rank("params", params, 1)
    depth = index_depth(indices, "params", params.shape)
    indexed, rest = params.shape[:depth], params.shape[depth:]
    if 0 in indices.shape[:-1]:
        return b.full(indices.shape[:-1] + rest, 0, params.dtype)
    if params.size == 0:
        raise Mismatch(f"there is nothing to gather, as dimension {params.shape.index(0)} of params is 0")
    flat = flat_indices(b, indices, "params", indexed, bad_indices_policy)
    result = take(b, b.reshape(params, (math.prod(indexed), *rest)), flat, 0)
    if bad_indices_policy != "IGNORE":
        return result
    return b.select(b.reshape(b.apply(Fn.GE, flat, 0), flat.shape + (1,) * len(rest)), result, 0)


@translates("TopKV2", dtypes=REALS, host_inputs=("k",))
def top_k(b: Builder, input: Value, k: Array, *, index_type: DType = I32) -> list[Value]:
    """The result is always sorted, which is one of the orders that sorted=False allows."""
    require_min_rank("input", input, 1)
    count, axis = host_int("k", k), input.rank - 1
    if not (at_most(0, count) and at_most(count, input.shape[axis])):
        raise Mismatch(f"k must be from 0 to dimension {axis}, which is {input.shape[axis]}, but is {count}")
    positions = b.emit(ArgSort(count), input)
    return [b.emit(Gather(axis), input, positions), b.cast(positions, index_type)]
