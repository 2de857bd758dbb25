"""Orders the kernels of a step that writes state, so that it needs little memory and few launches.

A gradient dies with its variable's update, but updates share a launch only if they are neighbours. So they
wait for each other for just as long as that leaves the peak nearly where it would be without waiting.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from tfbridge.backends.gpu.fusion.kernel_graph import Vertex
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer

SLACK = 1 / 32
LEAST_SLACK_BYTES = 16 << 20
"""What waiting updates may add to the peak."""
SHRINKING = 4
"""A kernel whose results are this many times smaller than its operands runs as soon as it can."""


def frugal_order(
    kernels: Mapping[Vertex, Kernel | None],
    later: Mapping[Vertex, Collection[Vertex]],
    urgent: Collection[Vertex],
    writers: Collection[Vertex],
) -> list[Kernel]:
    """`later` holds what must follow each vertex. What is `urgent` comes first, and writes no state."""
    peak = _Walk(kernels, later, urgent, writers, limit=-1).peak
    limit = peak + max(int(peak * SLACK), LEAST_SLACK_BYTES)
    return [k for vertex in _Walk(kernels, later, urgent, writers, limit).order if (k := kernels[vertex])]


class _Walk:
    """Ready writers wait until the temporary buffers would exceed `limit` bytes."""

    def __init__(
        self,
        kernels: Mapping[Vertex, Kernel | None],
        later: Mapping[Vertex, Collection[Vertex]],
        urgent: Collection[Vertex],
        writers: Collection[Vertex],
        limit: int,
    ) -> None:
        self._later, self._urgent, self._writers = later, urgent, writers
        self._made = {v: set(k.writes) if k else set() for v, k in kernels.items()}
        # State is a subclass, and takes no room of the program's.
        temporary = {buffer for made in self._made.values() for buffer in made if type(buffer) is Buffer}
        self._made = {vertex: made & temporary for vertex, made in self._made.items()}
        self._read = {v: temporary.intersection(k.reads if k else ()) for v, k in kernels.items()}
        self._readers: dict[Buffer, set[Vertex]] = defaultdict(set)
        for vertex, buffers in self._read.items():
            for buffer in buffers:
                self._readers[buffer].add(vertex)
        self._waiting = Counter(vertex for each in later.values() for vertex in each)
        self._ready: list[tuple[bool, bool, int, Vertex]] = []
        self._held: list[Vertex] = []
        self._live: set[Buffer] = set()
        self._live_bytes = self.peak = 0
        self.order: dict[Vertex, None] = {}

        for vertex in kernels:
            self._offer(vertex)
        while self._ready or self._held:
            vertex = self._ready[0][-1] if self._ready else None  # type: ignore[assignment]
            if vertex in self.order:
                heapq.heappop(self._ready)
            elif vertex is None or (
                self._held and vertex not in urgent and self._live_bytes + self._growth(vertex) > limit
            ):
                while self._held:
                    held, self._held = self._held, []
                    for writer in held:
                        self._run(writer)
            else:
                self._run(heapq.heappop(self._ready)[-1])
        assert len(self.order) == len(kernels), "ordering the writes made a cycle"

    def _growth(self, vertex: Vertex) -> int:
        return sum(buffer.type.nbytes for buffer in self._made[vertex] - self._live)

    def _offer(self, vertex: Vertex) -> None:
        if self._waiting[vertex]:
            return
        if vertex in self._writers:
            self._held.append(vertex)
            return
        read, growth = self._read[vertex], self._growth(vertex)
        freed = sum(buffer.type.nbytes for buffer in read if len(self._readers[buffer]) == 1)
        eases = growth < freed or growth * SHRINKING <= sum(buffer.type.nbytes for buffer in read)
        heapq.heappush(self._ready, (vertex not in self._urgent, not eases, vertex.serial, vertex))

    def _run(self, vertex: Vertex) -> None:
        self.order[vertex] = None
        self._live_bytes += self._growth(vertex)
        self._live |= self._made[vertex]
        self.peak = max(self.peak, self._live_bytes)
        for buffer in self._read[vertex]:
            readers = self._readers[buffer]
            readers.remove(vertex)
            if not readers:
                self._live_bytes -= buffer.type.nbytes
            elif len(readers) == 1 and (last := next(iter(readers))) not in self._writers:
                self._offer(last)  # Again, now that it frees this buffer.
        for follower in self._later[vertex]:
            self._waiting[follower] -= 1
            self._offer(follower)
