"""What the GPU would launch for a cluster, worked out without a GPU or Triton."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tfbridge.backends.gpu.fusion.schedule import Refusal, Schedule
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.outline.cutting import outline_of
from tfbridge.backends.gpu.outline.tasks import Loop, Outline, Section, Slot, Task, every_task, inner_tasks
from tfbridge.errors import OutOfMemoryError
from tfbridge.ir import (
    Array,
    BatchMatMulTranspose,
    Control,
    Convolving,
    Graph,
    Node,
    PackedProduct,
    Result,
    TensorType,
    Transpose,
    View,
    all_nodes,
    format_graph,
)
from tfbridge.ir.types import C64, F32
from tfbridge.runtime.executable import LEAST_STREAMED_BYTES
from tfbridge.runtime.options import Options
from tfbridge.runtime.preparation import prepare, settings_for
from tfbridge.runtime.ranges.counting import with_exact_sites
from tfbridge.translate import NeedsExact, Sizes, Sizing, Subgraph, translate_sized


@dataclass(frozen=True)
class Enclosure:
    """A loop or a branch that kernels run in."""

    kind: str
    """Either loop, or branch with its number."""
    tf_node: str


@dataclass(frozen=True)
class PlannedKernel:
    kind: str
    tf_nodes: tuple[str, ...]
    bytes_moved: int
    operations: int
    sources: tuple[int, ...]
    """The positions of the earlier kernels whose results it reads."""
    within: tuple[Enclosure, ...] = ()
    """The outermost first."""

    def entered_after(self, previous: "PlannedKernel | None") -> list[tuple[int, Enclosure]]:
        """What it runs in and the previous kernel does not, each after its depth."""
        before = previous.within if previous else ()
        return [(at, x) for at, x in enumerate(self.within) if before[: at + 1] != self.within[: at + 1]]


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
    inner = [each for node in graph.nodes if isinstance(node.op, Control) for each in node.op.graphs]
    for node in graph.nodes:
        if isinstance(node.op, View | Control | Result) and not isinstance(node.op, Transpose):
            continue
        for value in node.inputs:
            while isinstance(value.op, View) and not isinstance(value.op, Transpose):
                value = value.inputs[0]
            if value.origins != node.origins:
                reads.add((node.origins, value))
                writes.update([value] if value.inputs else [])
    own = sum(value.type.nbytes for _, value in reads) + sum(value.type.nbytes for value in writes)
    return own + sum(map(_bytes_unfused, inner))


def _describe_precision(graph: Graph, tf32: bool) -> str:
    def describe(node: Node) -> str:
        dtype = node.inputs[0].dtype
        name = {F32: "TF32", C64: "complex TF32"}.get(dtype, dtype.name) if tf32 else dtype.name
        return f"{name} with {node.op.bits}-bit weights" if isinstance(node.op, PackedProduct) else name

    kinds = BatchMatMulTranspose | Convolving | PackedProduct
    names = sorted({describe(node) for node in all_nodes(graph) if isinstance(node.op, kinds)})
    return f"products in {' and '.join(names)}" if names else "each op in its own dtype"


def _sections(
    tasks: Sequence[Task], within: tuple[Enclosure, ...] = ()
) -> Iterator[tuple[Section, tuple[Enclosure, ...]]]:
    for task in tasks:
        if isinstance(task, Section):
            yield task, within
            continue
        for number, inner in enumerate(inner_tasks(task)):
            kind = "loop" if isinstance(task, Loop) else f"branch {number}"
            yield from _sections(inner, (*within, Enclosure(kind, "".join(task.origins[:1]))))


def _planned_kernels(outline: Outline, schedules: Sequence[Schedule]) -> list[PlannedKernel]:
    loops = (task for task in every_task(outline.tasks) if isinstance(task, Loop))
    homes = {twin: home for loop in loops for home, twin in loop.twins}
    writers: dict[Buffer | Slot, list[int]] = {}
    planned: list[PlannedKernel] = []
    for section, within in _sections([*outline.tasks, outline.ending]):
        schedule = schedules[section.number]
        ports = [*zip(schedule.inputs, section.inputs), *zip(schedule.outputs, section.outputs)]
        slots = {buffer: homes.get(slot, slot) for buffer, slot in ports}
        for k in schedule.kernels:
            sources = {writer for x in k.reads for writer in writers.get(slots.get(x, x), ())}
            for store in k.stores:
                writers.setdefault(slots.get(store.buffer, store.buffer), []).append(len(planned))
            planned.append(
                PlannedKernel(
                    str(k.kind), k.origins, k.bytes_moved, k.operations, tuple(sorted(sources)), within
                )
            )
    return planned


def _require_room(main: Graph, kernels: Sequence[Kernel], limit: int | None) -> None:
    """A call holds its weights, and each kernel's operands and results at once. It may need more."""
    read = {value for node in main.nodes for value in node.inputs}
    least = sum(weight.type.nbytes for weight in main.weights if weight in read)
    # A larger call may run in parts.
    if sum(value.type.nbytes for value in main.inputs) < LEAST_STREAMED_BYTES:
        for kernel in kernels:
            buffers = {access.buffer for access in kernel.accesses}
            least = max(least, sum(buffer.type.nbytes for buffer in buffers))
    if limit is not None and least > limit:
        raise OutOfMemoryError(
            f"A call needs at least {least:,} bytes on the GPU, which is above memory_limit={limit:,}."
        )


class AwaitsData(Exception):
    """A call would compile the rest of the cluster once it had read a value."""

    def __init__(self, node: str) -> None:
        super().__init__(f"it is compiled anew for each value that '{node}' finds in the data")


def first_translation(
    subgraph: Subgraph, types: Sequence[TensorType], host_values: Mapping[int, Array]
) -> tuple[Sizing, Graph, Sizes]:
    """The one that a first call would run, after the sizing that it has."""
    sizing = Sizing()
    while True:
        try:
            return sizing, *translate_sized(subgraph, types, host_values, sizing)
        except NeedsExact as need:
            sizing = with_exact_sites(sizing, need)


def plan(
    subgraph: Subgraph,
    types: Sequence[TensorType],
    host_values: Mapping[int, Array],
    options: Options,
    allow_tf32: bool,
) -> Plan:
    """The default plan, before tuning."""
    stages: list[tuple[str, Graph]] = []
    sizing, _, sizes = first_translation(subgraph, types, host_values)
    if sizes.asks:
        raise AwaitsData(sizes.asks.rpartition("#")[0])
    prepared = prepare(
        subgraph, types, host_values, options, lambda *stage: stages.append(stage), sizing=sizing
    )
    outline = outline_of(prepared.main)
    schedules = [lower(graph) for graph in outline.graphs]
    _require_room(prepared.main, [k for each in schedules for k in each.kernels], options.memory_limit)
    return Plan(
        ir=format_graph(prepared.optimized),
        kernels=_planned_kernels(outline, schedules),
        refusals=[refusal for each in schedules for refusal in each.refusals],
        bytes_unfused=_bytes_unfused(prepared.translated),
        precision=_describe_precision(prepared.optimized, settings_for(options, allow_tf32).tf32),
        stages=stages,
    )
