"""Folds the views and conjugates on either side of a product into its layouts."""

import itertools
from dataclasses import replace

from tfbridge.ir import Builder, Elementwise, Fn, Layout, Node, Reshape, Transpose, Value
from tfbridge.passes.analysis.labels import (
    Product,
    emit_product,
    normalized,
    read_through,
    split_labels,
    swapped,
)
from tfbridge.passes.analysis.rearrangement import common_dimensions, group_dimensions
from tfbridge.passes.engine.driver import Rewriter, rewrites
from tfbridge.passes.simplify.view_chains import sources

_CONJ = Elementwise(Fn.CONJ)


@rewrites(Product)
def normalize_products(b: Rewriter, node: Node) -> Value | None:
    assert isinstance(node.op, Product)
    x, y = node.inputs
    op = normalized(node.op, x.shape, y.shape)
    if not op.contracted:
        x, y = b.cast(x, node.dtype), b.cast(y, node.dtype)
        # MUL rounds once, as the product does, even in a half type.
        return b.reshape(b.mul(_spread(b, op, op.x, x), _spread(b, op, op.y, y)), op.shape)
    return None if op == node.op else b.emit(op, x, y)


@rewrites(Product)
def fold_operand_views(b: Rewriter, node: Node) -> Value | None:
    assert isinstance(node.op, Product)
    x, y = node.inputs
    if folded := fold_into_x(node.op, x):
        return emit_product(b, folded[0], folded[1], y)
    if folded := fold_into_x(swapped(node.op), y):
        return emit_product(b, swapped(folded[0]), x, folded[1])
    return None


@rewrites(Reshape, Transpose)
def fold_result_views(b: Rewriter, node: Node) -> Value | None:
    (result,) = node.inputs
    if not isinstance(result.op, Product) or not b.has_one_user(result):
        return None
    op = _transposed(result.op, node.op.perm) if isinstance(node.op, Transpose) else result.op
    if not op:
        return None
    return emit_product(b, Product(op.extents, op.x, op.y, op.out, node.shape), *result.inputs)


def fold_into_x(op: Product, x: Value) -> tuple[Product, Value] | None:
    """A product that reads a value further up as its first operand, and that value."""
    if isinstance(x.op, Elementwise) and x.op == _CONJ:
        return replace(op, x=Layout(op.x.labels, not op.x.conjugate)), x.inputs[0]
    for source, view in sources(x):
        folded = read_through(op, view)
        # Dropping a contracted label would sum y first, and so round and overflow differently.
        if folded and {*folded.x.labels, *folded.out.labels}.issuperset(folded.y.labels):
            return folded, source
    return None


def _transposed(op: Product, perm: tuple[int, ...]) -> Product | None:
    sizes = op.sizes(op.out.labels)
    common = common_dimensions(sizes, op.shape)
    if common is None:
        return None
    groups = zip(op.out.labels, group_dimensions(common, sizes))
    split = split_labels(op, {label: [common[i] for i in group] for label, group in groups})
    axes = group_dimensions(common, op.shape)
    moved = itertools.chain(*(axes[axis] for axis in perm))
    return replace(split, out=Layout(tuple(split.out.labels[i] for i in moved)))


def _spread(b: Builder, op: Product, layout: Layout, x: Value) -> Value:
    """An operand with one axis for each label of the result."""
    x = b.apply(Fn.CONJ, x) if layout.conjugate and x.dtype.kind == "c" else x
    x = b.reshape(x, op.sizes(layout.labels))
    x = b.transpose(x, [layout.labels.index(i) for i in op.out.labels if i in layout.labels])
    return b.reshape(x, [op.extents[i] if i in layout.labels else 1 for i in op.out.labels])
