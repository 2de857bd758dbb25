"""Names for plain data that are the same in every process and on every machine."""

import dataclasses
import enum
import hashlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np

_PLAIN = {str, int, float, bool, bytes, complex, type(None)}


def digest(*items: object) -> bytes:
    """Of numbers, text, dtypes and arrays, in any nesting of collections and dataclasses."""
    return hashlib.sha256(_spelled(items).encode()).digest()


def _spelled(item: Any) -> str:
    kind: type = type(item)
    return _speller(kind)(item)


def _joined(items: Iterable[Any]) -> str:
    return ",".join([repr(x) if type(x) in _PLAIN else _spelled(x) for x in items])


def _mapping(item: Mapping[Any, Any]) -> str:
    return f"{{{';'.join(sorted(map(_joined, item.items())))}}}"


def _array(item: Any) -> str:
    array = np.asarray(item)
    data = _spelled(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return f"array({_spelled(array.dtype)},{array.shape},{hashlib.sha256(data).hexdigest()})"


@cache
def _speller(kind: type) -> Callable[[Any], str]:
    """A large cluster has a hundred thousand items, of a dozen types."""
    if kind in _PLAIN:
        return repr
    if issubclass(kind, tuple | list):
        return lambda item: f"[{_joined(item)}]"
    if issubclass(kind, np.dtype):
        return lru_cache(64)(str)
    if issubclass(kind, Mapping):
        return _mapping
    if issubclass(kind, set | frozenset):
        return lambda item: f"<{','.join(sorted(map(_spelled, item)))}>"
    if issubclass(kind, np.ndarray | np.generic):
        return _array
    if issubclass(kind, enum.Enum):
        return lambda item: f"{kind.__name__}.{item.name}"
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return lambda item: f"{kind.__name__}({_joined([getattr(item, name) for name in names])})"
    raise TypeError(f"A {kind.__name__} has no digest.")
