"""Chooses, for each product and convolution, the narrowest form that its operands allow."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tfbridge.ir import (
    BatchMatMulTranspose,
    Builder,
    Cast,
    Check,
    Control,
    Convolution,
    DType,
    Fn,
    Gather,
    Graph,
    Level,
    Node,
    PackedProduct,
    Value,
    While,
)
from tfbridge.ir.control import all_nodes
from tfbridge.ir.types import BF16, E4M3, F32, F64, HALVES, I8, I32
from tfbridge.passes.analysis.labels import swapped
from tfbridge.passes.engine.rebuild import Copies
from tfbridge.passes.optimizations.assumptions import Judge, trust_weights
from tfbridge.passes.optimizations.convolutions import fold_padding
from tfbridge.passes.optimizations.quantized.context import Context, between
from tfbridge.passes.optimizations.quantized.eight_bits import multiply_codes
from tfbridge.passes.optimizations.quantized.levels import narrow_levels
from tfbridge.passes.optimizations.quantized.operands import BYTES, Quantized, read_quantized
from tfbridge.passes.optimizations.quantized.packing import field_bits, multiply_packed
from tfbridge.passes.optimizations.quantized.sharing import share_quantizers

DEEPEST_IN_FLOAT32 = 2**24 // (128 * 16)
"""float32 sums so many products of int8 and four bits exactly."""


def fold_quantization(
    graph: Graph, compute_dtype: DType | None = None, judge: Judge = trust_weights
) -> Graph:
    """It comes first: other passes would fold quantised constants into floats, and move them out of loops."""
    if not any(map(_dequantizes, all_nodes(graph))):
        return graph
    graph = share_quantizers(narrow_levels(fold_padding(graph), judge), judge)
    context = Context(graph, judge)

    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        operands = [copies[x] for x in node.inputs]
        if isinstance(node.op, Control):
            carried = node.op.carried if isinstance(node.op, While) else 0
            graphs = [
                _fold_inside(each, operands[1:], carried, context, compute_dtype) for each in node.op.graphs
            ]
            return b.emit(node.op.with_graphs(graphs), *operands)
        if not isinstance(node.op, BatchMatMulTranspose | Convolution):
            return None
        if not all(x.size for x in (node, *operands)) or all(map(context.is_static, operands)):
            return None
        x, y = (_usable(b, context, read_quantized(each)) for each in operands)
        if (
            x
            and y
            and not _keeps_four_bits(node, x, y)
            and (result := multiply_codes(b, context, node, [x, y]))
        ):
            return result
        if not isinstance(node.op, BatchMatMulTranspose):
            return None
        for op, other, weights in (node.op, operands[0], y), (swapped(node.op), operands[1], x):
            if x and y and _keeps_four_bits(node, x, y):
                other = b.cast(other, BF16)
            elif other.dtype == F32 and compute_dtype is not None:
                other = b.cast(other, compute_dtype)
            fits = weights and weights.dtype in BYTES and other.dtype in HALVES | {F32}
            if weights and fits and (result := multiply_packed(b, context, op, other, weights)):
                return b.cast(result, node.dtype)
        return None

    graph = context.rebuild(build)
    return (
        _without_settled_checks(graph, judge)
        if any(isinstance(n.op, PackedProduct) for n in graph.nodes)
        else graph
    )


def _without_settled_checks(graph: Graph, judge: Judge) -> Graph:
    """Keras checks each layer's table of groups in every call, though it is a weight."""
    context = Context(graph, judge)

    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        holds = copies[node.inputs[0]] if isinstance(node.op, Check) else None
        return holds if holds and context.is_static(holds) and context.grants(b, holds) else None

    return context.rebuild(build)


def _fold_inside(
    inner: Graph, operands: Sequence[Value], carried: int, context: Context, compute_dtype: DType | None
) -> Graph:
    """For the while, its weights are the invariants that follow from the outer graph's."""
    ports = [*inner.inputs, *inner.weights]
    static = {port: x for port, x in zip(ports[carried:], operands[carried:]) if context.is_static(x)}
    divided = replace(inner, inputs=[port for port in ports if port not in static], weights=list(static))
    folded = fold_quantization(divided, compute_dtype, context.judge_inside(list(static.values())))
    copies = dict(zip([*divided.inputs, *divided.weights], [*folded.inputs, *folded.weights]))
    return replace(
        folded, inputs=[copies[x] for x in inner.inputs], weights=[copies[x] for x in inner.weights]
    )


def _usable(b: Builder, context: Context, found: Quantized | None) -> Quantized | None:
    if not found or not found.zero or found.zero.source.dtype in BYTES:
        return found
    zero = found.zero.source
    zero = b.cast(zero.inputs[0] if isinstance(zero.op, Gather) else zero, F64)
    is_whole = b.apply(Fn.EQ, b.apply(Fn.RINT, zero), zero)
    return found if context.grants(b, is_whole, between(b, -128, zero, 255)) else None


def _dequantizes(node: Node) -> bool:
    return isinstance(node.op, Level) or (
        isinstance(node.op, Cast) and node.inputs[0].dtype in BYTES | {E4M3}
    )


def _keeps_four_bits(node: Node, x: Quantized, y: Quantized) -> bool:
    """Whether plain int8 meets plain four-bit weights, which an int8 product would have to unpack first."""
    op = node.op
    if not isinstance(op, BatchMatMulTranspose) or node.dtype != I32 or op.batch or x.zero or y.zero:
        return False
    bits, lowest = field_bits(y) if y.dtype == x.dtype == I8 else (8, 0)
    return bits == 4 and -16 <= lowest <= 0 and math.prod(op.sizes(op.contracted)) <= DEEPEST_IN_FLOAT32
