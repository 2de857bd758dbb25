"""Variables: arrays in a backend's memory that calls update in place."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfbridge.backends.base import Backend, Resident, Settings
from tfbridge.backends.writing import StateLost, writing_state
from tfbridge.counters import count
from tfbridge.errors import InputError
from tfbridge.ir import Array, TensorType
from tfbridge.runtime.weights import Weight

_locks: dict[Backend, Any] = {}


def state_lock(backend: Backend) -> Any:
    """Held by whoever reads or writes a backend's variables, so that nobody sees half of a call's updates."""
    return _locks.get(backend) or _locks.setdefault(backend, threading.RLock())


class Variable:
    """An array in a backend's memory. `Executable.run` writes it in place when it is given for a state port.

    It may also be given for any other input, and among `Weights`, which then follow its changes.
    """

    __slots__ = ("__weakref__", "_loss", "_token", "address", "backend", "dtype", "memory", "shape")

    def __init__(self, backend: Backend, memory: Resident) -> None:
        """Takes over one of the backend's arrays, which nobody else may go on using."""
        self.backend, self.memory, self.address = backend, memory, backend.address_of(memory)
        self.dtype, self.shape = memory.dtype, memory.shape
        self._token: _Token | None = None
        self._loss: str | None = None

    @classmethod
    def upload(cls, backend: Backend, array: Array, settings: Settings | None = None) -> "Variable":
        variable = cls(backend, backend.upload(array, settings or Settings()))
        count(bytes_to_device=array.nbytes)
        return variable

    @classmethod
    def at(cls, backend: Backend, address: int, type: TensorType, owner: object = None) -> "Variable":
        """Over the caller's memory, which `owner` keeps alive. A caller that writes it must call `touch`."""
        return cls(backend, backend.view(address, type, owner))

    @property
    def nbytes(self) -> int:
        return TensorType.of(self).nbytes

    @property
    def token(self) -> Weight:
        """Its present value as a weight: the same object until it is next written."""
        if self._token is None:
            self.require_whole()
            self._token = _Token(self)
        return self._token

    def latest(self) -> Weight:
        return self.token

    def touch(self) -> None:
        """Forget all that was derived from its value."""
        self._token = None

    def lose(self, cause: str) -> None:
        """Until it is written again, every use raises StateLost."""
        self._token, self._loss = None, cause

    def require_whole(self) -> None:
        if self._loss:
            raise StateLost(self._loss)

    def read(self) -> Array:
        with state_lock(self.backend):
            self.require_whole()
            return _download(self.backend, self.memory)

    def write(self, array: Array) -> None:
        if TensorType.of(array) != TensorType.of(self):
            raise InputError(f"A variable of {TensorType.of(self)} cannot take {TensorType.of(array)}.")
        with state_lock(self.backend), writing_state():
            self.lose("A write of this variable failed halfway.")
            self.backend.overwrite(self.memory, array)
            self._loss = None
        count(bytes_to_device=array.nbytes)

    def copy(self) -> "Variable":
        with state_lock(self.backend):
            self.require_whole()
            return Variable(self.backend, self.backend.copy(self.memory))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A variable cannot become a NumPy array without a copy.")
        return np.asarray(self.read(), dtype)

    def __repr__(self) -> str:
        return f"<tfbridge variable {TensorType.of(self)} on {self.backend.name}>"


def read_together(variables: Sequence[Variable]) -> list[Array]:
    """The values of one backend's variables, as they all were between two calls."""
    if not variables:
        return []
    with state_lock(variables[0].backend):
        return [variable.read() for variable in variables]


def _download(backend: Backend, memory: Resident) -> Array:
    array = backend.download(memory)
    count(bytes_to_host=array.nbytes)
    return array.copy() if array is memory else array


class _Token(Weight):
    """Programs read the variable's own memory, and what they derive from it dies with this."""

    __slots__ = ("_backend", "_memory", "_variable")
    follows_variable = True

    def __init__(self, variable: Variable) -> None:
        super().__init__(variable.memory)
        self._backend, self._memory, self._variable = variable.backend, variable.memory, weakref.ref(variable)

    @property
    def array(self) -> Array:
        return _download(self._backend, self._memory)

    def address_on(self, backend: Backend) -> int | None:
        return backend.address_of(self._memory) if backend is self._backend else None

    def latest(self) -> Weight:
        variable = self._variable()
        return variable.token if variable else self

    def _upload(self, backend: Backend, settings: Settings) -> Resident:
        return self._memory if backend is self._backend else super()._upload(backend, settings)
