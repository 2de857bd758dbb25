"""Joins products of one operand with several weights, such as an attention's Q, K and V, into a wider one."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

from tfbridge.ir import Builder, Elementwise, Fn, Graph, Node, Value, merge_origins
from tfbridge.ir.types import EIGHT_BITS
from tfbridge.passes.analysis.dependence import weight_only
from tfbridge.passes.analysis.labels import Labels, Product, swapped
from tfbridge.passes.engine.rebuild import Copies, rebuild, sole_users
from tfbridge.passes.simplify.view_chains import emit_chain, without_repeats

FEW_ROWS = 64
"""With more, each narrow product should shorten its own 32-bit sums before they reach memory."""


@dataclass(frozen=True)
class _Member:
    """A product, spelled so that its weight is y."""

    node: Node
    op: Product
    shared: Value
    weight: Value

    def in_x(self, role: Labels) -> Labels:
        """The labels in the shared operand's order, on which a group agrees."""
        return tuple(label for label in self.op.x.labels if label in role)

    @property
    def roles(self) -> tuple[Labels, Labels, Labels, Labels]:
        """Batch, rows, depth and columns."""
        op = self.op
        return self.in_x(op.batch), self.in_x(op.rows), self.in_x(op.contracted), op.columns

    @property
    def group(self) -> Hashable:
        """Members agree on how the shared operand is read, however finely each splits its axes."""
        role = {label: number for number, labels in enumerate(self.roles) for label in labels}
        runs = itertools.groupby(self.op.x.labels, role.get)
        return self.shared, *((number, math.prod(self.op.sizes(labels))) for number, labels in runs)

    def matrices(self, b: Builder, value: Value, labels: Labels, *roles: Labels) -> Value:
        """A tensor that is laid out as `labels`, with one axis for each role."""
        order = [labels.index(label) for role in roles for label in role]
        ordered = b.transpose(b.reshape(value, self.op.sizes(labels)), order)
        return b.reshape(ordered, [math.prod(self.op.sizes(role)) for role in roles])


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
    if not isinstance(node.op, Product) or node in static or node.op.x.conjugate or node.op.y.conjugate:
        return None
    for op, (x, y) in ((node.op, node.inputs), (swapped(node.op), node.inputs[::-1])):
        if (
            y in static
            and op.columns
            and (x.dtype not in EIGHT_BITS or math.prod(op.sizes(op.rows)) <= FEW_ROWS)
        ):
            return _Member(node, op, x, y)
    return None


def _bias(member: _Member, user: dict[Value, Node], static: set[Value]) -> tuple[Node, Value] | None:
    """The add that alone reads the product, and its other operand, if that is the same for every row."""
    add, labels = user.get(member.node), member.op.out.labels
    if add is None or add.op != Elementwise(Fn.ADD):
        return None
    bias = add.inputs[add.inputs[0] is member.node]
    if bias not in static:
        return None
    sizes = dict(zip(labels, without_repeats(bias, member.op.sizes(labels))[1].shape))
    return (add, bias) if all(sizes[label] == 1 for label in member.op.rows) else None


def _join(
    b: Builder, group: list[_Member], biases: list[tuple[Node, Value] | None], copies: Copies
) -> dict[Node, Value]:
    """The new value of each product, or of its bias add."""
    first = group[0]
    b.origins = merge_origins(*(member.node.origins for member in group))
    x = first.matrices(b, copies[first.shared], first.op.x.labels, *first.roles[:3])
    weights = [m.matrices(b, copies[m.weight], m.op.y.labels, m.roles[0], *m.roles[2:]) for m in group]
    result = b.product(x, "bmk", b.concat(weights, 2), "bkn", "bmn")
    if any(biases):
        b.origins = merge_origins(*(bias[0].origins for bias in biases if bias))
        parts = [_one_row(b, member, bias and bias[1], copies) for member, bias in zip(group, biases)]
        result = b.add(result, b.concat(parts, 2))
    values, start = {}, 0
    for member, bias, weight in zip(group, biases, weights):
        end, (batch, rows, _, columns) = bias[0] if bias else member.node, member.roles
        b.origins, labels = end.origins, batch + rows + columns
        part = b.slice_axis(result, 2, range(start, start + weight.shape[2]))
        values[end] = b.reshape(member.matrices(b, part, labels, member.op.out.labels), end.shape)
        start += weight.shape[2]
    return values


def _one_row(b: Builder, member: _Member, bias: Value | None, copies: Copies) -> Value:
    """The bias as [batch, 1, columns]. Adding -0.0 changes no number."""
    op, (batch, _, _, columns) = member.op, member.roles
    labels = tuple(label for label in op.out.labels if label not in op.rows)
    if bias is None:
        return member.matrices(
            b, b.full(op.sizes(labels), -0.0, member.node.dtype), labels, batch, (), columns
        )
    source, view = without_repeats(bias, op.sizes(op.out.labels))
    shape = [1 if label in op.rows else op.extents[label] for label in op.out.labels]
    row = b.broadcast(emit_chain(b, copies[source], view.shortest_chain()), shape)
    return member.matrices(b, row, labels, batch, (), columns)
