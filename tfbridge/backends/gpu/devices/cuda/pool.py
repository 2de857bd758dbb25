"""GPU memory, allocated and freed in the order of one stream."""

import heapq
import itertools
from typing import Any

from cuda.bindings import driver as cu

from tfbridge.backends.gpu.devices.cuda.driver import check
from tfbridge.errors import OutOfMemoryError

MOST_SPARES = 1024
"""The blocks freed last serve the next request of their size, so a loop's results need no driver call."""


class Pool:
    def __init__(self, index: int, stream: Any) -> None:
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = index
        self._pool, self._stream = check(cu.cuMemPoolCreate(properties)), stream
        # Left alone, a pool gives its memory back at every wait, and the next call pays to map it again.
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        check(cu.cuMemPoolSetAttribute(self._pool, threshold, cu.cuuint64_t(2**63)))
        self._spares: dict[int, list[int]] = {}
        """By size, each a heap. The lowest goes first, so that the same call gets the same addresses."""
        self._count = 0

    def take(self, nbytes: int) -> int:
        if self._spares.get(nbytes):
            self._count -= 1
            return heapq.heappop(self._spares[nbytes])
        self._free_spares()
        try:
            return self._allocate(nbytes)
        except OutOfMemoryError:
            self.trim()
            return self._allocate(nbytes)

    def give(self, address: int, nbytes: int) -> None:
        if self._count >= MOST_SPARES:
            self._free_spares()
        heapq.heappush(self._spares.setdefault(nbytes, []), address)
        self._count += 1

    def trim(self) -> None:
        """Return to the driver all that is not in use."""
        self._free_spares()
        check(cu.cuStreamSynchronize(self._stream))
        check(cu.cuMemPoolTrimTo(self._pool, 0))

    def _allocate(self, nbytes: int) -> int:
        return int(check(cu.cuMemAllocFromPoolAsync(nbytes, self._pool, self._stream)))

    def _free_spares(self) -> None:
        spares, self._spares, self._count = self._spares, {}, 0
        for address in itertools.chain.from_iterable(spares.values()):
            check(cu.cuMemFreeAsync(address, self._stream))
