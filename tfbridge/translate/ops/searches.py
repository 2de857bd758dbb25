"""Positions in sorted rows, and elements of a given rank."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfbridge.ir import ArgSort, Array, Builder, DType, Fn, Gather, Value
from tfbridge.ir.types import F32, F64, FLOATS, I32, I64, REALS
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._shared import (
    host_int,
    index_dtype,
    normalize_axis,
    require_min_rank,
    require_rank,
)
from tfbridge.translate.registry import translates


def _bisect(b: Builder, rows: Value, values: Value, after_equals: bool) -> Value:
    """For each value, how many elements of its sorted row come before it."""
    remaining = int(rows.shape[1])
    found = b.full(values.shape, 0, index_dtype(remaining + 1))
    while remaining and values.size:
        step = (remaining + 1) // 2
        probe = b.emit(Gather(1), rows, b.add(found, step - 1))
        if after_equals:
            found = b.select(b.apply(Fn.LT, values, probe), found, b.add(found, step))
        else:
            found = b.select(b.apply(Fn.LT, probe, values), b.add(found, step), found)
        remaining //= 2
    return found


@translates("LowerBound", "UpperBound", dtypes=REALS)
def bound(b: Builder, sorted_inputs: Value, values: Value, *, out_type: DType, node: TFNode) -> Value:
    require_rank("sorted_inputs", sorted_inputs, 2)
    require_rank("values", values, 2)
    if sorted_inputs.shape[0] != values.shape[0]:
        raise Mismatch(
            "sorted_inputs and values must have the same number of rows, "
            f"but dimension 0 differs: {sorted_inputs.shape[0]} vs {values.shape[0]}"
        )
    return b.cast(_bisect(b, sorted_inputs, values, node.op == "UpperBound"), out_type)


def _unsorted_boundaries(attrs: Mapping[str, Any]) -> str | None:
    return "the boundaries are not sorted" if (np.diff(attrs["boundaries"]) < 0).any() else None


@translates("Bucketize", dtypes=frozenset({F32, F64, I32, I64}), refuses=_unsorted_boundaries)
def bucketize(b: Builder, input: Value, *, boundaries: tuple[float, ...]) -> Value:
    values = b.reshape(b.cast(input, F64 if input.dtype == F64 else F32), (1, input.size))
    row = b.constant(np.array(boundaries, F32).reshape(1, len(boundaries)), values.dtype)
    return b.reshape(_bisect(b, row, values, after_equals=True), input.shape)


def _first(b: Builder, x: Value, count: int, largest: bool) -> Value:
    """The positions of the last axis's largest or smallest elements, in order."""
    if not largest:
        x = b.apply(Fn.NEG, x) if x.dtype in FLOATS else b.sub(b.constant(np.array(-1).astype(x.dtype)), x)
    return b.emit(ArgSort(count), x)


@translates("NthElement", dtypes=REALS, host_inputs=("n",))
def nth_element(b: Builder, input: Value, n: Array, *, reverse: bool) -> Value:
    require_min_rank("input", input, 1)
    place, axis = host_int("n", n), input.rank - 1
    length = input.shape[axis]
    if not 0 <= place < length:
        raise Mismatch(f"n must be from 0 to less than dimension {axis}, which is {length}, but is {place}")
    if 2 * place >= length:
        place, reverse = length - 1 - place, not reverse
    position = b.slice_axis(_first(b, input, place + 1, reverse), axis, range(place, place + 1))
    return b.reshape(b.emit(Gather(axis), input, position), input.shape[:-1])


def _leaves_candidates(attrs: Mapping[str, Any]) -> str | None:
    return (
        None if attrs["aggregate_to_topk"] else "without aggregate_to_topk, only XLA knows the result's size"
    )


@translates("ApproxTopK", dtypes=FLOATS - {F64}, refuses=_leaves_candidates)
def approximate_top_k(
    b: Builder, input: Value, *, k: int, reduction_dimension: int, is_max_k: bool
) -> list[Value]:
    """The exact answer, which meets every recall target."""
    require_min_rank("input", input, 1)
    axis = normalize_axis(reduction_dimension, input.rank, "reduction_dimension")
    if k > input.shape[axis]:
        raise Mismatch(f"k may be at most dimension {axis}, which is {input.shape[axis]}, but is {k}")
    exchange = list(range(input.rank))
    exchange[axis], exchange[-1] = exchange[-1], axis
    positions = b.transpose(_first(b, b.transpose(input, exchange), k, is_max_k), exchange)
    return [b.emit(Gather(axis), input, positions), positions]
