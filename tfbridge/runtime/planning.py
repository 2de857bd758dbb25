"""What the GPU would launch for a cluster, worked out without a GPU or Triton."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfbridge.backends.gpu.fusion.schedule import Refusal, Schedule
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.errors import OutOfMemoryError
from tfbridge.ir import (
    Array,
    BatchMatMulTranspose,
    Convolving,
    Graph,
    TensorType,
    Transpose,
    View,
    format_graph,
)
from tfbridge.ir.types import F32
from tfbridge.runtime.executable import LEAST_STREAMED_BYTES
from tfbridge.runtime.options import Options
from tfbridge.runtime.preparation import prepare, settings_for
from tfbridge.translate import Subgraph


@dataclass(frozen=True)
class PlannedKernel:
    kind: str
    tf_nodes: tuple[str, ...]
    bytes_moved: int
    operations: int
    sources: tuple[int, ...]
    """The positions of the earlier kernels whose results it reads."""


@dataclass(frozen=True)
class Plan:
    ir: str
    kernels: list[PlannedKernel]
    refusals: list[Refusal]
    bytes_unfused: int
    """What one kernel for each TensorFlow op would move."""
    precision: str
    stages: list[tuple[str, Graph]] = field(repr=False)
    """The IR after translation and after each pass."""


def _bytes_unfused(graph: Graph) -> int:
    """Each tensor that passes between two TF nodes is written once, and read once by each."""
    reads, writes = set(), set(graph.outputs)
    for node in graph.nodes:
        if isinstance(node.op, View) and not isinstance(node.op, Transpose):
            continue
        for value in node.inputs:
            while isinstance(value.op, View) and not isinstance(value.op, Transpose):
                value = value.inputs[0]
            if value.origins != node.origins:
                reads.add((node.origins, value))
                writes.update([value] if value.inputs else [])
    return sum(value.type.nbytes for _, value in reads) + sum(value.type.nbytes for value in writes)


def _describe_precision(graph: Graph, tf32: bool) -> str:
    dtypes = {node.dtype for node in graph.nodes if isinstance(node.op, BatchMatMulTranspose | Convolving)}
    names = sorted("TF32" if dtype == F32 and tf32 else dtype.name for dtype in dtypes)
    return f"products in {' and '.join(names)}" if names else "each op in its own dtype"


def _planned_kernels(schedule: Schedule) -> list[PlannedKernel]:
    writers: dict[Buffer, list[int]] = {}
    planned = []
    for position, k in enumerate(schedule.kernels):
        sources = sorted({writer for buffer in k.reads for writer in writers.get(buffer, ())})
        planned.append(PlannedKernel(str(k.kind), k.origins, k.bytes_moved, k.operations, tuple(sources)))
        for store in k.stores:
            writers.setdefault(store.buffer, []).append(position)
    return planned


def _require_room(main: Graph, schedule: Schedule, limit: int | None) -> None:
    """A call holds its weights, and each kernel's operands and results at once. It may need more."""
    read = {value for node in main.nodes for value in node.inputs}
    least = sum(weight.type.nbytes for weight in main.weights if weight in read)
    # A larger call may run in parts.
    if sum(value.type.nbytes for value in main.inputs) < LEAST_STREAMED_BYTES:
        for kernel in schedule.kernels:
            buffers = {access.buffer for access in kernel.accesses}
            least = max(least, sum(buffer.type.nbytes for buffer in buffers))
    if limit is not None and least > limit:
        raise OutOfMemoryError(
            f"A call needs at least {least:,} bytes on the GPU, which is above memory_limit={limit:,}."
        )


def plan(
    subgraph: Subgraph,
    types: Sequence[TensorType],
    host_values: Mapping[int, Array],
    options: Options,
    allow_tf32: bool,
) -> Plan:
    """The default plan, before tuning."""
    stages: list[tuple[str, Graph]] = []
    prepared = prepare(subgraph, types, host_values, options, lambda *stage: stages.append(stage))
    schedule = lower(prepared.main)
    _require_room(prepared.main, schedule, options.memory_limit)
    return Plan(
        ir=format_graph(prepared.optimized),
        kernels=_planned_kernels(schedule),
        refusals=schedule.refusals,
        bytes_unfused=_bytes_unfused(prepared.translated),
        precision=_describe_precision(prepared.optimized, settings_for(options, allow_tf32).tf32),
        stages=stages,
    )
