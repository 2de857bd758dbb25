"""Regroups a product of a product, (x y) z, as x (y z) or y (x z) where that is much less work.

The new intermediate can overflow, underflow or cancel where the model's does not. So floats are regrouped
only in a type with so much more range and so many more digits that it cannot matter.
"""

import math

from tfbridge.ir import Builder, Graph, Layout, Node, Value, merge_origins
from tfbridge.ir.types import C64, C128, EIGHT_BITS, F32, F64, INTEGERS
from tfbridge.passes.analysis.dependence import weight_only
from tfbridge.passes.analysis.labels import Labels, Product, emit_product, split_labels, swapped
from tfbridge.passes.analysis.rearrangement import common_dimensions, group_dimensions
from tfbridge.passes.engine.rebuild import Copies, rebuild, sole_users

_COMPUTED_IN = {F32: F64, C64: C128} | {dtype: dtype for dtype in INTEGERS}
"""Half types are left out, since their products are so much faster than wide ones."""

MIN_SPEEDUP = 2
MIN_SAVING = 1 << 16
"""In multiplications. A smaller gain does not show beside a launch."""
MIN_WIDENED_SPEEDUP = 16
MIN_WIDENED_SAVING = 1 << 24
"""Wide products are slower, and the casts around them are launches of their own."""

Factor = tuple[Value, Layout]


def regroup_products(graph: Graph) -> Graph:
    products = [node for node in graph.nodes if isinstance(node.op, Product) and node.dtype in _COMPUTED_IN]
    inner = {value for node in products for value in node.inputs if isinstance(value.op, Product)}
    inner = inner and (inner & sole_users(graph).keys()) - weight_only(graph)
    if not inner:
        return graph

    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        if not isinstance(node.op, Product):
            return None
        for op, (x, y) in ((node.op, node.inputs), (swapped(node.op), node.inputs[::-1])):
            if x in inner and (result := _regroup(b, op, copies[x], copies[y])):
                return result
        return None

    return rebuild(graph, build)


def _regroup(b: Builder, outer: Product, first: Node, z: Value) -> Value | None:
    if not isinstance(first.op, Product) or outer.x.conjugate:
        return None
    if z.dtype in EIGHT_BITS or first.inputs[0].dtype in EIGHT_BITS:
        return None
    aligned = _aligned(first.op, outer)
    if aligned is None:
        return None
    inner, outer = aligned
    # The inner product's labels take the outer one's numbers; those that it contracts get new ones.
    number = {label: len(outer.extents) + label for label in inner.contracted}
    number.update(zip(inner.out.labels, outer.x.labels))
    extents = outer.extents + inner.extents
    x, y = (
        (value, Layout(tuple(number[label] for label in layout.labels), layout.conjugate))
        for value, layout in zip(first.inputs, (inner.x, inner.y))
    )

    def kept(paired: Factor, last: Factor) -> Labels:
        both = dict.fromkeys(paired[1].labels + outer.y.labels)
        return tuple(label for label in both if label in last[1].labels + outer.out.labels)

    def cost(paired: Factor, last: Factor) -> int:
        steps = paired[1].labels + outer.y.labels, kept(paired, last) + last[1].labels
        return sum(math.prod(extents[label] for label in set(labels)) for labels in steps)

    paired, last = min((x, y), (y, x), key=lambda order: cost(*order))
    before, after = math.prod(inner.extents) + math.prod(outer.extents), cost(paired, last)
    wide = _COMPUTED_IN[z.dtype]
    speedup, saving = (
        (MIN_SPEEDUP, MIN_SAVING) if wide == z.dtype else (MIN_WIDENED_SPEEDUP, MIN_WIDENED_SAVING)
    )
    if before < speedup * after or before - after < saving:
        return None
    own_names, b.origins = b.origins, merge_origins(first.origins, b.origins)
    middle = Layout(kept(paired, last))
    shape = tuple(extents[label] for label in middle.labels)
    operands = b.cast(paired[0], wide), b.cast(z, wide)
    pair = emit_product(b, Product(extents, paired[1], outer.y, middle, shape), *operands)
    b.origins = own_names
    op = Product(extents, last[1], middle, outer.out, outer.shape)
    return b.cast(emit_product(b, op, b.cast(last[0], wide), pair), z.dtype)


def _aligned(inner: Product, outer: Product) -> tuple[Product, Product] | None:
    """Both, with labels split so that the one's result and the other's x have the same dimensions."""
    written, read = inner.sizes(inner.out.labels), outer.sizes(outer.x.labels)
    common = common_dimensions(written, read)
    if common is None:
        return None

    def split(op: Product, labels: Labels) -> Product:
        groups = group_dimensions(common, op.sizes(labels))
        return split_labels(op, {label: [common[i] for i in group] for label, group in zip(labels, groups)})

    return split(inner, inner.out.labels), split(outer, outer.x.labels)
