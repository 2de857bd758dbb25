"""Leaves Scatter only in the types that a GPU can update atomically."""

from tfbridge.ir import Builder, Fn, Graph, Node, Scatter, Value
from tfbridge.ir.types import COMPLEX, F32, F64, HALVES, I32, I64, U64
from tfbridge.passes.engine.rebuild import Copies, rebuild
from tfbridge.passes.simplify.rules import simplify


def widen_scatter(graph: Graph) -> Graph:
    """Afterwards every Scatter that combines is of int32, int64, float32 or float64."""
    return simplify(rebuild(graph, _lower)) if any(map(_needs_widening, graph.nodes)) else graph


def _needs_widening(node: Node) -> bool:
    return isinstance(node.op, Scatter) and bool(node.op.combine) and node.dtype not in (I32, I64, F32, F64)


def _lower(b: Builder, node: Node, copies: Copies) -> Value | None:
    if not _needs_widening(node):
        return None
    x, indices, updates = (copies[value] for value in node.inputs)
    if node.dtype in COMPLEX:
        parts = (b.emit(node.op, b.apply(fn, x), indices, b.apply(fn, updates)) for fn in (Fn.REAL, Fn.IMAG))
        return b.apply(Fn.COMPLEX, *parts)
    # Integer sums wrap, so the low bits are right whatever the wider type's sign.
    wide = F32 if node.dtype in HALVES else I64 if node.dtype == U64 else I32
    return b.cast(b.emit(node.op, b.cast(x, wide), indices, b.cast(updates, wide)), node.dtype)
