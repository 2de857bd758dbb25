"""Ops that take evenly spaced elements out of a tensor, and those that put them back."""

import functools
from dataclasses import dataclass

from tfbridge.ir import Array, Builder, Fn, Shape, Value
from tfbridge.ir.types import format_shape
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._picks import Pick, pick_from, placed, read, sliced, written
from tfbridge.translate.ops._positions import Position, position_vector, require_between, wide
from tfbridge.translate.ops._shared import (
    host_ints,
    host_sizes,
    normalize_axes,
    require_one_per_axis,
    require_same_shape,
    reverse,
    without_kernel,
)
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import at_most

_strided = functools.partial(translates, host_inputs=("begin", "end", "strides"), positions=("begin", "end"))


@translates("Slice", host_inputs=("begin", "size"), positions=("begin",))
def slice_(b: Translation, input: Value, begin: Array | Value, size: Array) -> Value:
    starts, counts = position_vector(b, "begin", begin), host_ints("size", size)
    require_one_per_axis("begin", len(starts), input)
    require_one_per_axis("size", len(counts), input)
    return read(
        b, input, [_inside(b, axis, *each) for axis, each in enumerate(zip(starts, counts, input.shape))]
    )


def _inside(b: Translation, axis: int, start: Position, count: int, length: int) -> Pick:
    rule = "the slice must lie inside input, but has begin "
    place = f" and size {count} in dimension {axis}, which is {length}"
    if isinstance(start, Value):
        if count == -1:
            require_between(b, start, 0, length, rule, place)
            return pick_from(b, length, start, b.counted(b.sub(wide(b, length), wide(b, start)), length))
        if not (at_most(0, count) and at_most(count, length)):
            raise Mismatch(f"the slice must lie inside input, but has {place.removeprefix(' and ')}")
        require_between(b, start, 0, length - count, rule, place)
        return pick_from(b, length, start, count)
    if not at_most(0, start):
        raise Mismatch(f"begin cannot be negative, but is {start} for dimension {axis}")
    stop = length if count == -1 else start + count
    if not (at_most(start, stop) and at_most(stop, length)):
        raise Mismatch(f"{rule}{start}{place}")
    return Pick(start, stop - start)


@dataclass(frozen=True)
class _Subscript:
    """One entry between the brackets of x[...], from its position in the op's inputs and masks."""

    start: Position
    bounds: slice
    is_ellipsis: bool
    is_new_axis: bool
    shrinks: bool

    def pick(self, b: Translation, axis: int, size: int, length: int | None) -> Pick:
        start, step = self.start, int(self.bounds.step)
        if step == 0:
            raise Mismatch(f"a stride cannot be 0, but is for dimension {axis}")
        if not self.shrinks:
            return sliced(b, size, self.bounds, length)
        if step < 0:
            raise Mismatch(f"a single index needs a positive stride, but has {step} for dimension {axis}")
        fault = f" is out of range for dimension {axis}, which is {size}"
        if not isinstance(start, Value):
            if not (at_most(-size, start) and at_most(start, size - 1)):
                raise Mismatch(f"index {start}{fault}")
            return Pick(start + size if start < 0 else start, 1)
        if not at_most(1, size):
            raise Mismatch(f"every index{fault}")
        require_between(b, start, -size, size - 1, "index ", fault)
        return Pick(b.select(b.apply(Fn.LT, start, 0), b.add(start, size), start), 1)


def _subscripts(
    b: Translation, node: TFNode, begin: Array | Value, end: Array | Value, strides: Array
) -> list[_Subscript]:
    """The entries, with an ellipsis added at the end if there is none."""
    columns = (
        position_vector(b, "begin", begin),
        position_vector(b, "end", end),
        host_ints("strides", strides),
    )
    require_same_shape("begin", begin.shape, "end", end.shape)
    require_same_shape("begin", begin.shape, "strides", strides.shape)
    if (ellipses := node.attrs["ellipsis_mask"].bit_count()) > 1:
        raise Mismatch(f"a slice may have one ellipsis, but has {ellipses}")
    subscripts = []
    for position, (start, stop, step) in enumerate(zip(*columns)):
        masks = "begin", "end", "ellipsis", "new_axis", "shrink_axis"
        open_start, open_stop, *kinds = (bool(node.attrs[f"{mask}_mask"] >> position & 1) for mask in masks)
        bounds = slice(None if open_start else start, None if open_stop else stop, step)
        subscripts.append(_Subscript(start, bounds, *kinds))
    if not any(subscript.is_ellipsis for subscript in subscripts):
        subscripts.append(_Subscript(0, slice(None), True, False, False))
    return subscripts


def _resolve(
    b: Translation, subscripts: list[_Subscript], shape: Shape, expected: Shape = ()
) -> tuple[list[Pick], Shape]:
    """The positions picked along each axis, and the result's shape. Data must give the `expected` one."""
    indexed = sum(not (subscript.is_ellipsis or subscript.is_new_axis) for subscript in subscripts)
    if indexed > len(shape):
        raise Mismatch(f"the slice needs at least rank {indexed}, but the tensor has rank {len(shape)}")
    picks: list[Pick] = []
    result: list[int] = []
    for subscript in subscripts:
        axis = len(picks)
        if subscript.is_ellipsis:
            covered = shape[axis : axis + len(shape) - indexed]
            picks += [Pick(0, size) for size in covered]
            result += covered
        elif subscript.is_new_axis:
            result.append(1)
        else:
            length = expected[len(result)] if len(result) < len(expected) else None
            picks.append(subscript.pick(b, axis, shape[axis], length))
            result += [] if subscript.shrinks else [picks[-1].length]
    return picks, tuple(result)


@_strided("StridedSlice", refuses=without_kernel(Index="int16"))
def strided_slice(
    b: Translation, input: Value, begin: Array | Value, end: Array | Value, strides: Array, *, node: TFNode
) -> Value:
    picks, shape = _resolve(b, _subscripts(b, node, begin, end, strides), input.shape)
    return b.reshape(read(b, input, picks), shape)


@_strided("StridedSliceGrad", host_inputs=("shape", "begin", "end", "strides"))
def strided_slice_grad(
    b: Translation,
    shape: Array,
    begin: Array | Value,
    end: Array | Value,
    strides: Array,
    dy: Value,
    *,
    node: TFNode,
) -> Value:
    sizes = host_sizes("shape", shape)
    picks, sliced_shape = _resolve(b, _subscripts(b, node, begin, end, strides), sizes, dy.shape)
    require_same_shape("dy", dy.shape, "the slice", sliced_shape)
    if not dy.size:
        return b.full(sizes, 0, dy.dtype)
    return placed(b, b.reshape(dy, (pick.length for pick in picks)), picks, sizes)


@_strided("TensorStridedSliceUpdate")
def strided_slice_update(
    b: Translation,
    input: Value,
    begin: Array | Value,
    end: Array | Value,
    strides: Array,
    value: Value,
    *,
    node: TFNode,
) -> Value:
    picks, shape = _resolve(b, _subscripts(b, node, begin, end, strides), input.shape)
    if any(pick.length == 0 for pick in picks):
        return input
    extra = max(value.rank - len(shape), 0)
    if any(size not in (1, wanted) for size, wanted in zip(value.shape[::-1], shape[::-1] + (1,) * extra)):
        raise Mismatch(
            f"value must broadcast to the slice's shape, {format_shape(shape)}, "
            f"but has {format_shape(value.shape)}"
        )
    values = b.broadcast(b.reshape(value, value.shape[extra:]), shape)
    return written(b, input, picks, b.reshape(values, (pick.length for pick in picks)))


@translates("ReverseV2", host_inputs=("axis",))
def reverse_v2(b: Builder, tensor: Value, axis: Array) -> Value:
    return reverse(b, tensor, normalize_axes(host_ints("axis", axis), tensor.rank))
