"""Ops that make a tensor from a shape, or by repeating a smaller one."""

import math
from typing import Any

import numpy as np

from tfbridge.ir import Array, Builder, DType, Fn, Shape, Value, broadcast_shapes
from tfbridge.ir.types import DTYPES, FLOATS, I32, I64, U16, format_shape
from tfbridge.translate.control import gradients
from tfbridge.translate.control.forms import Packable
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._shared import (
    host_int,
    host_sizes,
    index_dtype,
    normalize_axis,
    require_one_per_axis,
    require_rank,
    require_single,
)
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import at_most, is_padded, same


@translates("Fill", host_inputs=("dims",))
def fill(b: Builder, dims: Array, value: Value) -> Value:
    require_single("value", value)
    return b.broadcast(b.reshape(value, ()), host_sizes("dims", dims, scalar_too=True))


@translates("ZerosLike", shape_inputs=("x",), takes_lists=True)
def zeros_like(b: Translation, x: Value | Packable) -> Value | Packable:
    return gradients.zeros_like(b, x)


@translates("OnesLike", shape_inputs=("x",))
def ones_like(b: Builder, x: Value) -> Value:
    return b.full(x.shape, 1, x.dtype)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    if delta == 0:
        raise Mismatch("delta cannot be 0")
    if not (start <= limit if delta > 0 else start >= limit):
        raise Mismatch(f"a delta of {delta} must lead from start to limit, but they are {start} and {limit}")
    if start.dtype not in FLOATS:
        return -((int(start) - int(limit)) // int(delta))
    with np.errstate(all="ignore"):
        steps = abs(float((limit - start) / delta))
    if not steps < np.iinfo(I64).max:
        raise Mismatch(f"there are too many steps of {delta} from {start} to {limit}")
    return math.ceil(steps)


def _padded_range(b: Builder, start: Any, limit: Any, delta: Any, dtype: DType) -> Value:
    start, limit, delta = (
        int(n) if isinstance(n, float) and n.is_integer() else n for n in (start, limit, delta)
    )
    span = limit - start if delta > 0 else start - limit
    if delta == 0 or not at_most(0, span):
        raise Mismatch("delta must lead from start to limit")
    steps = b.cast(b.iota([-(-span // abs(delta))], 0), dtype)
    return b.add(b.mul(steps, delta), start)


@translates("Range", dtypes=FLOATS | {I32, I64}, dtype_attr="Tidx", host_inputs=("start", "limit", "delta"))
def range_(b: Builder, start: Array, limit: Array, delta: Array, *, Tidx: DType) -> Value:
    for name, bound in ("start", start), ("limit", limit), ("delta", delta):
        require_single(name, bound)
    start, limit, delta = (bound.reshape(()) for bound in (start, limit, delta))
    if is_padded(start.item(), limit.item(), delta.item()):
        return _padded_range(b, start.item(), limit.item(), delta.item(), Tidx)
    length = _range_length(start, limit, delta)
    steps = b.cast(b.iota([length], 0, index_dtype(length)), start.dtype)
    offsets = steps if delta == 1 else b.mul(steps, b.constant(delta))
    return offsets if start == 0 else b.add(offsets, b.constant(start))


@translates("BroadcastTo", host_inputs=("shape",))
def broadcast_to(b: Builder, input: Value, shape: Array) -> Value:
    sizes = host_sizes("shape", shape)
    rule = f"input cannot broadcast to {format_shape(sizes)}"
    if input.rank > len(sizes):
        raise Mismatch(f"{rule}: rank {input.rank} is more than rank {len(sizes)}")
    for axis, (size, wanted) in enumerate(zip(input.shape, sizes[len(sizes) - input.rank :])):
        if size not in (1, wanted):
            raise Mismatch(f"{rule}: dimension {axis} must be 1 or {wanted}, but is {size}")
    return b.broadcast(input, sizes)


def _aligned(*shapes: Shape) -> list[Shape]:
    rank = max(map(len, shapes))
    aligned = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    for axis, (left, right) in enumerate(zip(*aligned)):
        if left != right and 1 not in (left, right):
            raise Mismatch(
                f"the shapes {format_shape(shapes[0])} and {format_shape(shapes[1])} cannot broadcast: "
                f"dimension {axis} of the result would be {left} vs {right}"
            )
    return aligned


@translates("BroadcastArgs", host_inputs=("s0", "s1"))
def broadcast_args(b: Builder, s0: Array, s1: Array, *, T: DType) -> Value:
    return b.constant(broadcast_shapes(*_aligned(host_sizes("s0", s0), host_sizes("s1", s1))), T)


@translates("BroadcastGradientArgs", host_inputs=("s0", "s1"))
def broadcast_gradient_args(b: Builder, s0: Array, s1: Array, *, T: DType) -> list[Value]:
    shapes = host_sizes("s0", s0), host_sizes("s1", s1)
    aligned = _aligned(*shapes)
    # TensorFlow lists every axis of size 1, stretched or not, unless the shapes are the same.
    differ = not same(*shapes)
    return [b.constant([i for i, size in enumerate(shape) if size == 1 and differ], T) for shape in aligned]


@translates("Tile", dtypes=DTYPES - {U16}, host_inputs=("multiples",))
def tile(b: Builder, input: Value, multiples: Array) -> Value:
    counts = host_sizes("multiples", multiples)
    require_one_per_axis("multiples", len(counts), input)
    once: list[int] = []
    repeated: list[int] = []
    for count, size in zip(counts, input.shape):
        if count != 1 and size != 1:
            once += [1, size]
            repeated += [count, size]
        else:
            once.append(size)
            repeated.append(count * size)
    copies = b.broadcast(b.reshape(input, once), repeated)
    return b.reshape(copies, (count * size for count, size in zip(counts, input.shape)))


@translates("OneHot", host_inputs=("depth",))
def one_hot(
    b: Builder, indices: Value, depth: Array, on_value: Value, off_value: Value, *, axis: int
) -> Value:
    require_rank("on_value", on_value, 0)
    require_rank("off_value", off_value, 0)
    if (count := host_int("depth", depth)) < 0:
        raise Mismatch(f"depth cannot be negative, but is {count}")
    if axis < -1:
        raise Mismatch(f"axis must be -1 or more, but is {axis}")
    axis = normalize_axis(axis, indices.rank + 1, "the result's axis")
    before, after = indices.shape[:axis], indices.shape[axis:]
    wanted = b.reshape(b.cast(indices, I64 if indices.dtype == I64 else I32), (*before, 1, *after))
    hot = b.apply(Fn.EQ, wanted, b.iota((*before, count, *after), axis, wanted.dtype))
    return b.select(hot, on_value, off_value)
