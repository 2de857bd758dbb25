"""Caches of bounded size."""

import weakref
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """The values that were last asked for. Safe to use from any thread."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._values: OrderedDict[K, V] = OrderedDict()

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: K) -> V | None:
        with suppress(KeyError):
            self._values.move_to_end(key)
        return self._values.get(key)

    def put(self, key: K, value: V) -> V:
        self._values[key] = value
        while len(self._values) > self.most:
            with suppress(KeyError):
                self._values.popitem(last=False)
        return value

    def get_or_make(self, key: K, make: Callable[[K], V]) -> V:
        value = self.get(key)
        return self.put(key, make(key)) if value is None else value


class RecentOrInUse(Recent[K, V]):
    """It also finds an older value, for as long as anything else holds that."""

    def __init__(self, most: int) -> None:
        super().__init__(most)
        self._alive: weakref.WeakValueDictionary[K, V] = weakref.WeakValueDictionary()

    def get(self, key: K) -> V | None:
        value = super().get(key)
        return self._alive.get(key) if value is None else value

    def put(self, key: K, value: V) -> V:
        self._alive[key] = value
        return super().put(key, value)
