"""GPU memory, allocated and freed in the order of one stream."""

import collections
from typing import Any

from cuda.bindings import driver as cu

from tfbridge.backends.gpu.devices.cuda.driver import check
from tfbridge.errors import OutOfMemoryError

MOST_SPARES = 8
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
        self._spares: collections.deque[tuple[int, int]] = collections.deque()

    def take(self, nbytes: int) -> int:
        for spare in reversed(self._spares):
            if spare[1] == nbytes:
                self._spares.remove(spare)
                return spare[0]
        self._keep_spares(0)
        try:
            return self._allocate(nbytes)
        except OutOfMemoryError:
            self.trim()
            return self._allocate(nbytes)

    def give(self, address: int, nbytes: int) -> None:
        self._spares.append((address, nbytes))
        self._keep_spares(MOST_SPARES)

    def trim(self) -> None:
        """Return to the driver all that is not in use."""
        self._keep_spares(0)
        check(cu.cuStreamSynchronize(self._stream))
        check(cu.cuMemPoolTrimTo(self._pool, 0))

    def _allocate(self, nbytes: int) -> int:
        return int(check(cu.cuMemAllocFromPoolAsync(nbytes, self._pool, self._stream)))

    def _keep_spares(self, count: int) -> None:
        while len(self._spares) > count:
            check(cu.cuMemFreeAsync(self._spares.popleft()[0], self._stream))
