"""Lowers complex tensors to real ones with a last axis of 2: the same bytes."""

from dataclasses import replace

import numpy as np

from tfbridge.ir import (
    Broadcast,
    Builder,
    Cast,
    Check,
    Concat,
    Constant,
    DynamicSlice,
    DynamicUpdate,
    Elementwise,
    Fn,
    Gather,
    Graph,
    InvalidIR,
    Layout,
    Node,
    Pad,
    Parameter,
    Reduce,
    Reshape,
    Routine,
    Scan,
    Scatter,
    Slice,
    TensorType,
    Transpose,
    Value,
    View,
    Window,
)
from tfbridge.ir.routines import OnPairs
from tfbridge.ir.types import COMPLEX, component
from tfbridge.passes.analysis.labels import Labels, Product, emit_product, swapped
from tfbridge.passes.engine.rebuild import Copies, rebuild
from tfbridge.passes.simplify.rules import simplify


def split_complex(graph: Graph) -> Graph:
    """A complex parameter or output of shape S becomes a real one of shape S + (2,)."""
    if not any(node.dtype in COMPLEX for node in graph.nodes):
        return graph
    return simplify(rebuild(graph, _lower))


def _lower(b: Builder, node: Node, copies: Copies) -> Value | None:
    if not any(value.dtype in COMPLEX for value in (node, *node.inputs)):
        return None
    inputs, real = [copies[value] for value in node.inputs], component(node.dtype)
    match node.op:
        case Parameter(name):
            return b.parameter(name, TensorType(real, (*node.shape, 2)))
        case Constant(array):
            return b.constant(np.stack([array.real, array.imag], axis=-1))
        case Reshape() | Broadcast() | DynamicSlice() as view:
            return b.emit(replace(view, shape=(*node.shape, 2)), *inputs)
        case Transpose(perm):
            return b.transpose(inputs[0], (*perm, node.rank))
        case Slice(starts, steps, shape):
            return b.emit(Slice((*starts, 0), (*steps, 1), (*shape, 2)), *inputs)
        case Window():
            return b.transpose(b.emit(node.op, *inputs), (*range(node.rank - 1), node.rank, node.rank - 1))
        case Concat() | Reduce() | Scan() | DynamicUpdate() | Check():
            return b.emit(node.op, *inputs)
        case Routine() as routine:
            return b.emit(OnPairs(routine), *inputs)
        case Gather() | Scatter():
            return b.emit(node.op, inputs[0], _doubled(b, inputs[1]), *inputs[2:])
        case Pad():
            return _pair(b, *(b.emit(node.op, *part) for part in zip(*(_parts(b, x) for x in inputs))))
        case Cast() if node.inputs[0].dtype not in COMPLEX:
            return _pair(b, b.cast(inputs[0], real), b.full(node.shape, 0, real))
        case Cast():
            return b.cast(inputs[0] if node.dtype in COMPLEX else _parts(b, inputs[0])[0], real)
        case Elementwise(Fn.MUL) if (factor := _real_number(b, node.inputs[0], copies)) is not None:
            return b.mul(inputs[1], factor)
        case Elementwise(Fn.MUL | Fn.DIV as fn) if (
            factor := _real_number(b, node.inputs[1], copies)
        ) is not None:
            return b.apply(fn, inputs[0], factor)
        case Elementwise(fn):
            return _elementwise(b, fn, inputs)
        case Product() as op:
            x, y = inputs
            return _product(b, op, x, y) if y.size <= x.size else _product(b, swapped(op), y, x)
    raise InvalidIR(f"{node} has no real form")


def _real_number(b: Builder, z: Value, copies: Copies) -> Value | None:
    """The real part, to scale both parts of another number by, if the imaginary part is known to be zero."""
    source = z
    while isinstance(source.op, View):
        source = source.inputs[0]
    match source.op:
        case Cast():
            is_real = source.inputs[0].dtype not in COMPLEX
        case Constant(array):
            is_real = not array.imag.any()
        case _:
            is_real = False
    return b.slice_axis(copies[z], -1, range(1)) if is_real else None


def _elementwise(b: Builder, fn: Fn, inputs: list[Value]) -> Value:
    match fn:
        case Fn.NEG | Fn.ADD | Fn.SUB:
            return b.apply(fn, *inputs)
        case Fn.SELECT:
            return b.select(_doubled(b, inputs[0]), inputs[1], inputs[2])
        case Fn.COMPLEX:
            return _pair(b, *inputs)
        case Fn.REAL | Fn.IMAG:
            return _parts(b, inputs[0])[fn is Fn.IMAG]
        case Fn.CONJ:
            return b.mul(inputs[0], b.constant([1, -1], inputs[0].dtype))
    (xr, xi), (yr, yi) = (_parts(b, x) for x in inputs)
    match fn:
        case Fn.EQ | Fn.NE:
            return b.apply(Fn.AND if fn is Fn.EQ else Fn.OR, b.apply(fn, xr, yr), b.apply(fn, xi, yi))
        case Fn.MUL:
            return _pair(b, b.sub(b.mul(xr, yr), b.mul(xi, yi)), b.add(b.mul(xr, yi), b.mul(xi, yr)))
        case Fn.DIV:
            return _divide(b, xr, xi, yr, yi)
    raise InvalidIR(f"{fn} has no real form")


def _divide(b: Builder, xr: Value, xi: Value, yr: Value, yi: Value) -> Value:
    """Smith's method: it scales by the divisor's larger part, whose square might overflow."""
    real_is_larger = b.apply(Fn.GE, b.apply(Fn.ABS, yr), b.apply(Fn.ABS, yi))
    large, small = b.select(real_is_larger, yr, yi), b.select(real_is_larger, yi, yr)
    first, second = b.select(real_is_larger, xr, xi), b.select(real_is_larger, xi, xr)
    by_zero = b.apply(Fn.EQ, b.add(b.apply(Fn.ABS, yr), b.apply(Fn.ABS, yi)), 0)
    ratio = b.div(small, large)
    scale = b.add(large, b.mul(small, ratio))
    real = b.div(b.add(first, b.mul(second, ratio)), scale)
    imag = b.div(b.sub(second, b.mul(first, ratio)), scale)
    imag = b.select(real_is_larger, imag, b.apply(Fn.NEG, imag))
    return _pair(b, b.select(by_zero, b.mul(xr, np.inf), real), b.select(by_zero, b.mul(xi, np.inf), imag))


def _product(b: Builder, op: Product, x: Value, y: Value) -> Value:
    """One real product. x and the result stay where they are; each number of y becomes a 2x2 matrix."""
    part_in, part_out = len(op.extents), len(op.extents) + 1
    # The new labels go next to those that they can merge with.
    labels = _insert_after(op.y.labels, op.contracted, part_in)
    labels = _insert_after(labels, op.columns, part_out)
    real, imag = (b.reshape(part, [(*op.extents, 1, 1)[i] for i in labels]) for part in _parts(b, y))
    if op.y.conjugate:
        imag = b.apply(Fn.NEG, imag)
    for_imag = [imag, b.apply(Fn.NEG, real)] if op.x.conjugate else [b.apply(Fn.NEG, imag), real]
    rows = [b.concat(row, labels.index(part_out)) for row in ([real, imag], for_imag)]
    layouts = Layout((*op.x.labels, part_in)), Layout(labels), Layout((*op.out.labels, part_out))
    lowered = Product((*op.extents, 2, 2), *layouts, (*op.shape, 2))
    return emit_product(b, lowered, x, b.concat(rows, labels.index(part_in)))


def _insert_after(labels: Labels, group: Labels, new: int) -> Labels:
    position = labels.index(group[-1]) + 1 if group else len(labels)
    return (*labels[:position], new, *labels[position:])


def _parts(b: Builder, pair: Value) -> tuple[Value, Value]:
    real, imag = (b.reshape(b.slice_axis(pair, -1, range(i, i + 1)), pair.shape[:-1]) for i in (0, 1))
    return real, imag


def _pair(b: Builder, *parts: Value) -> Value:
    return b.concat([b.reshape(part, (*part.shape, 1)) for part in parts], -1)


def _doubled(b: Builder, x: Value) -> Value:
    return b.broadcast(b.reshape(x, (*x.shape, 1)), (*x.shape, 2))
