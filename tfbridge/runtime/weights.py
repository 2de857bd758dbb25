"""Weights, and their copies on a backend."""

import threading
from collections.abc import Sequence

from tfbridge.backends.base import Backend, Resident, Settings
from tfbridge.counters import count
from tfbridge.ir import Array


class Weight:
    """One state of a variable or constant. The object is the token: a changed weight is a new Weight.

    Copies on a device live as long as it does. `owner` keeps the array's memory alive.
    """

    __slots__ = ("__weakref__", "_copies", "_lock", "array", "owner")

    def __init__(self, array: Array, owner: object = None) -> None:
        self.array, self.owner = array, owner
        self._copies: dict[Backend, Resident] = {}
        self._lock = threading.Lock()

    def resident(self, backend: Backend, settings: Settings) -> Resident:
        with self._lock:
            if backend not in self._copies:
                self._copies[backend] = backend.upload(self.array, settings)
                count(weight_uploads=1, bytes_to_device=self.array.nbytes)
            return self._copies[backend]


Weights = Sequence[Weight]
