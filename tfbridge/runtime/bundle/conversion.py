"""Gives numbers an input's dtype, if that keeps their values. Only a float may be rounded."""

from typing import Any

import numpy as np

from tfbridge.ir import Array, DType
from tfbridge.ir.types import BF16, COMPLEX, F32, FLOATS

_INEXACT = FLOATS | COMPLEX
_KINDS = "biufc"
_ALWAYS_EXACT = 256
"""Every float type holds all the integers up to this."""


class ChangedValueError(ValueError):
    def __init__(self, value: object, dtype: DType) -> None:
        self.value = f"{value!s:.40}"
        super().__init__(f"{dtype.name} cannot hold {self.value}.")


def describe_dtype(dtype: DType) -> str:
    """NumPy's names leave out the byte order, and call a string of one letter "str32"."""
    if dtype.kind in "SU":
        return "text"
    if dtype.isnative:
        return dtype.name
    return f"{'big' if dtype.byteorder == '>' else 'little'}-endian {dtype.name}"


def from_python(value: Any, dtype: DType) -> Array:
    """Numbers in nested lists, in `dtype` unless they are of another kind, as floats are for integers.

    Raises:
      ValueError: The lists are ragged, or a value would change.
    """
    array = np.asarray(value)
    if array.dtype == BF16:
        array = array.astype(F32)
    if not array.size and array.dtype.kind in _KINDS:
        return array.astype(dtype)
    if array.dtype.kind in "fcO":
        # NumPy makes floats of integers that stand beside floats, or that no one integer type holds.
        if dtype.kind in "iu":
            return _integers(value, dtype, otherwise=array)
        if dtype in _INEXACT:
            _require_exact_integers(value, array, dtype)
    return convert(array, dtype) if _rank(array.dtype) <= _rank(dtype) else array


def _rank(dtype: DType) -> int:
    return {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}.get("f" if dtype == BF16 else dtype.kind, 4)


def _leaves(value: Any) -> Array:
    """Each number as it was given."""
    objects = np.asarray(value, object).reshape(-1)
    return np.frompyfunc(lambda x: x.item() if isinstance(x, np.generic | np.ndarray) else x, 1, 1)(objects)


def _integers(value: Any, dtype: DType, otherwise: Array) -> Array:
    leaves, limits = _leaves(value), np.iinfo(dtype)
    if not all(isinstance(leaf, int) for leaf in leaves):
        return otherwise
    for leaf in leaves:
        if not limits.min <= leaf <= limits.max:
            raise ChangedValueError(leaf, dtype)
    return leaves.astype(dtype).reshape(otherwise.shape)


def _require_exact_integers(value: Any, array: Array, dtype: DType) -> None:
    suspects = array.reshape(-1)
    if array.dtype != object:
        places = np.flatnonzero(abs(array.real) > _ALWAYS_EXACT)
        large = suspects[places].real.astype(np.float64)
        with np.errstate(all="ignore"):
            # Beyond 2**53, NumPy has rounded them already.
            changed = (large.astype(dtype).astype(np.complex128) != large) | (abs(large) >= 2**53)
        places = places[changed & (large == np.floor(large))]
        suspects = _leaves(value)[places] if places.size else places
    for leaf in suspects:
        if isinstance(leaf, int) and not _holds(dtype, leaf):
            raise ChangedValueError(leaf, dtype)


def _holds(dtype: DType, integer: int) -> bool:
    with np.errstate(all="ignore"):
        return integer.bit_length() < 1024 and complex(np.float64(integer).astype(dtype)) == integer


def convert(array: Array, dtype: DType) -> Array:
    """An array of numbers in `dtype`, which must be complex if they are. Raises ChangedValueError."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if array.dtype.kind in "fc" and dtype in _INEXACT:
            changed = _out_of_range(array, converted.astype(F32) if dtype == BF16 else converted)
        else:
            # A long double holds every 64-bit integer, and a float64 does not.
            real = converted.astype(F32) if dtype == BF16 else converted.real
            changed = real.astype(np.longdouble) != array.astype(np.longdouble)
    if changed.any():
        raise ChangedValueError(array[changed][0], dtype)
    return converted


def _out_of_range(array: Array, converted: Array) -> Array:
    """The numbers that became infinite. One may become zero, but only beside larger ones that did not."""
    overflown = np.isinf(converted.real) > np.isinf(array.real)
    if array.dtype.kind == "c":
        overflown |= np.isinf(converted.imag) > np.isinf(array.imag)
    return overflown if converted.any() else array != 0
