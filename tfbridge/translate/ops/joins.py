"""Ops that join tensors along an axis, or cut one into parts."""

import itertools
from collections.abc import Sequence

from tfbridge.ir import Array, Builder, DType, Shape, Value
from tfbridge.ir.types import I32, format_shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._shared import (
    host_int,
    host_ints,
    host_single,
    normalize_axis,
    replaced,
    require_min_rank,
    require_same_shape,
)
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import at_most


def _require_joinable(name: str, shapes: Sequence[Shape], axis: int) -> None:
    first = shapes[0]
    for number, shape in enumerate(shapes):
        pair = f"{name}[0] and {name}[{number}]"
        if len(shape) != len(first):
            raise Mismatch(
                f"the ranks must be equal, but {pair} have rank {len(first)} and rank {len(shape)}"
            )
        for other, (wanted, size) in enumerate(zip(first, shape)):
            if other != axis and size != wanted:
                raise Mismatch(
                    f"the sizes may differ only along axis {axis}, "
                    f"but dimension {other} of {pair} differs: {wanted} vs {size}"
                )


@translates("ConcatV2", variadic="values", host_inputs=("axis",))
def concat(b: Builder, values: list[Value], axis: Array) -> Value:
    along = normalize_axis(host_single("axis", axis), values[0].rank)
    _require_joinable("values", [x.shape for x in values], along)
    return b.concat(values, along)


@translates("ConcatOffset", dtype_attr="shape_type", variadic="shape", host_inputs=("concat_dim", "shape"))
def concat_offset(
    b: Builder, concat_dim: Array, shape: list[Array], *, shape_type: DType = I32
) -> list[Value]:
    shapes = [host_ints(f"shape[{number}]", sizes) for number, sizes in enumerate(shape)]
    origin = (0,) * len(shapes[0])
    axis = normalize_axis(host_int("concat_dim", concat_dim), len(origin))
    _require_joinable("shape", shapes, axis)
    starts = itertools.accumulate((sizes[axis] for sizes in shapes[:-1]), initial=0)
    return [b.constant(replaced(origin, axis, start), shape_type) for start in starts]


@translates("Pack", variadic="values")
def pack(b: Builder, values: list[Value], *, axis: int) -> Value:
    shape = values[0].shape
    axis = normalize_axis(axis, len(shape) + 1, "the result's axis")
    for number, x in enumerate(values):
        require_same_shape("values[0]", shape, f"values[{number}]", x.shape)
    return b.concat([b.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in values], axis)


def _cut(b: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    starts = itertools.accumulate(sizes, initial=0)
    return [b.part(x, axis, start, size) for start, size in zip(starts, sizes)]


@translates("Unpack")
def unpack(b: Builder, value: Value, *, num: int, axis: int) -> list[Value]:
    axis = normalize_axis(axis, value.rank)
    if value.shape[axis] != num:
        raise Mismatch(f"dimension {axis} must equal num, which is {num}, but is {value.shape[axis]}")
    return [b.reshape(part, replaced(value.shape, axis)) for part in _cut(b, value, axis, [1] * num)]


@translates("Split", host_inputs=("split_dim",))
def split(b: Builder, split_dim: Array, value: Value, *, num_split: int) -> list[Value]:
    axis = normalize_axis(host_int("split_dim", split_dim), value.rank)
    size = value.shape[axis]
    if size % num_split:
        raise Mismatch(f"dimension {axis} must split into {num_split} equal parts, but is {size}")
    return _cut(b, value, axis, [size // num_split] * num_split)


@translates("SplitV", host_inputs=("size_splits", "split_dim"))
def split_v(b: Builder, value: Value, size_splits: Array, split_dim: Array, *, num_split: int) -> list[Value]:
    axis = normalize_axis(host_single("split_dim", split_dim), value.rank)
    sizes = host_ints("size_splits", size_splits)
    subject = f"size_splits {format_shape(sizes)}"
    if len(sizes) != num_split:
        raise Mismatch(f"{subject} must have num_split entries, which is {num_split}, but has {len(sizes)}")
    if any(size < -1 for size in sizes) or sizes.count(-1) > 1:
        raise Mismatch(f"{subject} may have one entry of -1, and no other that is negative")
    rest = value.shape[axis] - sum(size for size in sizes if size != -1)
    if not at_most(0, rest) or not (-1 in sizes or at_most(rest, 0)):
        raise Mismatch(f"{subject} must add up to dimension {axis}, which is {value.shape[axis]}")
    return _cut(b, value, axis, [rest if size == -1 else size for size in sizes])


@translates("Roll", host_inputs=("shift", "axis"))
def roll(b: Builder, input: Value, shift: Array, axis: Array) -> Value:
    require_min_rank("input", input, 1)
    require_same_shape("shift", shift.shape, "axis", axis.shape)
    totals = [0] * input.rank
    for amount, along in zip(host_ints("shift", shift, scalar_too=True), axis.reshape(-1)):
        totals[normalize_axis(along, input.rank)] += amount
    for along, (amount, size) in enumerate(zip(totals, input.shape)):
        if wrapped := amount % max(size, 1):
            input = b.concat(_cut(b, input, along, [size - wrapped, wrapped])[::-1], along)
    return input
