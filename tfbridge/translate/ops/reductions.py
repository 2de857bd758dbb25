"""Reductions, searches for an extreme, and running sums and products."""

import math

from tfbridge.ir import Array, Axes, Builder, Combine, DType, Fn, Scan, Value
from tfbridge.ir.types import BOOLS, COMPLEX, FLOATS, I32, I64, INTEGERS, NUMBERS, REALS, SIGNED, U64
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._complex import product_along, running_complex_product
from tfbridge.translate.ops._numerics import widen, without_nan
from tfbridge.translate.ops._shared import host_int, normalize_axes, normalize_axis
from tfbridge.translate.registry import translates

_COMBINES = {
    "Sum": Combine.SUM,
    "Max": Combine.MAX,
    "Min": Combine.MIN,
    "Any": Combine.MAX,
    "All": Combine.MIN,
    "ArgMax": Combine.MAX,
    "ArgMin": Combine.MIN,
    "Cumsum": Combine.SUM,
    "Cumprod": Combine.PROD,
    "CumulativeLogsumexp": Combine.LOG_SUM,
}


def _axes(axis: Array, rank: int) -> Axes:
    return normalize_axes(axis.reshape(-1), rank)


@translates("Sum", "Prod", dtypes=NUMBERS, host_inputs=("axis",))
@translates("Max", "Min", dtypes=REALS, host_inputs=("axis",))
@translates("Any", "All", dtypes=BOOLS, host_inputs=("axis",))
def reduce(b: Builder, input: Value, axis: Array, *, keep_dims: bool, node: TFNode) -> Value:
    if node.op == "Prod":
        return product_along(b, input, _axes(axis, input.rank), keep_dims)
    return b.reduce(_COMBINES[node.op], input, _axes(axis, input.rank), keep_dims)


@translates("Mean", dtypes=NUMBERS, host_inputs=("axis",))
def mean(b: Builder, input: Value, axis: Array, *, keep_dims: bool) -> Value:
    axes = _axes(axis, input.rank)
    count = math.prod(input.shape[each] for each in axes)
    # The mean of nothing is NaN only for real floats. TensorFlow gives 0 for the other types.
    if count == 1 or (count == 0 and input.dtype not in FLOATS):
        return b.reduce(Combine.SUM, input, axes, keep_dims)
    if input.dtype in INTEGERS:
        wide = b.cast(input, I64 if input.dtype in SIGNED else U64)
    else:
        wide = widen(b, input)
    return b.cast(b.div(b.reduce(Combine.SUM, wide, axes, keep_dims), count), input.dtype)


@translates("L2Loss", dtypes=FLOATS)
def l2_loss(b: Builder, t: Value) -> Value:
    x = widen(b, t)
    return b.cast(b.reduce(Combine.SUM, b.mul(b.mul(x, x), 0.5), range(x.rank), keep_dims=False), t.dtype)


@translates("ArgMax", "ArgMin", dtypes=REALS | BOOLS, host_inputs=("dimension",))
def first_extreme(b: Builder, input: Value, dimension: Array, *, output_type: DType, node: TFNode) -> Value:
    axis = normalize_axis(host_int("dimension", dimension), input.rank)
    size, combine = input.shape[axis], _COMBINES[node.op]
    if size < 1:
        raise Mismatch(f"the searched axis cannot be empty, but dimension {axis} is 0")
    x = without_nan(b, input, combine)
    is_extreme = b.apply(Fn.EQ, x, b.reduce(combine, x, [axis]))
    positions = b.select(is_extreme, b.iota(x.shape, axis, I32 if size < 2**31 else I64), size)
    return b.cast(b.reduce(Combine.MIN, positions, [axis], keep_dims=False), output_type)


@translates("Cumsum", "Cumprod", dtypes=NUMBERS, host_inputs=("axis",))
@translates("CumulativeLogsumexp", dtypes=FLOATS, host_inputs=("axis",))
def scan(b: Builder, x: Value, axis: Array, *, exclusive: bool, reverse: bool, node: TFNode) -> Value:
    along = normalize_axis(host_int("axis", axis), x.rank)
    if x.size == 0:
        return x
    size, combine = x.shape[along], _COMBINES[node.op]
    order = (size - 1, size, -1) if reverse else (0, size, 1)
    ordered = b.part(x, along, *order)
    if combine is Combine.PROD and x.dtype in COMPLEX:
        result = running_complex_product(b, ordered, along)
    else:
        result = b.emit(Scan(combine, along), ordered)
    if exclusive:
        before = [int(each == along) for each in range(x.rank)]
        shifted = b.pad(result, before, [0] * x.rank, combine.identity(x.dtype))
        result = b.part(shifted, along, 0, size)
    return b.part(result, along, *order)
