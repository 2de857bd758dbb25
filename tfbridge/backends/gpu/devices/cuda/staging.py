"""Copies between host and GPU through page-locked memory, which PCIe moves several times faster."""

import collections
import contextlib
import mmap
import os
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from tfbridge.backends.gpu.devices.base import GRAIN, Part, rounded
from tfbridge.backends.gpu.devices.cuda.driver import SUCCESS, check
from tfbridge.backends.gpu.workers import Workers
from tfbridge.ir import Array, TensorType

RING_BYTES = 64 << 20
CHUNK_BYTES = 2 << 20
FEW_BYTES = 32 << 10
LEAST_LOCKED_BYTES = 2 << 20
"""From here on, locking an array's own pages takes less time than copying it."""
LEAST_LENT_BYTES = 64 << 10
MOST_LENT_BYTES = 512 << 20
"""A caller may keep results for ever, so only this much page-locked memory is given away."""
HOST_ALIGNMENT = 64
"""TensorFlow takes over memory so aligned without a copy."""

_NEVER_UNMAPPED: list[mmap.mmap] = []
"""CUDA would go on using the old pages for whatever came to lie at a registered address."""


def _locked(nbytes: int) -> mmap.mmap:
    """Ordinary memory, registered: unlike CUDA's own, a forked child can still read it."""
    memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # Not every kernel has them.
        memory.madvise(mmap.MADV_HUGEPAGE)
    _NEVER_UNMAPPED.append(memory)
    outcome = cu.cuMemHostRegister(np.frombuffer(memory, np.uint8).ctypes.data, nbytes, 0)
    if outcome[0] != SUCCESS:
        _NEVER_UNMAPPED.remove(memory)
    check(outcome)
    return memory


def _aligned(nbytes: int) -> Array:
    room = np.empty(nbytes + HOST_ALIGNMENT, np.uint8)
    start = -room.ctypes.data % HOST_ALIGNMENT
    return room[start : start + nbytes]


class Staging:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._ring = np.frombuffer(_locked(RING_BYTES), np.uint8)
        self._ring_address, self._used = self._ring.ctypes.data, 0
        self._borrowed: list[tuple[int, Array]] = []
        """The locked pages of the caller's arrays, after their addresses."""
        self._returned: dict[int, list[mmap.mmap]] = collections.defaultdict(list)
        self._lent_bytes = 0
        self._up, self._down = (
            check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)) for _ in range(2)
        )
        self._event = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    @cached_property
    def flag(self) -> Array:
        """A byte that kernels can write to."""
        return np.frombuffer(_locked(mmap.PAGESIZE), np.uint8, 1)

    def write(self, address: int, array: Array) -> None:
        if array.nbytes < LEAST_LOCKED_BYTES:
            self._send_staged(address, array, self._stream)
            return
        try:
            self._send(address, array, self._stream)
        finally:
            check(self._unlock_after(self._stream))

    def recover(self) -> None:
        """After a call that was cut short: no copy is under way any more, and no caller's page is locked."""
        if "_copiers" in vars(self):
            self._copiers.abandon()
        for stream in self._up, self._down, self._stream:
            cu.cuStreamSynchronize(stream)
        self._unlock_after(self._stream)

    @cached_property
    def _copiers(self) -> Workers:
        return Workers(min(len(os.sched_getaffinity(0)), 8), "tfbridge-copy")

    def _lock(self, pages: Array) -> bool:
        """CUDA refuses memory that is read-only, or locked already."""
        address = pages.ctypes.data
        self._borrowed.append((address, pages))  # First, since Ctrl-C may land as the driver returns.
        locked = cu.cuMemHostRegister(address, pages.size, 0)[0] == SUCCESS
        if not locked:
            self._borrowed.pop()
        return locked

    def _unlock_after(self, stream: Any) -> tuple[Any]:
        """Returns the outcome of waiting for the copies on `stream`."""
        outcome = cu.cuStreamSynchronize(stream) if self._borrowed else (SUCCESS,)
        while self._borrowed:
            address, _pages = self._borrowed[-1]
            del self._borrowed[-1]  # Not pop(): Ctrl-C can land after any call.
            cu.cuMemHostUnregister(address)
        return outcome

    def _send(self, address: int, array: Array, stream: Any) -> None:
        """From where the array lies, but for the pages at its ends, which it shares with other memory."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        start = -data.ctypes.data % mmap.PAGESIZE
        end = data.size - (data.ctypes.data + data.size) % mmap.PAGESIZE
        pages = data[start:end]
        if data.size < LEAST_LOCKED_BYTES or not self._lock(pages):
            self._send_staged(address, data, stream)
            return
        check(cu.cuMemcpyHtoDAsync(address + start, pages.ctypes.data, pages.size, stream))
        for at, rest in (0, data[:start]), (end, data[end:]):
            if rest.size:
                self._send_staged(address + at, rest, stream)

    def _send_staged(self, address: int, array: Array, stream: Any) -> None:
        """Each chunk crosses to the GPU while later ones are still being staged."""
        if array.nbytes <= CHUNK_BYTES and self._used + array.nbytes <= RING_BYTES:
            start = self._take(array.nbytes)
            np.ndarray(array.shape, array.dtype, self._ring, start)[...] = array
            check(cu.cuMemcpyHtoDAsync(address, self._ring_address + start, array.nbytes, stream))
            return
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for done in range(0, data.size, RING_BYTES):
            part = data[done : done + RING_BYTES]
            if self._used + part.size > RING_BYTES:
                check(cu.cuStreamSynchronize(stream))
                self._used = 0
            start = self._take(part.size)
            for at, size in self._copied(self._ring[start : start + part.size], part):
                check(
                    cu.cuMemcpyHtoDAsync(address + done + at, self._ring_address + start + at, size, stream)
                )

    def read(self, tensors: Sequence[tuple[int, TensorType]]) -> list[Array]:
        if sum([type.nbytes for _, type in tensors]) <= FEW_BYTES:
            return self._read_few(tensors)
        results = []
        pending: list[tuple[Array, int]] = []
        for address, type in tensors:
            nbytes = type.nbytes
            lent = self._lend(nbytes)
            data = _aligned(nbytes) if lent is None else lent
            results.append(data.view(type.dtype).reshape(type.shape))
            if lent is not None:
                check(cu.cuMemcpyDtoHAsync(data.ctypes.data, address, nbytes, self._stream))
                continue
            for done in range(0, nbytes, RING_BYTES):
                part = data[done : done + RING_BYTES]
                if self._used + part.size > RING_BYTES:
                    self._deliver(pending)
                pending.append((part, start := self._take(part.size)))
                check(
                    cu.cuMemcpyDtoHAsync(self._ring_address + start, address + done, part.size, self._stream)
                )
        self._deliver(pending)
        return results

    def stream(self, parts: Sequence[Part], results: Sequence[tuple[int, TensorType]]) -> list[Array]:
        """Copies in each direction have a stream of their own, beside the one that computes."""
        lent = [self._lend(type.nbytes) for _, type in results]
        self._order(self._stream, self._up)
        try:
            for number, (uploads, work, hidden) in enumerate(parts):
                for address, array in uploads:
                    # Staging is slower than locking, but leaves nothing to undo when the call ends.
                    if hidden:
                        self._send_staged(address, array, self._up)
                    else:
                        self._send(address, array, self._up)
                self._order(self._up, self._stream)
                work()
                self._order(self._stream, self._down)
                for data, (address, type) in zip(lent, results):
                    if data is not None:
                        at = number * (size := type.nbytes // len(parts))
                        check(cu.cuMemcpyDtoHAsync(data.ctypes.data + at, address + at, size, self._down))
        finally:
            check(self._unlock_after(self._up))
        self._order(self._up, self._stream)
        self._order(self._down, self._stream)
        rest = iter(self.read([result for data, result in zip(lent, results) if data is None]))
        return [
            next(rest) if data is None else data.view(type.dtype).reshape(type.shape)
            for data, (_, type) in zip(lent, results)
        ]

    def wait(self) -> None:
        check(cu.cuStreamSynchronize(self._stream))
        self._used = 0

    def _read_few(self, tensors: Sequence[tuple[int, TensorType]]) -> list[Array]:
        """For so little, TensorFlow's copy of an unaligned result costs less than aligning it."""
        if self._used + FEW_BYTES + GRAIN * len(tensors) > RING_BYTES:
            self.wait()
        staged = []
        for address, type in tensors:
            staged.append(
                view := np.ndarray(type.shape, type.dtype, self._ring, start := self._take(type.nbytes))
            )
            if view.nbytes:
                check(cu.cuMemcpyDtoHAsync(self._ring_address + start, address, view.nbytes, self._stream))
        self.wait()
        return [view.copy() for view in staged]

    def _order(self, first: Any, second: Any) -> None:
        """What `second` is given from now on waits for what `first` has been given."""
        check(cu.cuEventRecord(self._event, first))
        check(cu.cuStreamWaitEvent(second, self._event, 0))

    def _take(self, nbytes: int) -> int:
        start, self._used = self._used, self._used + rounded(nbytes)
        return start

    def _deliver(self, pending: list[tuple[Array, int]]) -> None:
        self.wait()
        for part, start in pending:
            collections.deque(self._copied(part, self._ring[start : start + part.size]), maxlen=0)
        pending.clear()

    def _copied(self, target: Array, source: Array) -> Any:
        """Copy, on several threads if that pays. Yields the start and size of each finished chunk."""

        def copy(at: int) -> tuple[int, int]:
            chunk = source[at : at + CHUNK_BYTES]
            target[at : at + CHUNK_BYTES] = chunk
            return at, chunk.size

        run = map if source.size <= CHUNK_BYTES else self._copiers.map
        return run(copy, range(0, source.size, CHUNK_BYTES))

    def _lend(self, nbytes: int) -> Array | None:
        """Page-locked memory for a result, which comes back when the caller drops it."""
        if nbytes < LEAST_LENT_BYTES:
            return None
        capacity = 1 << (nbytes - 1).bit_length()
        if self._returned[capacity]:
            memory = self._returned[capacity].pop()
        elif self._lent_bytes + capacity <= MOST_LENT_BYTES:
            memory = _locked(capacity)
            self._lent_bytes += capacity
        else:
            return None
        data = np.frombuffer(memory, np.uint8, nbytes)
        weakref.finalize(data, self._returned[capacity].append, memory)
        return data
