"""Joins products of one operand with several weights, such as an attention's Q, K and V, into a wider one."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from tfbridge.ir import Builder, Elementwise, Fn, Graph, Node, Shape, Value, merge_origins
from tfbridge.passes.dependence import weight_only
from tfbridge.passes.labels import Product, emit_product, normalized, swapped
from tfbridge.passes.rebuild import Copies, rebuild, sole_users
from tfbridge.passes.view_chains import emit_chain, without_repeats


@dataclass(frozen=True)
class _Member:
    """A product, spelled so that its weight is y."""

    node: Node
    op: Product
    shared: Value
    weight: Value

    @property
    def label(self) -> int:
        """The label along which the group is joined."""
        return self.op.columns[0]

    @property
    def out_sizes(self) -> Shape:
        return self.op.sizes(self.op.out.labels)

    @property
    def group(self) -> Hashable:
        others = [extent for label, extent in enumerate(self.op.extents) if label != self.label]
        return self.shared, self.op.x, self.op.y, self.op.out, *others


def join_products(graph: Graph) -> Graph:
    static = weight_only(graph)
    by_key: dict[Hashable, list[_Member]] = {}
    for node in graph.nodes:
        if member := _member(node, static):
            by_key.setdefault(member.group, []).append(member)
    groups = {group[0].node: group for group in by_key.values() if len(group) > 1}
    if not groups:
        return graph
    user = sole_users(graph)
    joined: dict[Node, Value] = {}

    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        if group := groups.get(node):
            joined.update(_join(b, group, [_bias(member, user, static) for member in group], copies))
        return joined.get(node)

    # The joined product stands where the first one did, so every weight must be ready by then.
    return rebuild(replace(graph, nodes=sorted(graph.nodes, key=lambda node: node not in static)), build)


def _member(node: Node, static: set[Value]) -> _Member | None:
    if not isinstance(node.op, Product) or node in static:
        return None
    for op, (x, y) in ((node.op, node.inputs), (swapped(node.op), node.inputs[::-1])):
        if y in static and op.columns:
            return _Member(node, normalized(op, x.shape, y.shape), x, y)
    return None


def _bias(member: _Member, user: dict[Value, Node], static: set[Value]) -> tuple[Node, Value] | None:
    """The add that alone reads the product, and its other operand, if that is the same for every row."""
    add = user.get(member.node)
    if add is None or add.op != Elementwise(Fn.ADD):
        return None
    bias = add.inputs[add.inputs[0] is member.node]
    if bias not in static:
        return None
    sizes = dict(zip(member.op.out.labels, without_repeats(bias, member.out_sizes)[1].shape))
    return (add, bias) if all(sizes[label] == 1 for label in member.op.rows) else None


def _join(
    b: Builder, group: list[_Member], biases: list[tuple[Node, Value] | None], copies: Copies
) -> dict[Node, Value]:
    """The new value of each product and, if all have one, of each bias add."""
    op, label = group[0].op, group[0].label
    axis = op.out.labels.index(label)
    b.origins = merge_origins(*(member.node.origins for member in group))
    weights = [b.reshape(copies[member.weight], member.op.sizes(op.y.labels)) for member in group]
    widths = [member.op.extents[label] for member in group]
    extents = (*op.extents[:label], sum(widths), *op.extents[label + 1 :])
    wide = Product(extents, op.x, op.y, op.out, tuple(extents[i] for i in op.out.labels))
    result = emit_product(b, wide, copies[group[0].shared], b.concat(weights, op.y.labels.index(label)))
    ends = [member.node for member in group]
    if len(adds := [bias for bias in biases if bias]) == len(group):
        ends = [add for add, _ in adds]
        b.origins = merge_origins(*(add.origins for add in ends))
        parts = [_one_row(b, member, bias, copies) for member, (_, bias) in zip(group, adds)]
        result = b.add(result, b.concat(parts, axis))
    values, start = {}, 0
    for end, width in zip(ends, widths):
        b.origins = end.origins
        values[end] = b.reshape(b.slice_axis(result, axis, range(start, start + width)), end.shape)
        start += width
    return values


def _one_row(b: Builder, member: _Member, bias: Value, copies: Copies) -> Value:
    source, view = without_repeats(bias, member.out_sizes)
    shape = [1 if label in member.op.rows else member.op.extents[label] for label in member.op.out.labels]
    return b.broadcast(emit_chain(b, copies[source], view.shortest_chain()), shape)
