"""Whether a call is large enough to pay for its trip to the GPU, judged from its IR."""

import math

from tfbridge.ir import BatchMatMulTranspose, Convolving, Graph, Node, Parameter, View
from tfbridge.passes.dependence import weight_only

# The host's figures are a large server's, so that a doubtful call stays with TensorFlow.
HOST_OPERATIONS_PER_MICROSECOND = 500_000
HOST_BYTES_PER_MICROSECOND = 50_000
LINK_BYTES_PER_MICROSECOND = 8_000
CALL_MICROSECONDS = 100


def _operations(node: Node) -> int:
    match node.op:
        case BatchMatMulTranspose(extents):
            return 2 * math.prod(extents)
        case Convolving() as op:
            _, filters, result = op.shapes(*(x.shape for x in node.inputs))
            return 2 * math.prod(result) * math.prod(filters[:-1])
    return 0


def loss(graph: Graph) -> str | None:
    """Why the host would finish first, if it would."""
    static = weight_only(graph)
    work = [node for node in graph.nodes if node not in static and not isinstance(node.op, Parameter | View)]
    touched = sum(node.type.nbytes for node in work)
    touched += sum(x.type.nbytes for node in work if _operations(node) for x in node.inputs if x in static)
    host = (
        sum(map(_operations, work)) / HOST_OPERATIONS_PER_MICROSECOND + touched / HOST_BYTES_PER_MICROSECOND
    )
    crossing = sum(value.type.nbytes for value in [*graph.inputs, *graph.outputs])
    trip = CALL_MICROSECONDS + crossing / LINK_BYTES_PER_MICROSECOND
    if host >= trip:
        return None
    return f"its trip to the GPU would take about {trip:.0f} µs, and its work on the host about {host:.0f} µs"
