"""Gives the other spellings of a reduction the form of one Reduce, which fuses with the work on its rows."""

from tfbridge.ir import Cast, Combine, DType, Elementwise, Fn, Node, Reduce, Reshape, Value
from tfbridge.ir.types import BF16, C64, C128, COMPLEX, F16, F32, F64, FLOATS, accumulator
from tfbridge.passes.analysis.labels import Product
from tfbridge.passes.engine.driver import Rewriter, rewrites
from tfbridge.passes.engine.splats import splat_value

_SUMMED_IN = {F16: F32, BF16: F64, F32: F64, C64: C128}
"""A merged sum is larger than a sum of means, and cancels in another order. In these types neither shows."""


@rewrites(Reduce)
def merge_reductions(b: Rewriter, node: Node) -> Value | None:
    """A sum of sums or of means, a maximum of maxima and so on."""
    assert isinstance(node.op, Reduce)
    combine, wide = node.op.combine, node.dtype
    if combine in (Combine.SUM, Combine.PROD) and node.dtype in FLOATS | COMPLEX:
        if combine is Combine.PROD or node.dtype not in _SUMMED_IN:
            return None
        wide = _SUMMED_IN[node.dtype]
    (inner,), divisors = node.inputs, []
    while b.has_one_user(inner) and not isinstance(inner.op, Reduce):
        if combine is Combine.SUM and (count := _count_of_a_mean(inner)):
            divisors.append(count)
        elif not (_moves_only_unit_axes(inner) or _ends_a_merged_sum(inner, node.dtype, wide)):
            return None
        inner = inner.inputs[0]
    if not (isinstance(inner.op, Reduce) and inner.op.combine is combine and b.has_one_user(inner)):
        return None
    same_axis = dict(zip(_long_axes(node.inputs[0]), _long_axes(inner)))
    axes = [*inner.op.axes, *(same_axis[axis] for axis in node.op.axes if axis in same_axis)]
    result = b.reduce(combine, b.cast(inner.inputs[0], wide), axes)
    for count in divisors:
        result = b.div(result, count)
    return b.reshape(b.cast(result, node.dtype), node.shape)


@rewrites(Product)
def reduce_squares(b: Rewriter, node: Node) -> Value | None:
    """Each row's product with itself is a sum of squares, as in a norm."""
    op, (x, y) = node.op, node.inputs
    assert isinstance(op, Product)
    if x is not y or op.x != op.y or node.dtype not in FLOATS or not set(op.out.labels) <= set(op.x.labels):
        return None
    wide = b.cast(b.reshape(x, op.sizes(op.x.labels)), accumulator(node.dtype))
    total = b.reduce(Combine.SUM, b.mul(wide, wide), map(op.x.labels.index, op.contracted), keep_dims=False)
    kept = [label for label in op.x.labels if label not in op.contracted]
    ordered = b.transpose(b.cast(total, node.dtype), [kept.index(label) for label in op.out.labels])
    return b.reshape(ordered, node.shape)


def _moves_only_unit_axes(value: Value) -> bool:
    return isinstance(value.op, Reshape) and _sizes(value) == _sizes(value.inputs[0])


def _ends_a_merged_sum(value: Value, dtype: DType, wide: DType) -> bool:
    return value.op == Cast(dtype) and value.inputs[0].dtype == wide


def _count_of_a_mean(value: Value) -> float | None:
    if value.op != Elementwise(Fn.DIV) or value.dtype not in FLOATS:
        return None
    count = splat_value(value.inputs[1])
    return float(count) if count is not None and 1 <= count < float("inf") else None


def _long_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if size != 1]


def _sizes(value: Value) -> list[int]:
    return [size for size in value.shape if size != 1]
