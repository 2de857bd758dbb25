"""Splits a product whose columns go two ways, where nearly all of them are added to a residual.

The sum can then join the wide product's kernel, which saves writing and reading those columns once.
"""

import math
from dataclasses import replace

from tfbridge.ir import Builder, Elementwise, Fn, Graph, Node, Slice, Value
from tfbridge.ir.types import FLOATS
from tfbridge.passes.analysis.dependence import weight_only
from tfbridge.passes.analysis.labels import Product
from tfbridge.passes.engine.rebuild import Copies, rebuild

LEAST_SHARE = 7 / 8
LEAST_ROWS = 1024
"""With fewer, a second launch costs more than the traffic that it saves."""


def _columns(part: Node) -> range | None:
    """Those that a node takes, if it is a slice of neighbouring columns and of nothing else."""
    if not isinstance(part.op, Slice) or part.shape[:-1] != part.inputs[0].shape[:-1]:
        return None
    start = part.op.starts[-1]
    return range(start, start + part.shape[-1]) if set(part.op.steps) == {1} else None


def _pays(node: Node, users: dict[Value, list[Node]], static: set[Value]) -> bool:
    op, parts = node.op, users[node]
    if not isinstance(op, Product) or node.dtype not in FLOATS or node in static or len(parts) != 2:
        return False
    is_plain = (
        node.inputs[1] in static
        and op.columns == op.out.labels[-1:]
        and op.sizes(op.columns) == node.shape[-1:]
    )
    if not (is_plain and all(map(_columns, parts))) or sum(part.size for part in parts) > node.size:
        return False
    wide = max(parts, key=lambda part: part.size)
    is_residual = [(add.op, static.isdisjoint(add.inputs)) for add in users[wide]] == [
        (Elementwise(Fn.ADD), True)
    ]
    rows, depth = (math.prod(op.sizes(labels)) for labels in (op.rows, op.contracted))
    return (
        is_residual
        and wide.size >= LEAST_SHARE * node.size
        and rows >= LEAST_ROWS
        and depth <= wide.shape[-1]
    )


def split_products(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Slice) and isinstance(node.inputs[0].op, Product) for node in graph.nodes):
        return graph
    users, static = graph.users(), weight_only(graph)
    split = {node for node in graph.nodes if _pays(node, users, static)}.difference(graph.outputs)

    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        if split.isdisjoint(node.inputs):
            return None
        (product,), picked = node.inputs, _columns(node)
        op, (x, weight) = product.op, (copies[value] for value in product.inputs)
        assert isinstance(op, Product) and picked
        (label,), b.origins = op.columns, product.origins + node.origins
        weight = b.slice_axis(b.reshape(weight, op.sizes(op.y.labels)), op.y.labels.index(label), picked)
        extents = (*op.extents[:label], len(picked), *op.extents[label + 1 :])
        return b.emit(replace(op, extents=extents, shape=node.shape), x, weight)

    return rebuild(graph, build) if split else graph
