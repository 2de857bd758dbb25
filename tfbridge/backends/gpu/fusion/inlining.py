"""Computes one kernel inside the loop of the only kernel that reads it."""

from tfbridge.backends.gpu.fusion.alignment import Alignment
from tfbridge.backends.gpu.fusion.join import forwarded, handed_over, require
from tfbridge.backends.gpu.fusion.kernel_graph import KernelGraph, Vertex
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind
from tfbridge.backends.gpu.kernel_ir.narrow import is_narrow
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Reduction
from tfbridge.ir import merge_origins


def inlined(first: Kernel, second: Kernel) -> Kernel:
    """The second kernel, computing the first's only store in place and taking over its reduced axes."""
    alignment = Alignment(first, second)
    for store, load in handed_over(first, second):
        alignment.match(store.offset, load.offset)
    first, second = first.substituted(alignment.mapping), second.substituted(alignment.mapping)
    alike = all(scalar.over == set(second.reduced) for scalar in first.every(Reduction))
    require(alike, "the two run along different axes")
    reduced = tuple(dict.fromkeys(second.reduced + first.reduced))
    origins = merge_origins(first.origins, second.origins)
    return Kernel(second.rows, reduced, forwarded(first, second).stores, origins)


def producers_of_kind(kernels: KernelGraph, vertex: Vertex, kind: Kind) -> list[Vertex]:
    """Without narrow products, which have kernels of their own."""
    alike = (producer for producer in kernels.producers(vertex) if producer.kernel.kind is kind)
    return [producer for producer in alike if not is_narrow(producer.kernel.like)]


def require_private(kernels: KernelGraph, producer: Vertex, consumer: Vertex, outputs: set[Buffer]) -> None:
    buffer, *others = producer.kernel.writes
    private = not others and buffer not in outputs and kernels.consumers(producer) == [consumer]
    require(private, f"the result of its {producer.kernel.kind} is needed elsewhere too")
