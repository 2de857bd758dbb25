"""Holds in int8 the levels of FakeQuant and QuantizeAndDequantize that a product multiplies with others.

The levels are computed as before, so they are the same integers. A byte cannot hold NaN, so a level that is
not known to be finite gets a Premise.
"""

from tfbridge.ir import BatchMatMulTranspose, Builder, Convolution, Graph, Level, Node, Value
from tfbridge.ir.types import FLOAT8S, I8
from tfbridge.passes.engine.rebuild import Copies
from tfbridge.passes.optimizations.assumptions import Judge
from tfbridge.passes.optimizations.quantized.context import Context, between
from tfbridge.passes.optimizations.quantized.magnitudes import Magnitudes
from tfbridge.passes.optimizations.quantized.operands import Viewed, read_quantized


def narrow_levels(graph: Graph, judge: Judge) -> Graph:
    """No Level is left afterwards."""
    if not any(isinstance(node.op, Level) for node in graph.nodes):
        return graph
    wanted, context = _multiplied(graph), Context(graph, judge)

    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        if not isinstance(node.op, Level):
            return None
        x, lowest = (copies[value] for value in node.inputs)
        # Beside such products, any other level is worth a byte in place of four, but not a Premise.
        pays = node in wanted or (wanted and not context.is_static(x))
        return (pays and _through_int8(b, context, x, lowest, node.op.count, node in wanted)) or x

    return context.rebuild(build)


def _multiplied(graph: Graph) -> set[Value]:
    """The codes of the products that would have int8 on both sides."""
    wanted: set[Value] = set()
    for node in graph.nodes:
        if isinstance(node.op, BatchMatMulTranspose | Convolution) and all(x.size for x in node.inputs):
            codes = [found.codes.source for x in node.inputs if (found := read_quantized(x))]
            fits = (x.dtype not in FLOAT8S for x in codes)
            if sum(fits) == 2:
                wanted.update(codes)
    return wanted


def _through_int8(
    b: Builder, context: Context, x: Value, lowest: Value, count: int, needed: bool
) -> Value | None:
    spread = Viewed.of(lowest)
    low = spread.source
    if not context.is_static(low):
        return None
    shifted = not context.grants(b, between(b, -128, low, 128 - count))
    conditions = [between(b, -255, low, 0)]
    finite = None if context.is_static(x) else Magnitudes(b, context).finite_if(x)
    if finite is None or not context.grants(b, *finite):
        if not needed:
            return None
        conditions.append(between(b, lowest, x, b.add(lowest, count - 1)))
    if not context.ensures(b, conditions):
        return None
    if not shifted:
        return b.cast(b.cast(x, I8), x.dtype)
    zero = Viewed(b.cast(b.cast(b.sub(-128, low), I8), x.dtype), spread.views).whole(b)
    return b.sub(b.cast(b.cast(b.add(x, zero), I8), x.dtype), zero)
