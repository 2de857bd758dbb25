"""From an optimised graph to its kernels, in the order in which they run."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from tfbridge.backends.background import give_way
from tfbridge.backends.gpu.fusion.attention import fuse_attention
from tfbridge.backends.gpu.fusion.attention_gradients import fuse_attention_gradients
from tfbridge.backends.gpu.fusion.expand import Expansion
from tfbridge.backends.gpu.fusion.in_place import StateBuffer, Update, in_place_order
from tfbridge.backends.gpu.fusion.join import CONTRACTING, Refused, check_kinds, join
from tfbridge.backends.gpu.fusion.kernel_graph import KernelGraph, Vertex
from tfbridge.backends.gpu.fusion.layers import Layers
from tfbridge.backends.gpu.fusion.patches import merge_patches
from tfbridge.backends.gpu.fusion.reduced_products import fuse_reduced_products
from tfbridge.backends.gpu.fusion.roots import find_roots, skip_views
from tfbridge.backends.gpu.fusion.sliced_products import fuse_sliced_products
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, WeightBuffer
from tfbridge.backends.gpu.target import Target
from tfbridge.ir import Constant, Graph, Parameter, Reshape, Value, merge_origins
from tfbridge.passes.analysis.scatter_chains import scatter_chains

RECENT_SIBLINGS = 4
SMALL_KERNEL_BYTES = 8 << 20
"""Below this, a launch is a large part of a kernel's time."""

_Chains = Mapping[int, list[Value]]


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
    """Without those that take an input's place. Such an input is a StateBuffer."""
    constants: dict[Buffer, Constant]
    refusals: list[Refusal]


def _reluctance(producer: Vertex) -> tuple[bool, bool]:
    """Products are tried first, and of them last one that already stores as little as a byte an element."""
    contracts = producer.kernel.kind in CONTRACTING
    return not contracts, contracts and any(
        store.value.dtype.itemsize == 1 for store in producer.kernel.like.stores
    )


class _Merger:
    """Merges each new kernel into those that it reads from or beside, for as long as one will have it."""

    def __init__(self) -> None:
        self.kernels = KernelGraph()
        self.new_state: set[Buffer] = set()
        self._apart: set[Vertex] = set()

    def add_apart(self, kernel: Kernel) -> Vertex:
        """Add a kernel that merges with nothing."""
        self._apart.add(vertex := self.kernels.add(kernel))
        return vertex

    def add(self, kernel: Kernel) -> None:
        if kernel.patched:
            self.add_apart(kernel)
            return
        vertex: Vertex | None = self.kernels.add(kernel)
        while vertex:
            producers = sorted(self.kernels.producers(vertex), key=_reluctance)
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
        like = kernel.like
        whole = kernel.own(load.buffer for load in like.loads if volume(load.axes) == volume(like.axes))
        sharers = [self.kernels.readers[buffer] for buffer in whole]
        if kernel.bytes_moved <= SMALL_KERNEL_BYTES:
            sharers += [self.kernels.writers[buffer] for buffer in kernel.writes]
        recent = (other for each in sharers for other in itertools.islice(reversed(each), RECENT_SIBLINGS))
        return [other for other in recent if other is not vertex and other.kernel.kind in loops]

    def _check_state(self, *kernels: Kernel) -> None:
        writes = any(buffer in self.new_state for kernel in kernels for buffer in kernel.writes)
        if writes and any(kernel.kind is not Kind.POINTWISE for kernel in kernels):
            raise Refused("a variable's update runs in place, in one launch with the others")

    def _merge(self, first: Vertex, second: Vertex) -> Vertex | None:
        if self.kernels.feeds(second, first):
            first, second = second, first
        both, repeats = (first.kernel, second.kernel), self.kernels.repeats
        try:
            check_kinds(*both)
            if first in self._apart or second in self._apart:
                raise Refused("a scatter is a kernel of its own")
            self._check_state(*both)
            if self.kernels.has_detour(first, second) or self.kernels.has_detour(second, first):
                raise Refused("another kernel must run between the two")
            joined = repeats.apply(join, both, merge_origins(first.kernel.origins, second.kernel.origins))
        except Refused as refused:
            self.kernels.reasons[first, second] = str(refused)
            return None
        self.kernels.merge(joined, first, second)
        return first


def _output_buffers(
    graph: Graph, buffers: Mapping[Value, Buffer], given: set[Value], ends_in_verdict: bool, chains: _Chains
) -> tuple[dict[int, Buffer], list[int]]:
    """Each output's buffer by position, and the positions of those that need a copy to have one of their own.

    An update that changes nothing has none. A table's scatters keep theirs, which will be the table's.
    """
    sources = [skip_views(output, Reshape) for output in graph.outputs]
    taken = given.union(*chains.values())
    if graph.updates and ends_in_verdict:
        taken.add(sources[-1])  # Later kernels may need the value, but cannot read it where the host does.
    ends, copied = {}, []
    for at in sorted(range(len(sources)), key=lambda at: at not in graph.updates):
        output, source = graph.outputs[at], sources[at]
        if at in graph.updates and (source is graph.inputs[graph.updates[at]] or not output.size):
            continue
        shared = source in taken and at not in chains
        ends[at] = Buffer(output.type) if shared else buffers[source]
        copied += [at] * bool(shared and output.size)
        taken.add(source)
    return dict(sorted(ends.items())), copied


def schedule(graph: Graph, target: Target, ends_in_verdict: bool) -> Schedule:
    roots = find_roots(graph)
    buffers = {node: Buffer(node.type) for node in graph.nodes if node in roots}
    state = {at: graph.inputs[port] for at, port in graph.updates.items()}
    buffers |= {value: StateBuffer(value.type) for value in state.values()}
    buffers |= {value: WeightBuffer(value.type) for value in graph.weights}
    given = {node for node in buffers if isinstance(node.op, Parameter | Constant)}
    chains = scatter_chains(graph)
    ends, copied = _output_buffers(graph, buffers, given, ends_in_verdict, chains)
    merger, layers = _Merger(), Layers(buffers)
    merger.new_state.update(ends[at] for at in state if at in ends)
    in_chains = {scatter for chain in chains.values() for scatter in chain}
    table_copies = {}
    for node in buffers:
        if node not in given and node.size:
            give_way()
            kernels = layers.kernels(node)
            if node in in_chains:
                table_copies[node] = merger.add_apart(kernels.pop(0))
            for kernel in kernels:
                merger.add(kernel)
    for at in copied:
        merger.add(Expansion(buffers).copy(graph.outputs[at], ends[at]))

    outputs = list(ends.values())
    merger.kernels.drop_unread_stores(set(outputs))
    fuse_attention_gradients(merger.kernels, set(outputs))
    fuse_attention(merger.kernels, set(outputs))
    fuse_reduced_products(merger.kernels, set(outputs), target)
    fuse_sliced_products(merger.kernels, set(outputs), merger.new_state)
    read = merger.kernels.readers
    verdict = outputs[-1:] * ends_in_verdict
    updates = [
        Update([buffers[x] for x in [old, *chains[at]]], [table_copies[x] for x in chains[at]])
        if at in chains
        else Update([buffers[old], ends[at]], [])
        for at, old in state.items()
        if at in ends
    ]
    return Schedule(
        kernels=merge_patches(in_place_order(merger.kernels, updates, verdict), outputs, verdict)
        if updates
        else [vertex.kernel for vertex in merger.kernels.in_order(urgent=verdict)],
        inputs=[buffers[value] for value in graph.inputs],
        weights=[buffers[value] for value in graph.weights],
        outputs=[buffer for at, buffer in ends.items() if at not in state],
        constants={b: node.op for node, b in buffers.items() if isinstance(node.op, Constant) and read[b]},
        refusals=merger.refusals(),
    )
