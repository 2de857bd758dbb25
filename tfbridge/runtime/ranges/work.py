"""A rough price for the part of a program that grows with its sizes, to weigh padding against."""

import math

from tfbridge.backends.gpu.target import ASSUMED
from tfbridge.ir import BatchMatMulTranspose, Convolving, Graph, Node, Reduce, While
from tfbridge.ir.control import Control
from tfbridge.ir.types import HALVES

LIKELY_TURNS = 32


def work_of(graph: Graph, tf32: bool) -> float:
    """Microseconds. Every other op is taken to be fused into a product or a reduction."""
    moved = sum(x.type.nbytes for x in [*graph.inputs, *graph.outputs]) / ASSUMED.bytes_per_microsecond
    return moved + sum(_work(node, tf32) for node in graph.nodes)


def _work(node: Node, tf32: bool) -> float:
    match node.op:
        case Control() as op:
            turns = (op.turns or LIKELY_TURNS) if isinstance(op, While) else 1
            return turns * max(work_of(graph, tf32) for graph in op.graphs)
        case BatchMatMulTranspose(extents):
            operations = 2 * math.prod(extents)
        case Convolving() as op:
            _, filters, result = op.shapes(*(x.shape for x in node.inputs))
            operations = 2 * math.prod(result) * math.prod(filters[:-1])
        case Reduce():
            return node.inputs[0].type.nbytes / ASSUMED.bytes_per_microsecond
        case _:
            return 0.0
    slowdown = 1 if node.inputs[0].dtype in HALVES else 2 if tf32 else 8
    computing = operations * slowdown / ASSUMED.operations_per_microsecond
    return computing + node.type.nbytes / ASSUMED.bytes_per_microsecond
