"""Weights, their copies on a backend, and what has been computed from them."""

import hashlib
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from tfbridge.backends.base import Backend, Resident, Settings, WeightSet
from tfbridge.counters import count
from tfbridge.ir import Array


class Weight:
    """One state of a variable or constant. The object is the token: a changed weight is a new Weight.

    Copies on a device live as long as it does. `owner` keeps the array's memory alive.
    """

    __slots__ = ("__weakref__", "_copies", "_lock", "array", "derived", "owner")

    def __init__(self, array: Array, owner: object = None) -> None:
        self.array, self.owner = array, owner
        self.derived: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._copies: dict[Backend, Resident] = {}
        self._lock = threading.Lock()

    def resident(self, backend: Backend, settings: Settings) -> Resident:
        with self._lock:
            if backend not in self._copies:
                self._copies[backend] = backend.upload(self.array, settings)
                count(weight_uploads=1, bytes_to_device=self.array.nbytes)
            return self._copies[backend]


class Weights:
    """All the weights of a call. While a caller passes the same object, a call looks at none of them."""

    def __init__(self, each: Iterable[Weight] = ()) -> None:
        self.each = tuple(each)
        types = [(weight.array.dtype.num, weight.array.shape) for weight in self.each]
        self.signature = hashlib.sha256(repr(types).encode()).digest()
        self.bound: weakref.WeakKeyDictionary[Any, WeightSet] = weakref.WeakKeyDictionary()
        """What each program takes in their place."""
