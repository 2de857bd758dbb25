"""Leaves the singular values of large matrices only in double precision."""

from dataclasses import replace

from tfbridge.ir import Builder, Graph, Node, SingularValues, Value
from tfbridge.ir.types import C64, C128, F32, F64
from tfbridge.passes.engine.rebuild import Copies, rebuild_each

MOST_IN_SINGLE_PRECISION = 32
"""Rows or columns. Jacobi's method gathers error with each, and is off by 1e-4 at 600."""
_DOUBLED = {F32: F64, C64: C128}


def widen_singular_values(graph: Graph) -> Graph:
    return rebuild_each(graph, SingularValues, _lower)


def _lower(b: Builder, node: Node, copies: Copies) -> Value | None:
    op = node.op
    assert isinstance(op, SingularValues)
    if op.dtype not in _DOUBLED or max(op.rows, op.columns) <= MOST_IN_SINGLE_PRECISION:
        return None
    wide = _DOUBLED[op.dtype]
    return b.cast(b.emit(replace(op, dtype=wide), b.cast(copies[node.inputs[0]], wide)), node.dtype)
