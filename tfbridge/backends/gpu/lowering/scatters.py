"""Leaves Scatter only in the types that a GPU can update atomically."""

import numpy as np

from tfbridge.ir import Bitcast, Builder, Combine, DType, Fn, Graph, Node, Scatter, Value
from tfbridge.ir.types import COMPLEX, F32, F64, FLOATS, HALVES, I32, I64, U64, UNSIGNED, accumulator
from tfbridge.passes.engine.rebuild import Copies, rebuild
from tfbridge.passes.simplify.rules import simplify


def widen_scatter(graph: Graph) -> Graph:
    """Afterwards every Scatter that combines is of int32 or int64, or adds float32 or float64."""
    return simplify(rebuild(graph, _lower)) if any(map(_needs_widening, graph.nodes)) else graph


def _needs_widening(node: Node) -> bool:
    if not isinstance(node.op, Scatter) or not node.op.combine:
        return False
    return node.dtype not in ((I32, I64, F32, F64) if node.op.combine is Combine.SUM else (I32, I64))


def _lower(b: Builder, node: Node, copies: Copies) -> Value | None:
    if not _needs_widening(node):
        return None
    x, indices, updates = (copies[value] for value in node.inputs)
    if isinstance(node.op, Scatter) and node.op.combine in (Combine.MAX, Combine.MIN):
        old, new = (_to_keys(b, each, node.op.combine) for each in (x, updates))
        return _from_keys(b, b.emit(node.op, old, indices, new), node.dtype)
    if node.dtype in COMPLEX:
        parts = (b.emit(node.op, b.apply(fn, x), indices, b.apply(fn, updates)) for fn in (Fn.REAL, Fn.IMAG))
        return b.apply(Fn.COMPLEX, *parts)
    # Integer sums wrap, so the low bits are right whatever the wider type's sign.
    wide = F32 if node.dtype in HALVES else I64 if node.dtype == U64 else I32
    return b.cast(b.emit(node.op, b.cast(x, wide), indices, b.cast(updates, wide)), node.dtype)


def _to_keys(b: Builder, x: Value, combine: Combine) -> Value:
    """Signed integers in the same order, in which a NaN wins."""
    key_type = I64 if x.dtype.itemsize == 8 else I32
    if x.dtype not in FLOATS:
        return _unsigned_shifted(b, b.cast(x, key_type), x.dtype)
    keys = _negatives_reversed(b, b.emit(Bitcast(key_type), b.cast(x, accumulator(x.dtype))))
    limits = np.iinfo(key_type)
    # Either limit stands for the bits of a NaN.
    return b.select(b.apply(Fn.NE, x, x), int(limits.max if combine is Combine.MAX else limits.min), keys)


def _from_keys(b: Builder, keys: Value, dtype: DType) -> Value:
    if dtype not in FLOATS:
        return b.cast(_unsigned_shifted(b, keys, dtype), dtype)
    return b.cast(b.emit(Bitcast(accumulator(dtype)), _negatives_reversed(b, keys)), dtype)


def _unsigned_shifted(b: Builder, x: Value, dtype: DType) -> Value:
    fills_the_width = dtype in UNSIGNED and dtype.itemsize == x.dtype.itemsize
    return b.apply(Fn.XOR, x, int(np.iinfo(x.dtype).min)) if fills_the_width else x


def _negatives_reversed(b: Builder, bits: Value) -> Value:
    return b.select(b.apply(Fn.LT, bits, 0), b.apply(Fn.XOR, bits, int(np.iinfo(bits.dtype).max)), bits)
