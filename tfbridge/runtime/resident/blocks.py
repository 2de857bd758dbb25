"""What stands behind each of TensorFlow's allocations on the device.

Every write passes through here, whether a copy or a kernel makes it. So a cluster that reads a block as a
weight can never be left with an old value.
"""

import weakref
from functools import cached_property
from typing import Protocol

import numpy as np

from tfbridge.backends.base import Backend, Resident, Settings
from tfbridge.counters import count
from tfbridge.ir import Array, TensorType
from tfbridge.ir.types import U8
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend
from tfbridge.runtime.state import Variable, state_lock

GRAIN = 256
"""Every backend can start an array at a multiple of this."""


class Home:
    """One device's backend, which is opened when something is first put there."""

    def __init__(self, backend: str, gpu: int = 0, memory_limit: int | None = None) -> None:
        self.name, self.gpu = backend, gpu
        self.settings = Settings(memory_limit=memory_limit)

    @cached_property
    def backend(self) -> Backend:
        return open_backend(Options(backend=self.name, device=self.gpu))

    def upload(self, array: Array) -> Resident:
        memory = self.backend.upload(array, self.settings)
        count(bytes_to_device=array.nbytes)
        return memory

    def synchronize(self) -> None:
        if (device := getattr(vars(self).get("backend"), "device", None)) is not None:
            with device:
                device.synchronize()


class Reader(Protocol):
    def forget(self) -> None: ...


class _Contents:
    """The backend's memory, which the copies of a block share until one of them is written."""

    __slots__ = ("holders", "memory", "readers", "variable")

    def __init__(self, backend: Backend, memory: Resident) -> None:
        self.holders: set[int] = set()
        self.readers: weakref.WeakSet[Reader] | None = None
        self.memory = memory
        self.variable = Variable(backend, memory)
        """The memory under the type that was last asked for. Only this one is ever written."""

    def __del__(self) -> None:
        for reader in list(self.readers or ()):
            reader.forget()


class Block:
    """One allocation. It has no memory until it is first written, and a write that fails changes nothing."""

    __slots__ = ("_contents", "home", "nbytes")

    def __init__(self, home: Home, nbytes: int) -> None:
        self._contents: _Contents | None = None
        self.home, self.nbytes = home, nbytes

    def __del__(self) -> None:
        self._hold(None)

    def take(self, memory: Resident) -> None:
        """Have one of the backend's arrays for all of its bytes. Nobody else may go on using that."""
        self._hold(_Contents(self.home.backend, memory))

    def variable(self, type: TensorType, offset: int = 0) -> Variable:
        """For reading. It is the same object for as long as the block keeps its memory and its type."""
        contents = self._filled()
        known = contents.variable
        if offset:
            return Variable(
                known.backend, self.home.upload(self._typed(self.read(offset, type.nbytes), type))
            )
        if known.shape != type.shape or known.dtype != type.dtype:
            known.require_whole()
            known = contents.variable = Variable.at(known.backend, known.address, type, contents.memory)
        return known

    def writable(self, type: TensorType) -> Variable:
        """As `variable`, over memory that no other block has."""
        contents = self._filled()
        if len(contents.holders) > 1:
            contents.variable.require_whole()
            self.take(self.home.backend.copy(contents.memory))
        return self.variable(type)

    def tell_when_freed(self, reader: Reader) -> None:
        """For a reader that keeps the block's variable, and so its memory."""
        contents = self._filled()
        if contents.readers is None:
            contents.readers = weakref.WeakSet()
        contents.readers.add(reader)

    def read(self, offset: int, nbytes: int) -> Array:
        """Bytes, in a new array."""
        self._require_inside(offset, nbytes)
        contents, skipped = self._filled(), offset % GRAIN
        contents.variable.require_whole()
        return self._window(contents, offset - skipped, skipped + nbytes).read()[skipped:]

    def write(self, offset: int, data: Array) -> None:
        """`data` is bytes."""
        self._require_inside(offset, data.size)
        if data.size == self.nbytes:
            self.take(self.home.upload(data))
            return
        with state_lock(self.home.backend):
            if skipped := offset % GRAIN:
                data = np.concatenate([self.read(offset - skipped, skipped), data])
            self.writable(TensorType(U8, (self.nbytes,))).touch()
            self._window(self._filled(), offset - skipped, data.size).write(data)

    def copy_from(self, offset: int, source: "Block", source_offset: int, nbytes: int) -> None:
        """Within one backend, a whole block is copied for free. Any other copy goes through the host."""
        if nbytes == self.nbytes == source.nbytes and self.home.backend is source.home.backend:
            self._hold(source._contents)
        else:
            self.write(offset, source.read(source_offset, nbytes))

    def _hold(self, contents: _Contents | None) -> None:
        if self._contents:
            self._contents.holders.discard(id(self))
        if contents:
            contents.holders.add(id(self))
        self._contents = contents

    def _filled(self) -> _Contents:
        if self._contents is None:
            with state_lock(self.home.backend):
                if self._contents is None:
                    self.take(self.home.upload(np.zeros(self.nbytes, U8)))
        assert self._contents
        return self._contents

    def _require_inside(self, offset: int, nbytes: int) -> None:
        if offset + nbytes > self.nbytes:
            raise IndexError(
                f"A copy reaches bytes {offset} to {offset + nbytes} of a block of {self.nbytes}."
            )

    @staticmethod
    def _typed(data: Array, type: TensorType) -> Array:
        return data.view(type.dtype).reshape(type.shape)

    @staticmethod
    def _window(contents: _Contents, offset: int, nbytes: int) -> Variable:
        whole = contents.variable
        return Variable.at(whole.backend, whole.address + offset, TensorType(U8, (nbytes,)))
