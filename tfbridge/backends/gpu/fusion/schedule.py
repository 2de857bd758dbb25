"""From an optimised graph to its kernels, in the order in which they run."""

import itertools
from dataclasses import dataclass

from tfbridge.backends.gpu.fusion.attention import fuse_attention
from tfbridge.backends.gpu.fusion.attention_gradients import fuse_attention_gradients
from tfbridge.backends.gpu.fusion.expand import Expansion
from tfbridge.backends.gpu.fusion.join import CONTRACTING, Refused, check_kinds, join
from tfbridge.backends.gpu.fusion.kernel_graph import KernelGraph, Vertex
from tfbridge.backends.gpu.fusion.reduced_products import fuse_reduced_products
from tfbridge.backends.gpu.fusion.roots import find_roots, skip_views
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.backends.gpu.target import Target
from tfbridge.ir import Constant, Graph, Parameter, Reshape, Value, merge_origins

RECENT_SIBLINGS = 4
SMALL_KERNEL_BYTES = 8 << 20
"""Below this, a launch is a large part of a kernel's time."""


@dataclass(frozen=True)
class Refusal:
    """Two kernels that pass a value through memory, named by their nearest TF nodes, and why."""

    tf_nodes: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class Schedule:
    kernels: list[Kernel]
    inputs: list[Buffer]
    weights: list[Buffer]
    outputs: list[Buffer]
    constants: dict[Buffer, Constant]
    refusals: list[Refusal]


class _Merger:
    """Merges each new kernel into those that it reads from or beside, for as long as one will have it."""

    def __init__(self) -> None:
        self.kernels = KernelGraph()

    def add(self, kernel: Kernel) -> None:
        vertex: Vertex | None = self.kernels.add(kernel)
        while vertex:
            producers = sorted(self.kernels.producers(vertex), key=lambda g: g.kernel.kind not in CONTRACTING)
            partners = [*producers, *self._siblings(vertex)]
            vertex = next(
                filter(None, (self._merge(other, vertex) for other in dict.fromkeys(partners))), None
            )

    def refusals(self) -> list[Refusal]:
        return [
            Refusal(merge_origins(first.kernel.origins[-1:], second.kernel.origins[:1]), reason)
            for (first, second), reason in self.kernels.reasons.items()
            if first in self.kernels.alive and second in self.kernels.alive
            if self.kernels.feeds(first, second)
        ]

    def _siblings(self, vertex: Vertex) -> list[Vertex]:
        """Kernels that read one of this kernel's full-sized inputs, or fill another part of its result."""
        kernel, loops = vertex.kernel, (Kind.POINTWISE, Kind.REDUCTION)
        if kernel.kind not in loops:
            return []
        whole = [load.buffer for load in kernel.loads if volume(load.axes) == volume(kernel.axes)]
        sharers = [self.kernels.readers[buffer] for buffer in whole]
        if kernel.bytes_moved <= SMALL_KERNEL_BYTES:
            sharers += [self.kernels.writers[store.buffer] for store in kernel.stores]
        recent = (other for each in sharers for other in itertools.islice(reversed(each), RECENT_SIBLINGS))
        return [other for other in recent if other is not vertex and other.kernel.kind in loops]

    def _merge(self, first: Vertex, second: Vertex) -> Vertex | None:
        if self.kernels.feeds(second, first):
            first, second = second, first
        try:
            check_kinds(first.kernel, second.kernel)
            if self.kernels.has_detour(first, second) or self.kernels.has_detour(second, first):
                raise Refused("another kernel must run between the two")
            joined = join(first.kernel, second.kernel)
        except Refused as refused:
            self.kernels.reasons[first, second] = str(refused)
            return None
        self.kernels.merge(joined, first, second)
        return first


def schedule(graph: Graph, target: Target, ends_in_verdict: bool) -> Schedule:
    roots = find_roots(graph)
    buffers = {node: Buffer(node.type) for node in graph.nodes if node in roots}
    given = {node for node in buffers if isinstance(node.op, Parameter | Constant)}
    merger = _Merger()
    for node in buffers:
        if node not in given and node.size:
            for kernel in Expansion(buffers).kernels(node):
                merger.add(kernel)

    outputs = []
    taken: set[Value] = set(given)
    for output in graph.outputs:
        source = skip_views(output, Reshape)
        outputs.append(Buffer(output.type) if source in taken else buffers[source])
        if source in taken and output.size:
            merger.add(Expansion(buffers).copy(output, outputs[-1]))
        taken.add(source)

    merger.kernels.drop_unread_stores(set(outputs))
    fuse_attention_gradients(merger.kernels, set(outputs))
    fuse_attention(merger.kernels, set(outputs))
    fuse_reduced_products(merger.kernels, set(outputs), target)
    read = merger.kernels.readers
    return Schedule(
        kernels=[vertex.kernel for vertex in merger.kernels.in_order(urgent=outputs[-1:] * ends_in_verdict)],
        inputs=[buffers[value] for value in graph.inputs],
        weights=[buffers[value] for value in graph.weights],
        outputs=outputs,
        constants={b: node.op for node, b in buffers.items() if isinstance(node.op, Constant) and read[b]},
        refusals=merger.refusals(),
    )
