"""Keeps quantised weights in four or eight bits, where the other operand of their product is float."""

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from tfbridge.ir import (
    BatchMatMulTranspose,
    Builder,
    Combine,
    Fn,
    Gather,
    Graph,
    Node,
    PackedProduct,
    Reshape,
    Transpose,
    Value,
    merge_origins,
)
from tfbridge.ir.types import F32, I16, I32
from tfbridge.passes.analysis.dependence import weight_only
from tfbridge.passes.analysis.rearrangement import Rearrangement
from tfbridge.passes.engine.rebuild import Copies, rebuild
from tfbridge.passes.optimizations.joins import FEW_ROWS
from tfbridge.passes.optimizations.quantized.byte_values import byte_range
from tfbridge.passes.optimizations.quantized.context import Context
from tfbridge.passes.optimizations.quantized.operands import Quantized, Viewed

LONGEST_BLOCK, SHORTEST_BLOCK = 128, 8
"""In elements of the depth."""


def field_bits(weights: Quantized) -> tuple[int, int]:
    """How many bits the codes need, and the code that a field of 0 stands for."""
    low, high = byte_range(weights.codes.source)
    return 4 if high - low < 16 else 8, low


def multiply_packed(
    b: Builder, context: Context, op: BatchMatMulTranspose, x: Value, weights: Quantized
) -> Value | None:
    """The product in float32, with `weights` as its y."""
    parts = [each for each in (weights.codes, weights.zero, weights.scale) if each]
    if op.batch or not all(context.is_static(each.source) for each in parts):
        return None
    rows, columns, depth = (math.prod(op.sizes(role)) for role in (op.rows, op.columns, op.contracted))
    order = tuple(map(op.y.labels.index, op.columns + op.contracted))
    weights = weights.then(Reshape(op.sizes(op.y.labels)), Transpose(order), Reshape((columns, depth)))
    lengths = [
        _run_length(b, context, each, columns, depth) for each in (weights.zero, weights.scale) if each
    ]
    if None in lengths:
        return None
    group = math.gcd(*(n for n in lengths if n and n < depth)) or depth
    block = math.gcd(group, LONGEST_BLOCK) if group < depth else LONGEST_BLOCK
    scaled_inside = bool(weights.scale) and lengths[-1] != depth
    if block < SHORTEST_BLOCK or (scaled_inside and weights.divides):
        return None

    def of_groups(each: Viewed, length: int) -> Value:
        return b.slice_axis(each.whole(b), 1, range(0, depth, length))

    def padded(matrix: Value) -> Value:
        return b.pad(matrix, (0, 0), (0, -depth % (group if group < depth else block)))

    bits, lowest = field_bits(weights)
    packed = PackedProduct(bits)
    fields = padded(b.sub(b.cast(weights.codes.whole(b), I32), lowest))
    fields = b.reshape(fields, (columns, fields.shape[1] // block, packed.fields, block // packed.fields))
    shifts = b.constant(np.arange(packed.fields)[:, None] * bits, I32)
    words = b.reduce(Combine.SUM, b.apply(Fn.SHIFT_LEFT, fields, shifts), [2], keep_dims=False)
    zeros = (
        b.cast(of_groups(weights.zero, group), I16)
        if weights.zero
        else b.full((columns, -(-depth // group)), 0, I16)
    )
    operands = [words, b.sub(zeros, lowest)]
    if weights.scale and scaled_inside:
        operands.append(_at_most_float32(b, of_groups(weights.scale, group)))

    x = b.transpose(b.reshape(x, op.sizes(op.x.labels)), map(op.x.labels.index, op.rows + op.contracted))
    total = b.emit(packed, padded(b.reshape(x, (rows, depth))), *operands)
    if weights.scale and not scaled_inside:
        scale = b.reshape(b.cast(of_groups(weights.scale, depth), F32), (columns,))
        total = b.mul(total, b.div(1, scale) if weights.divides else scale)
    labels = op.rows + op.columns
    return b.reshape(
        b.transpose(b.reshape(total, op.sizes(labels)), map(labels.index, op.out.labels)), op.shape
    )


def _at_most_float32(b: Builder, x: Value) -> Value:
    return b.cast(x, F32) if x.dtype.itemsize > F32.itemsize else x


def _run_length(b: Builder, context: Context, matrix: Viewed, columns: int, depth: int) -> int | None:
    """How many neighbours along the depth share each element of a matrix of zeros or scales."""
    for groups in (n for n in range(1, max(depth // SHORTEST_BLOCK, 1) + 1) if depth % n == 0):
        narrow = matrix.narrow(b, (columns, groups, depth // groups))
        if narrow and narrow.shape[2] == 1:
            return depth // groups
    return _gathered_run_length(b, context, matrix, depth)


def _gathered_run_length(b: Builder, context: Context, matrix: Viewed, depth: int) -> int | None:
    """Keras looks up each element's group in a table, which the judge can find to be in order."""
    gather = matrix.source
    if not isinstance(gather.op, Gather) or gather.rank != 2:
        return None
    axis, (table, indices) = gather.op.axis, gather.inputs
    to_matrix = Rearrangement.of(gather.shape, [Transpose((1 - axis, axis))])
    chosen = Viewed.of(indices).narrow(b, indices.shape)
    if Rearrangement.of(gather.shape, matrix.views) != to_matrix or not chosen or chosen.shape[1 - axis] > 1:
        return None
    if table.shape[axis] == 1:
        return depth
    least = -(-depth // table.shape[axis])
    even = least * table.shape[axis] == depth and least % SHORTEST_BLOCK == 0
    for length in dict.fromkeys([*[least] * even, 1 << (least - 1).bit_length()]):
        in_order = b.div(b.iota(chosen.shape, axis, chosen.dtype), length)
        if context.grants(b, b.apply(Fn.EQ, chosen, in_order)):
            return length
    return None


def join_packed_products(graph: Graph) -> Graph:
    """Those of one operand with few rows, such as an attention's Q, K and V, become a wider one."""
    groups: dict[Hashable, list[Node]] = {}
    for node in graph.nodes:
        if isinstance(node.op, PackedProduct) and node.shape[0] <= FEW_ROWS:
            x, *weights = node.inputs
            groups.setdefault((node.op, x, *((w.dtype, w.shape[1:]) for w in weights)), []).append(node)
    members = {group[0]: group for group in groups.values() if len(group) > 1}
    if not members:
        return graph
    joined: dict[Node, Value] = {}

    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        if group := members.get(node):
            b.origins = merge_origins(*(member.origins for member in group))
            alike = zip(*(member.inputs[1:] for member in group))
            weights = [b.concat([copies[part] for part in parts], 0) for parts in alike]
            total, start = b.emit(node.op, copies[node.inputs[0]], *weights), 0
            for member in group:
                joined[member] = b.slice_axis(total, 1, range(start, start := start + member.shape[1]))
        return joined.get(node)

    static = weight_only(graph)
    return rebuild(replace(graph, nodes=sorted(graph.nodes, key=lambda node: node not in static)), build)
