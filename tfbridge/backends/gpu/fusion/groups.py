"""The graph of kernels, which stays free of cycles as they merge."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tfbridge.backends.gpu.kernel import Kernel
from tfbridge.backends.gpu.scalars import Buffer

MOST_SEARCHED = 512
"""A longer search for a cycle counts as finding one, which keeps scheduling linear."""


@dataclass(eq=False)
class Group:
    kernel: Kernel
    serial: int = field(default_factory=itertools.count().__next__)


class Groups:
    def __init__(self) -> None:
        self.alive: dict[Group, None] = {}
        self.writers: dict[Buffer, dict[Group, None]] = defaultdict(dict)
        self.readers: dict[Buffer, dict[Group, None]] = defaultdict(dict)
        self.reasons: dict[tuple[Group, Group], str] = {}
        """Why a producer and its consumer were last kept apart."""

    def add(self, kernel: Kernel) -> Group:
        group = Group(kernel)
        self.alive[group] = None
        self._link(group)
        return group

    def merge(self, kernel: Kernel, kept: Group, *absorbed: Group) -> None:
        for group in kept, *absorbed:
            self._unlink(group)
        for group in absorbed:
            del self.alive[group]
        kept.kernel = kernel
        self._link(kept)

    def producers(self, group: Group) -> list[Group]:
        return _others(group, (self.writers[buffer] for buffer in group.kernel.reads))

    def consumers(self, group: Group) -> list[Group]:
        return _others(group, (self.readers[store.buffer] for store in group.kernel.stores))

    def feeds(self, source: Group, target: Group) -> bool:
        return source is not target and any(target in self.readers[s.buffer] for s in source.kernel.stores)

    def has_detour(self, source: Group, target: Group) -> bool:
        """Whether `target` depends on `source` through a third group."""
        producers = (group for buffer in target.kernel.reads for group in self.writers[buffer])
        if all(group in (source, target) for group in producers):
            return False
        pending, seen = [source], {source, target}
        while pending and len(seen) < MOST_SEARCHED:
            found = [group for group in self.consumers(pending.pop()) if group not in seen]
            if any(self.feeds(group, target) for group in found):
                return True
            seen.update(found)
            pending += found
        return bool(pending)

    def drop_unread_stores(self, outputs: set[Buffer]) -> None:
        for group in reversed(self.in_order()):
            stores = group.kernel.stores
            kept = tuple(store for store in stores if store.buffer in outputs or self.readers[store.buffer])
            if len(kept) < len(stores):
                self.merge(replace(group.kernel, stores=kept).simplified(), group)
            if not kept:
                del self.alive[group]

    def in_order(self) -> list[Group]:
        """Producers before consumers, and otherwise as they were added."""
        waiting = {group: len(self.producers(group)) for group in self.alive}
        ready = [(group.serial, group) for group, count in waiting.items() if not count]
        order = []
        while ready:
            _, group = heapq.heappop(ready)
            order.append(group)
            for consumer in self.consumers(group):
                waiting[consumer] -= 1
                if not waiting[consumer]:
                    heapq.heappush(ready, (consumer.serial, consumer))
        assert len(order) == len(self.alive), "merging made a cycle"
        return order

    def _link(self, group: Group) -> None:
        for store in group.kernel.stores:
            self.writers[store.buffer][group] = None
        for buffer in group.kernel.reads:
            self.readers[buffer][group] = None

    def _unlink(self, group: Group) -> None:
        for store in group.kernel.stores:
            self.writers[store.buffer].pop(group, None)
        for buffer in group.kernel.reads:
            del self.readers[buffer][group]


def _others(group: Group, sets: Iterable[Iterable[Group]]) -> list[Group]:
    return [other for other in dict.fromkeys(itertools.chain.from_iterable(sets)) if other is not group]
