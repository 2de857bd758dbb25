"""Weights, their copies on a backend, and what has been computed from them."""

import contextlib
import hashlib
import threading
import weakref
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, Protocol, TypeAlias

from tfbridge.backends.base import Arrangement, Backend, Resident, Settings, WeightSet, arranged
from tfbridge.counters import count
from tfbridge.ir import Array, TensorType

SMALL_BYTES = 64 << 10
"""A weight of up to this size stays on the backend, even if programs read only what is made from it."""

Copies: TypeAlias = dict[Arrangement | None, Resident]
"""One array on a backend, in several arrangements. None stands for the array as it is."""


def add_copies(
    copies: Copies, plain: Resident, arrangements: Iterable[Arrangement | None], settings: Settings
) -> None:
    for arrangement in arrangements:
        if arrangement not in copies:
            copies[arrangement] = arranged(plain, arrangement, settings)


def release_copy(copies: Copies, arrangement: Arrangement | None) -> None:
    """It stays if anything else holds it."""
    with contextlib.suppress(KeyError):
        remains = weakref.ref(copies.pop(arrangement))
        if (held := remains()) is not None:
            copies[arrangement] = held


class Weight:
    """One state of a variable or constant. The object is the token: a changed weight is a new Weight.

    Copies on a device live as long as it does. `owner` keeps the array's memory alive.
    """

    __slots__ = ("__weakref__", "_copies", "_lock", "derived", "owner", "stored")
    follows_variable = False
    """Whether it is a Variable's token, whose value lies on a backend and is costly to read."""

    def __init__(self, array: Array, owner: object = None) -> None:
        self.stored, self.owner = array, owner
        self.derived: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._copies: dict[Backend, Copies] = {}
        self._lock = threading.RLock()

    @property
    def array(self) -> Array:
        return self.stored

    def address_on(self, backend: Backend) -> int | None:
        """Where a call could write it."""
        return None

    def latest(self) -> "Weight":
        return self

    def copies(
        self, backend: Backend, settings: Settings, arrangements: Collection[Arrangement | None]
    ) -> Copies:
        """What the backend keeps of it, which now includes these arrangements."""
        with self._lock:
            if any(arrangement not in self._copies.get(backend, {}) for arrangement in arrangements):
                self.lend(backend, settings, arrangements)
            return self._copies.get(backend, {}).copy()

    def release(self, backend: Backend, arrangement: Arrangement | None) -> None:
        if arrangement is not None or self.stored.nbytes > SMALL_BYTES:
            with self._lock:
                release_copy(self._copies.get(backend, {}), arrangement)

    def lend(self, backend: Backend, settings: Settings, kept: Iterable[Arrangement | None]) -> Resident:
        """The plain weight, to compute from. Of a large one, the backend keeps just the `kept` arrangements.

        A weight that has to be uploaded a second time stays, so that none is uploaded a third time.
        """
        with self._lock:
            was_uploaded_before = backend in self._copies
            copies = self._copies.get(backend, {})
            plain = copies[None] if None in copies else self._upload(backend, settings)
            self._copies[backend] = copies
            if was_uploaded_before or self.stored.nbytes <= SMALL_BYTES:
                copies[None] = plain
            add_copies(copies, plain, kept, settings)
            return plain

    def _upload(self, backend: Backend, settings: Settings) -> Resident:
        plain = backend.upload(self.array, settings)
        count(weight_uploads=1, bytes_to_device=self.stored.nbytes)
        return plain


class Changing(Protocol):
    def latest(self) -> Weight: ...


def signature_of(weights: Iterable[Array | TensorType]) -> bytes:
    return hashlib.sha256(repr([(x.dtype.num, x.shape) for x in weights]).encode()).digest()


class Weights:
    """All the weights of a call. While a caller passes the same object, a call looks at none of them."""

    def __init__(self, each: Iterable[Changing] = ()) -> None:
        self.each = tuple(weight.latest() for weight in each)
        self.follow_variables = any(weight.follows_variable for weight in self.each)
        self.signature = signature_of(weight.stored for weight in self.each)
        self.bound: weakref.WeakKeyDictionary[Any, WeightSet] = weakref.WeakKeyDictionary()
        """What each program takes in their place."""
        self.variants: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        """For each signature, the program whose assumptions they meet."""

    @cached_property
    def types(self) -> tuple[TensorType, ...]:
        return tuple(TensorType.of(weight.stored) for weight in self.each)

    def catch_up(self) -> None:
        """Take the present token of each variable. Needs the backend's `state_lock`."""
        each = tuple(weight.latest() for weight in self.each)
        if each != self.each:
            self.bound.clear()  # First, or a Ctrl-C in between would leave old values under new tokens.
            self.each = each
