"""Ops that change the dtype."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes

from tfbridge.ir import Bitcast, Builder, Combine, DType, Fn, Value
from tfbridge.ir.types import (
    BF16,
    COMPLEX,
    DTYPES,
    F16,
    F32,
    F64,
    FLOAT8S,
    FLOATS,
    NUMBERS,
    component,
    unsigned,
)
from tfbridge.translate.broadcasting import require_broadcast
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._complex import joined, parts
from tfbridge.translate.registry import translates

# TensorFlow ignores Truncate between any other two real types.
_TRUNCATING = {(F64, F32), (F64, F16), (F32, F16), (F32, BF16)}


def _reinterpret(b: Builder, x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else b.emit(Bitcast(dtype), x)


def _unsupported_cast(attrs: Mapping[str, Any]) -> str | None:
    pair = {attrs["SrcT"], attrs["DstT"]}
    if pair & FLOAT8S and (attrs.get("Truncate") or not pair <= FLOATS | FLOAT8S):
        return "float8 is cast only to and from floats, and without Truncate"
    if attrs.get("Truncate") and {attrs["SrcT"], attrs["DstT"]} & COMPLEX:
        return "Cast with Truncate is not supported for complex types"
    return None


@translates("Cast", dtypes=DTYPES | FLOAT8S, dtype_attr="SrcT", refuses=_unsupported_cast)
def cast(b: Builder, x: Value, *, DstT: DType, Truncate: bool = False) -> Value:
    if Truncate and (x.dtype, DstT) in _TRUNCATING:
        dropped = ml_dtypes.finfo(x.dtype).nmant - ml_dtypes.finfo(DstT).nmant
        mask = 2 ** (8 * x.dtype.itemsize) - 2**dropped
        kept = b.apply(Fn.AND, _reinterpret(b, x, unsigned(x.dtype)), mask)
        x = b.select(b.apply(Fn.NE, x, x), x, _reinterpret(b, kept, x.dtype))
    return b.cast(x, DstT)


def _not_to_a_number(attrs: Mapping[str, Any]) -> str | None:
    return None if attrs["type"] in NUMBERS else f"Bitcast is not supported for {attrs['type'].name}"


@translates("Bitcast", dtypes=NUMBERS, refuses=_not_to_a_number)
def bitcast(b: Builder, input: Value, *, type: DType) -> Value:
    shape, (old, new) = input.shape, (input.dtype.itemsize, type.itemsize)
    if old > new:
        shape = (*shape, old // new)
    elif old < new:
        if shape[-1:] != (new // old,):
            seen = f"dimension {input.rank - 1} is {shape[-1]}" if shape else "the input is a scalar"
            raise Mismatch(f"to make {type.name}, the last dimension must be {new // old}, but {seen}")
        shape = shape[:-1]
    if COMPLEX.isdisjoint((input.dtype, type)):
        return _recast(b, input, type)
    if input.dtype in COMPLEX:
        input = b.concat([b.reshape(part, (input.size, 1)) for part in parts(b, input)], 1)
    group = max(component(type).itemsize // input.dtype.itemsize, 1)
    numbers = _recast(b, b.reshape(input, (input.size // group, group)), component(type))
    if type in COMPLEX:
        pairs = b.reshape(numbers, (numbers.size // 2, 2))
        numbers = joined(b, b.part(pairs, 1, 0, 1), b.part(pairs, 1, 1, 1))
    return b.reshape(numbers, shape)


def _recast(b: Builder, input: Value, type: DType) -> Value:
    if input.dtype.itemsize == type.itemsize:
        return _reinterpret(b, input, type)
    # The narrow values are the digits of the wide one, least significant first.
    narrow, wide = sorted(map(unsigned, (input.dtype, type)), key=lambda dtype: dtype.itemsize)
    places = b.constant([256**byte for byte in range(0, wide.itemsize, narrow.itemsize)], wide)
    bits = _reinterpret(b, input, unsigned(input.dtype))
    if bits.dtype == wide:
        digits = b.div(b.reshape(bits, (*bits.shape, 1)), places)
        return _reinterpret(b, b.cast(digits, narrow), type)
    whole = b.reduce(Combine.SUM, b.mul(b.cast(bits, wide), places), [-1], keep_dims=False)
    return _reinterpret(b, whole, type)


def _parts_of_another_width(attrs: Mapping[str, Any]) -> str | None:
    if attrs["Tout"].itemsize != 2 * attrs["T"].itemsize:
        return f"Complex cannot make {attrs['Tout'].name} from {attrs['T'].name}"
    return None


@translates("Complex", dtypes=frozenset({F32, F64}), refuses=_parts_of_another_width)
def make_complex(b: Builder, real: Value, imag: Value) -> Value:
    require_broadcast(real=real, imag=imag)
    return b.apply(Fn.COMPLEX, real, imag)
