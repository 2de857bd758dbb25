"""Ops that take evenly spaced elements out of a tensor, and the one that puts them back."""

from dataclasses import dataclass
from typing import NamedTuple

from tfbridge.ir import Array, Builder, Shape, Value
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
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
from tfbridge.translate.sizes import at_most, larger, smaller


@translates("Slice", host_inputs=("begin", "size"))
def slice_(b: Builder, input: Value, begin: Array, size: Array) -> Value:
    starts, counts = host_sizes("begin", begin), host_ints("size", size)
    require_one_per_axis("begin", len(starts), input)
    require_one_per_axis("size", len(counts), input)
    for axis, (start, count, length) in enumerate(zip(starts, counts, input.shape)):
        stop = length if count == -1 else start + count
        if not (at_most(start, stop) and at_most(stop, length)):
            raise Mismatch(
                f"the slice must lie inside input, but has begin {start} and size {count} "
                f"in dimension {axis}, which is {length}"
            )
        input = b.part(input, axis, start, stop - start)
    return input


class _Pick(NamedTuple):
    """The elements taken along one axis."""

    start: int
    length: int
    step: int = 1


def _clamped(size: int, bounds: slice) -> _Pick:
    """Python's rule for a slice, for sizes that may be padded."""
    step = 1 if bounds.step is None else int(bounds.step)
    start, stop = (n + size if n is not None and n < 0 else n for n in (bounds.start, bounds.stop))
    if step > 0:
        start = 0 if start is None or start < 0 else start
        span = (size if stop is None else smaller(stop, size)) - start
    else:
        start = size - 1 if start is None else smaller(start, size - 1)
        span = start - (-1 if stop is None or stop < 0 else stop)
    return _Pick(start, larger(-(-span // abs(step)), 0), step)


@dataclass(frozen=True)
class _Subscript:
    """One entry between the brackets of x[...], from its position in the op's inputs and masks."""

    start: int
    bounds: slice
    is_ellipsis: bool
    is_new_axis: bool
    shrinks: bool

    def pick(self, axis: int, size: int) -> _Pick:
        step = self.bounds.step
        if step == 0:
            raise Mismatch(f"a stride cannot be 0, but is for dimension {axis}")
        if not self.shrinks:
            return _clamped(size, self.bounds)
        if step < 0:
            raise Mismatch(f"a single index needs a positive stride, but has {step} for dimension {axis}")
        if not (at_most(-size, self.start) and at_most(self.start, size - 1)):
            raise Mismatch(f"index {self.start} is out of range for dimension {axis}, which is {size}")
        return _Pick(self.start + size if self.start < 0 else self.start, 1)


def _subscripts(node: TFNode, begin: Array, end: Array, strides: Array) -> list[_Subscript]:
    """The entries, with an ellipsis added at the end if there is none."""
    columns = host_ints("begin", begin), host_ints("end", end), host_ints("strides", strides)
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


def _resolve(subscripts: list[_Subscript], shape: Shape) -> tuple[list[_Pick], Shape]:
    """The positions picked along each axis, and the result's shape."""
    indexed = sum(not (subscript.is_ellipsis or subscript.is_new_axis) for subscript in subscripts)
    if indexed > len(shape):
        raise Mismatch(f"the slice needs at least rank {indexed}, but the tensor has rank {len(shape)}")
    picks: list[_Pick] = []
    result: list[int] = []
    for subscript in subscripts:
        axis = len(picks)
        if subscript.is_ellipsis:
            covered = shape[axis : axis + len(shape) - indexed]
            picks += [_Pick(0, size) for size in covered]
            result += covered
        elif subscript.is_new_axis:
            result.append(1)
        else:
            picks.append(subscript.pick(axis, shape[axis]))
            result += [] if subscript.shrinks else [picks[-1].length]
    return picks, tuple(result)


@translates("StridedSlice", host_inputs=("begin", "end", "strides"), refuses=without_kernel(Index="int16"))
def strided_slice(
    b: Builder, input: Value, begin: Array, end: Array, strides: Array, *, node: TFNode
) -> Value:
    picks, shape = _resolve(_subscripts(node, begin, end, strides), input.shape)
    for axis, pick in enumerate(picks):
        input = b.part(input, axis, *pick)
    return b.reshape(input, shape)


@translates("StridedSliceGrad", host_inputs=("shape", "begin", "end", "strides"))
def strided_slice_grad(
    b: Builder, shape: Array, begin: Array, end: Array, strides: Array, dy: Value, *, node: TFNode
) -> Value:
    sizes = host_sizes("shape", shape)
    picks, sliced_shape = _resolve(_subscripts(node, begin, end, strides), sizes)
    require_same_shape("dy", dy.shape, "the slice", sliced_shape)
    if not dy.size:
        return b.full(sizes, 0, dy.dtype)
    backwards = [axis for axis, pick in enumerate(picks) if pick.step < 0]
    ordered = reverse(b, b.reshape(dy, (pick.length for pick in picks)), backwards)
    spans = [(pick.length - 1) * abs(pick.step) for pick in picks]
    before = [pick.start - span if pick.step < 0 else pick.start for pick, span in zip(picks, spans)]
    after = (size - 1 - low - span for size, low, span in zip(sizes, before, spans))
    between = (0 if pick.length == 1 else abs(pick.step) - 1 for pick in picks)
    return b.pad(ordered, before, after, between=between)


@translates("ReverseV2", host_inputs=("axis",))
def reverse_v2(b: Builder, tensor: Value, axis: Array) -> Value:
    return reverse(b, tensor, normalize_axes(host_ints("axis", axis), tensor.rank))
