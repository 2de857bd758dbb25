"""Ops that read or change a shape and leave the elements in their order."""

import math
from collections.abc import Sequence

import numpy as np

from tfbridge.ir import Array, Builder, DType, Shape, Value
from tfbridge.ir.types import I32, format_shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._shared import host_ints, normalize_axis
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import bounds


def _counts(b: Builder, counts: int | Shape, out_type: DType) -> Value:
    largest = max(bounds(counts if isinstance(counts, tuple) else [counts]), default=0)
    if largest > np.iinfo(out_type).max:
        raise Mismatch(f"{largest} does not fit in {out_type.name}", hint="Pass out_type=tf.int64.")
    return b.constant(counts, out_type)


@translates("Shape", shape_inputs=("input",))
def shape(b: Builder, input: Value, *, out_type: DType) -> Value:
    return _counts(b, input.shape, out_type)


@translates("ShapeN", shape_inputs=("input",), variadic="input")
def shape_n(b: Builder, input: list[Value], *, out_type: DType) -> list[Value]:
    return [_counts(b, x.shape, out_type) for x in input]


@translates("Size", shape_inputs=("input",))
def size(b: Builder, input: Value, *, out_type: DType) -> Value:
    return _counts(b, input.size, out_type)


@translates("Rank", shape_inputs=("input",))
def rank(b: Builder, input: Value) -> Value:
    return b.constant(input.rank, I32)


@translates("Reshape", host_inputs=("shape",))
def reshape(b: Builder, tensor: Value, shape: Array) -> Value:
    sizes = list(host_ints("shape", shape, scalar_too=True))
    target = f"the new shape {format_shape(sizes)}"
    for axis, size in enumerate(sizes):
        if size < -1:
            raise Mismatch(f"a size must be -1 or more, but dimension {axis} of {target} is {size}")
        if size == -1 and -1 in sizes[:axis]:
            first = sizes.index(-1)
            raise Mismatch(
                f"only one size may be -1, but dimension {first} and dimension {axis} of {target} are"
            )
    if -1 in sizes:
        # Beside a size of 0, TensorFlow infers the missing size from the sizes that are not 0.
        total = math.prod(filter(None, tensor.shape)) if 0 in sizes else tensor.size
        given, axis = math.prod(size for size in sizes if size not in (0, -1)), sizes.index(-1)
        if tensor.size % given:
            raise Mismatch(
                f"dimension {axis} of {target} cannot be inferred: "
                f"{tensor.size} elements are not a multiple of {given}"
            )
        sizes[axis] = total // given
    if math.prod(sizes) != tensor.size:
        raise Mismatch(
            f"the element count must stay the same, but tensor has {tensor.size} and {target} has "
            f"{math.prod(sizes)}"
        )
    return b.reshape(tensor, sizes)


@translates("ExpandDims", host_inputs=("dim",))
def expand_dims(b: Builder, input: Value, dim: Array) -> Value:
    if dim.size != 1:
        raise Mismatch(f"dim must hold one value, but holds {dim.size}")
    axis = normalize_axis(dim.item(), input.rank + 1, "the result's axis")
    return b.reshape(input, (*input.shape[:axis], 1, *input.shape[axis:]))


@translates("Squeeze")
def squeeze(b: Builder, input: Value, *, squeeze_dims: Sequence[int]) -> Value:
    axes = {normalize_axis(axis, input.rank) for axis in squeeze_dims}
    for axis in sorted(axes):
        if input.shape[axis] != 1:
            raise Mismatch(f"only a size of 1 can be squeezed, but dimension {axis} is {input.shape[axis]}")
    axes = axes or {axis for axis, size in enumerate(input.shape) if 0 < size < 2}
    return b.reshape(input, (size for axis, size in enumerate(input.shape) if axis not in axes))
