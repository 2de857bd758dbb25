"""Whether a call is large enough to pay for its trip to the GPU, judged from its IR before any pass.

Times are in microseconds. tools/overhead.py measures the host's figures; docs/clustering.md has the method.
They are those of TensorFlow's fastest kernels, so that a close call stays with TensorFlow.
"""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from tfbridge.ir import (
    BatchMatMulTranspose,
    Control,
    Convolving,
    DynamicUpdate,
    Graph,
    Node,
    Parameter,
    Reduce,
    Result,
    Routine,
    Transpose,
    View,
    While,
)
from tfbridge.passes.analysis.dependence import weight_only

HOST_OP = 0.1
HOST_OP_IN_LOOP = 1.0
"""In a loop, TensorFlow's executor tracks each op's frame and turn."""
HOST_PRODUCT = 1.0
"""What a product or a convolution takes besides, however small it is."""
HOST_TURN = 3.0
"""What a turn of a loop, or a choice of branch, takes besides its ops."""
CORE_OPERATIONS_PER_MICROSECOND = 130_000
CORE_BYTES_PER_MICROSECOND = 80_000
LEAST_SHARE = 10.0
"""No core is given less of an op than this."""
MOST_CORES = 16

TENSORFLOW_CALL = 50.0
"""The least that a call of a graph costs its caller. That of a tf.function is several times this."""
HAND_BACK = 5.0
"""What the encapsulate op adds to a call that it has TensorFlow run."""
ENCAPSULATE = 10.0
PER_WEIGHT = 0.4

GPU_CALL = 60.0
GPU_KERNEL = 2.0
GPU_DECISION = 10.0
"""The host waits for the GPU to say whether a loop goes on, or which branch runs."""
LINK_BYTES_PER_MICROSECOND = 10_000

LIKELY_TURNS = 100
"""Of a loop whose data says when it stops, unless it has a bound below that."""


@dataclass(frozen=True)
class Times:
    host: float
    trip: float

    @property
    def pays(self) -> bool:
        return self.host >= self.trip

    def describe_loss(self) -> str:
        return (
            f"it cannot pay for its copies: TensorFlow needs about {self.host:,.0f} µs, "
            f"and the trip to the GPU about {self.trip:,.0f} µs"
        )


def host_cores() -> int:
    return min(len(os.sched_getaffinity(0)), MOST_CORES)


def _spread(one_core: float, cores: int) -> float:
    """The time of an op that scales perfectly, down to the least share."""
    return max(one_core / cores, min(one_core, LEAST_SHARE))


def least_host_time(op_count: int, weight_bytes: int) -> float:
    """For a cluster whose shapes are not known: it starts each op and reads each weight."""
    return op_count * HOST_OP + _spread(weight_bytes / CORE_BYTES_PER_MICROSECOND, host_cores())


def _operations(node: Node) -> int:
    match node.op:
        case BatchMatMulTranspose(extents):
            return 2 * math.prod(extents)
        case Routine() as routine:
            return routine.operations
        case Convolving() as op:
            _, filters, result = op.shapes(*(x.shape for x in node.inputs))
            return 2 * math.prod(result) * math.prod(filters[:-1])
    return 0


def _is_heavy(node: Node) -> bool:
    """Whether a node reads all of its operands, and needs a kernel of its own on the GPU."""
    return isinstance(node.op, BatchMatMulTranspose | Convolving | Reduce | Routine)


def _stored_bytes(value: Node) -> int:
    least = value.type.nbytes
    while isinstance(value.op, View):
        value = value.inputs[0]
        least = min(least, value.type.nbytes)
    return least


def _written_bytes(node: Node) -> int:
    return (node.inputs[1] if isinstance(node.op, DynamicUpdate) else node).type.nbytes


def _host_time(nodes: Sequence[Node], cores: int) -> float:
    """The time of one TF op, which computes or moves its result and operands, whichever takes longer."""
    written = [_written_bytes(n) for n in nodes if not isinstance(n.op, View) or isinstance(n.op, Transpose)]
    read = [sum(map(_stored_bytes, node.inputs)) for node in nodes if _is_heavy(node)]
    operations = sum(map(_operations, nodes))
    one_core = max(
        operations / CORE_OPERATIONS_PER_MICROSECOND,
        (max(written, default=0) + sum(read)) / CORE_BYTES_PER_MICROSECOND,
    )
    return HOST_OP + HOST_PRODUCT * bool(operations) + _spread(one_core, cores)


def _work(graph: Graph, in_loop: bool = False) -> Times:
    """The time of the ops on the host, and that of the kernels on the GPU."""
    # What follows from shapes and constants is folded on both sides. Work on weights only the GPU saves.
    varying = {*graph.inputs, *graph.weights}
    for node in graph.nodes:
        if isinstance(node.op, Control) or not varying.isdisjoint(node.inputs):
            varying.add(node)
    work = [n for n in graph.nodes if n in varying and not isinstance(n.op, Control | Parameter | Result)]
    cores, once = host_cores(), weight_only(graph)
    ops = [list(op) for _, op in itertools.groupby(work, lambda node: node.origins)]
    host = sum(_host_time(op, cores) + HOST_OP_IN_LOOP * in_loop for op in ops)
    kernels = 1 + sum(_is_heavy(node) and node not in once for node in work)
    inner = [_inner_work(node.op, in_loop) for node in graph.nodes if isinstance(node.op, Control)]
    return Times(host + sum(x.host for x in inner), GPU_KERNEL * kernels + sum(x.trip for x in inner))


def _inner_work(op: Control, in_loop: bool) -> Times:
    """A loop's turns, or the mean of the branches."""
    each = [_work(graph, in_loop or isinstance(op, While)) for graph in op.graphs]
    host, gpu = HOST_TURN + fmean(x.host for x in each), fmean(x.trip for x in each)
    if not isinstance(op, While):
        return Times(host, gpu + GPU_DECISION)
    turns = op.turns or min(op.most_turns or LIKELY_TURNS, LIKELY_TURNS)
    return Times(turns * host, turns * (gpu if op.turns else gpu + GPU_DECISION))


def estimate(graph: Graph) -> Times:
    work = _work(graph)
    crossing = sum(value.type.nbytes for value in [*graph.inputs, *graph.outputs])
    crossing -= 2 * sum(graph.inputs[port].type.nbytes for port in graph.updates.values())
    fixed = ENCAPSULATE + PER_WEIGHT * len(graph.weights) + GPU_CALL
    return Times(work.host, fixed + work.trip + crossing / LINK_BYTES_PER_MICROSECOND)


def loss(graph: Graph) -> str | None:
    """Why the host would finish first, if it would."""
    times = estimate(graph)
    return None if times.pays else times.describe_loss()
