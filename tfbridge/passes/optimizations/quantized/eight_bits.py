"""Multiplies two quantised operands as their codes, and applies zeros and scales to the sums."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tfbridge.ir import (
    BatchMatMulTranspose,
    Bitcast,
    Builder,
    Combine,
    Convolution,
    Fn,
    Layout,
    Node,
    Shape,
    Value,
)
from tfbridge.ir.types import F32, I8, I32, U8, accumulator
from tfbridge.passes.optimizations.quantized.context import Context, between
from tfbridge.passes.optimizations.quantized.operands import Quantized

DEEPEST = 2**31 // 383**2
"""So many products of codes less their zeros fit int32."""
DEEPEST_WITHOUT_ZEROS = 2**31 // 255**2
SCALE_RANGE = 2.0**40
"""Within it, neither the product of two scales nor a sum times that leaves float32's range."""
LARGEST_IN_FLOAT16 = 65504 / 448


@dataclass(frozen=True)
class _Side:
    """How a product sees an operand."""

    shape: Shape
    summed: tuple[int, ...]
    to_result: Callable[[Builder, Value], Value]
    """Makes a value with size 1 on the summed axes broadcast against the result."""


class _Parts(NamedTuple):
    codes: Value
    zero: Value | None
    scale: Value | None


def multiply_codes(b: Builder, context: Context, node: Node, operands: Sequence[Quantized]) -> Value | None:
    """What `node`, a product or a convolution, makes of the operands."""
    op = node.op
    assert isinstance(op, BatchMatMulTranspose | Convolution)
    if isinstance(op, Convolution):
        sides, shape = _convolution_sides(node), node.shape
    else:
        sides, shape = [_product_side(op, layout) for layout in (op.x, op.y)], op.sizes(op.out.labels)
    x, y = (_parts(b, each, side) for each, side in zip(operands, sides))
    if not x or not y or x.codes.dtype != y.codes.dtype:
        return None
    depth = math.prod(sides[1].shape[axis] for axis in sides[1].summed)
    deepest = DEEPEST if any(each.zero for each in operands) else DEEPEST_WITHOUT_ZEROS
    if x.codes.dtype == I8 and node.dtype != I32 and depth > deepest:
        return None
    safe = [_is_moderate(b, each) for each in operands if each.scale]
    if isinstance(op, Convolution) and x.zero:
        if x.zero.size > 1:
            return None
        safe.append(between(b, -128, x.zero, 127))
    if safe and not context.ensures(b, safe):
        return None

    if isinstance(op, Convolution) and x.zero:
        op, x = _padded_with_zero(b, op, x)
    total = b.reshape(b.emit(op, x.codes, y.codes), shape)
    if x.zero:
        y_sums = _sums(b, y.codes, sides[1])
        y_sums = b.sub(y_sums, b.mul(y.zero, depth)) if y.zero else y_sums
        total = b.sub(total, b.mul(sides[0].to_result(b, x.zero), sides[1].to_result(b, y_sums)))
    if y.zero:
        if isinstance(op, Convolution):
            x_sums = _window_sums(b, op, x.codes, y.codes.shape)
        else:
            x_sums = sides[0].to_result(b, _sums(b, x.codes, sides[0]))
        total = b.sub(total, b.mul(x_sums, sides[1].to_result(b, y.zero)))

    wide, factor = accumulator(node.dtype), None
    for each, parts, side in zip(operands, (x, y), sides):
        if parts.scale:
            scale = b.cast(side.to_result(b, parts.scale), wide)
            factor = b.apply(Fn.DIV if each.divides else Fn.MUL, factor or 1, scale)
    total = b.cast(total, wide)
    return b.reshape(b.cast(b.mul(total, factor) if factor else total, node.dtype), node.shape)


def _product_side(op: BatchMatMulTranspose, layout: Layout) -> _Side:
    labels = layout.labels

    def to_result(b: Builder, value: Value) -> Value:
        order = [label for label in (*op.out.labels, *op.contracted) if label in labels]
        sizes = dict(zip(labels, value.shape))
        return b.reshape(
            b.transpose(value, map(labels.index, order)), (sizes.get(i, 1) for i in op.out.labels)
        )

    return _Side(op.sizes(labels), tuple(map(labels.index, op.contracted)), to_result)


def _convolution_sides(node: Node) -> list[_Side]:
    """An image may have a scale for each sample, and filters one for each feature."""
    (image, filters), axes = node.inputs, tuple(range(node.rank))
    return [_Side(image.shape, axes[1:], lambda b, x: x), _Side(filters.shape, axes[:-1], lambda b, x: x)]


def _parts(b: Builder, operand: Quantized, side: _Side) -> _Parts | None:
    """None if a zero or a scale changes along an axis that is summed."""
    zero, scale = (each.narrow(b, side.shape) if each else None for each in (operand.zero, operand.scale))
    for given, narrow in (operand.zero, zero), (operand.scale, scale):
        if given and (not narrow or any(narrow.shape[axis] > 1 for axis in side.summed)):
            return None
    codes, zero = operand.codes, zero and b.cast(zero, I32)
    if operand.dtype == U8:
        codes = replace(codes, source=b.emit(Bitcast(I8), b.apply(Fn.XOR, codes.source, 128)))
        zero = b.sub(zero or b.full([1] * len(side.shape), 0, I32), 128)
    return _Parts(codes.whole(b), zero, scale)


def _is_moderate(b: Builder, operand: Quantized) -> Value:
    assert operand.scale
    size = b.apply(Fn.ABS, b.cast(operand.scale.source, F32))
    size = b.div(1, size) if operand.divides else size
    vanishes = b.apply(Fn.EQ, operand.scale.source, math.inf if operand.divides else 0)
    most = LARGEST_IN_FLOAT16 if operand.through_float16 else SCALE_RANGE
    return b.apply(Fn.OR, between(b, 1 / SCALE_RANGE, size, most), vanishes)


def _sums(b: Builder, codes: Value, side: _Side) -> Value:
    return b.reduce(Combine.SUM, b.cast(b.reshape(codes, side.shape), I32), side.summed)


def _window_sums(b: Builder, op: Convolution, image: Value, filters: Shape) -> Value:
    """For each feature, the sum of the codes that its filter meets."""
    groups = op.geometry.groups
    sums = b.emit(op, image, b.full((*filters[:-1], groups), 1, I8))
    each_feature = b.broadcast(b.reshape(sums, (*sums.shape, 1)), (*sums.shape, filters[-1] // groups))
    return b.reshape(each_feature, (*sums.shape[:-1], filters[-1]))


def _padded_with_zero(b: Builder, op: Convolution, image: _Parts) -> tuple[Convolution, _Parts]:
    """Around the image lies the code that stands for 0."""
    assert image.zero
    geometry, none = op.geometry, (0,) * len(op.geometry.before)
    fill = b.cast(b.reshape(image.zero, ()), I8)
    padded = b.pad(image.codes, (0, *geometry.before, 0), (0, *geometry.after, 0), fill)
    return Convolution(replace(geometry, before=none, after=none)), image._replace(codes=padded)
