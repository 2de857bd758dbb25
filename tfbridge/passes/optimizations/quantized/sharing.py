"""Quantises a value once for the layers that read it with equal scales.

Each layer has a scale of its own, but an attention's Q, K and V learn theirs from the same numbers.
"""

from collections.abc import Hashable

from tfbridge.ir import Bitcast, Builder, Cast, Elementwise, Fn, Graph, Node, Reshape, Value
from tfbridge.ir.types import BOOLS, E4M3, FLOATS, REALS, unsigned
from tfbridge.passes.analysis.dependence import weight_only
from tfbridge.passes.engine.rebuild import Copies
from tfbridge.passes.optimizations.assumptions import Judge
from tfbridge.passes.optimizations.quantized.context import Context
from tfbridge.passes.optimizations.quantized.operands import BYTES, Viewed

_STEP_OPS = Elementwise, Cast, Reshape


def share_quantizers(graph: Graph, judge: Judge) -> Graph:
    static, context = weight_only(graph), Context(graph, judge)
    steps = _steps_to_codes(graph, static)
    firsts: dict[Hashable, tuple[Value, list[Value]]] = {}

    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        if node not in steps:
            return None
        settings = {x: Viewed.of(copies[x]) for x in node.inputs if x in static and x.dtype in REALS | BOOLS}
        roles = ((s.source.type, s.views) if (s := settings.get(x)) else copies[x] for x in node.inputs)
        sources = [settings[x].source for x in node.inputs if x in settings]
        if (key := (node.op, *roles)) not in firsts:
            firsts[key] = b.emit(node.op, *(copies[x] for x in node.inputs)), sources
            return firsts[key][0]
        first, its_sources = firsts[key]
        equal = [_same_bits(b, x, y) for x, y in zip(sources, its_sources) if x is not y]
        return first if not equal or context.grants(b, *equal) else None

    return context.rebuild(build)


def _steps_to_codes(graph: Graph, static: set[Value]) -> set[Value]:
    """The elementwise work of each call that ends in codes."""
    steps: set[Value] = set()
    wanted: set[Value] = set()
    for node in reversed(graph.nodes):
        leads_to_codes = node in wanted or node.dtype in BYTES | {E4M3}
        if leads_to_codes and node not in static and isinstance(node.op, _STEP_OPS):
            steps.add(node)
            wanted.update(node.inputs)
    return steps


def _same_bits(b: Builder, *pair: Value) -> Value:
    """0.0 and -0.0 are equal numbers, but not equal divisors."""
    return b.apply(Fn.EQ, *(b.emit(Bitcast(unsigned(x.dtype)), x) if x.dtype in FLOATS else x for x in pair))
