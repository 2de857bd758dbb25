"""The graph of kernels, which stays free of cycles as they merge."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tfbridge.backends.gpu.kernel_ir.kernel import Kernel
from tfbridge.backends.gpu.kernel_ir.repeats import Repeats
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer

MOST_SEARCHED = 512
"""A longer search for a cycle counts as finding one, which keeps scheduling linear."""


@dataclass(eq=False)
class Vertex:
    """A place in the graph. Its kernel grows as others merge into it."""

    kernel: Kernel
    serial: int = field(default_factory=itertools.count().__next__)


class KernelGraph:
    def __init__(self) -> None:
        self.alive: dict[Vertex, None] = {}
        self.writers: dict[Buffer, dict[Vertex, None]] = defaultdict(dict)
        self.readers: dict[Buffer, dict[Vertex, None]] = defaultdict(dict)
        self.reasons: dict[tuple[Vertex, Vertex], str] = {}
        """Why a producer and its consumer were last kept apart."""
        self.repeats = Repeats()

    def add(self, kernel: Kernel) -> Vertex:
        vertex = Vertex(kernel)
        self.alive[vertex] = None
        self._link(vertex)
        return vertex

    def merge(self, kernel: Kernel, kept: Vertex, *absorbed: Vertex) -> None:
        for vertex in kept, *absorbed:
            self._unlink(vertex)
        for vertex in absorbed:
            del self.alive[vertex]
        kept.kernel = kernel
        self._link(kept)

    def producers(self, vertex: Vertex) -> list[Vertex]:
        return _others(vertex, (self.writers[buffer] for buffer in needs(vertex.kernel)))

    def consumers(self, vertex: Vertex) -> list[Vertex]:
        return _others(vertex, [self.readers[buffer] for buffer in vertex.kernel.writes])

    def feeds(self, source: Vertex, target: Vertex) -> bool:
        return source is not target and any(target in self.readers[x] for x in source.kernel.writes)

    def has_detour(self, source: Vertex, target: Vertex) -> bool:
        """Whether `target` depends on `source` through a third vertex."""
        producers = (vertex for buffer in needs(target.kernel) for vertex in self.writers[buffer])
        if all(vertex in (source, target) for vertex in producers):
            return False
        pending, seen = [source], {source, target}
        while pending and len(seen) < MOST_SEARCHED:
            found = [vertex for vertex in self.consumers(pending.pop()) if vertex not in seen]
            if any(self.feeds(vertex, target) for vertex in found):
                return True
            seen.update(found)
            pending += found
        return bool(pending)

    def drop_unread_stores(self, outputs: set[Buffer]) -> None:
        for vertex in reversed(self.in_order()):
            kernel = vertex.kernel
            kept = tuple([buffer in outputs or bool(self.readers[buffer]) for buffer in kernel.writes])
            if not all(kept):
                self.merge(self.repeats.apply(_with_stores, (kernel,), kernel.origins, kept), vertex)
            if not any(kept):
                del self.alive[vertex]

    def needed_for(self, buffers: Iterable[Buffer]) -> set[Vertex]:
        pending = [vertex for buffer in buffers for vertex in self.writers[buffer]]
        found = set(pending)
        while pending:
            new = [vertex for vertex in self.producers(pending.pop()) if vertex not in found]
            found.update(new)
            pending += new
        return found

    def in_order(self, urgent: Iterable[Buffer] = ()) -> list[Vertex]:
        """Producers before consumers, what `urgent` needs first, and otherwise as they were added."""
        first = self.needed_for(urgent)
        waiting = {vertex: len(self.producers(vertex)) for vertex in self.alive}
        ready = sorted((vertex not in first, vertex.serial, vertex) for vertex, n in waiting.items() if not n)
        order = []
        while ready:
            *_, vertex = heapq.heappop(ready)
            order.append(vertex)
            for consumer in self.consumers(vertex):
                waiting[consumer] -= 1
                if not waiting[consumer]:
                    heapq.heappush(ready, (consumer not in first, consumer.serial, consumer))
        assert len(order) == len(self.alive), "merging made a cycle"
        return order

    def _link(self, vertex: Vertex) -> None:
        for buffer in vertex.kernel.writes:
            self.writers[buffer][vertex] = None
        for buffer in needs(vertex.kernel):
            self.readers[buffer][vertex] = None

    def _unlink(self, vertex: Vertex) -> None:
        for buffer in vertex.kernel.writes:
            self.writers[buffer].pop(vertex, None)
        for buffer in needs(vertex.kernel):
            del self.readers[buffer][vertex]


def _with_stores(kernel: Kernel, kept: tuple[bool, ...]) -> Kernel:
    return replace(kernel, stores=tuple(itertools.compress(kernel.stores, kept))).simplified()


def needs(kernel: Kernel) -> list[Buffer]:
    """The buffers that must be complete before it runs."""
    return list(dict.fromkeys([*kernel.reads, *kernel.patched])) if kernel.patched else kernel.reads


def _others(vertex: Vertex, sets: Iterable[Iterable[Vertex]]) -> list[Vertex]:
    return [other for other in dict.fromkeys(itertools.chain.from_iterable(sets)) if other is not vertex]
