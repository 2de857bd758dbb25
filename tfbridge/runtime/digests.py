"""Names for plain data that are the same in every process and on every machine."""

import dataclasses
import enum
import hashlib
from collections.abc import Mapping

import numpy as np

_PLAIN = {str, int, float, bool, bytes, complex, type(None)}


def digest(*items: object) -> bytes:
    """Of numbers, text, dtypes and arrays, in any nesting of collections and dataclasses."""
    return hashlib.sha256(_spelled(items).encode()).digest()


def _spelled(item: object) -> str:
    if type(item) in _PLAIN:
        return repr(item)
    if isinstance(item, tuple | list):
        return f"[{','.join([repr(x) if type(x) in _PLAIN else _spelled(x) for x in item])}]"
    if isinstance(item, np.dtype):
        return f"{item.type.__name__}{item.itemsize}"
    if isinstance(item, Mapping):
        return f"{{{','.join(sorted([_spelled(pair) for pair in item.items()]))}}}"
    if isinstance(item, set | frozenset):
        return f"<{','.join(sorted(map(_spelled, item)))}>"
    if isinstance(item, np.ndarray | np.generic):
        array = np.asarray(item)
        data = _spelled(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
        return f"array({_spelled(array.dtype)},{array.shape},{hashlib.sha256(data).hexdigest()})"
    if isinstance(item, enum.Enum):
        return f"{type(item).__name__}.{item.name}"
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return type(item).__name__ + _spelled([getattr(item, name) for name in item.__dataclass_fields__])
    raise TypeError(f"A {type(item).__name__} has no digest.")
