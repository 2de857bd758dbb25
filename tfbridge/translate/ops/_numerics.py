"""Small pieces of arithmetic that many translators share."""

import ml_dtypes
import numpy as np

from tfbridge.ir import Builder, Check, Combine, DType, Fn, Operand, Value
from tfbridge.ir.types import BOOL, FLOATS, accumulator
from tfbridge.translate.driver import Translation


def widen(b: Builder, x: Value) -> Value:
    """Half types as float32, so that a formula of several steps rounds only once."""
    return b.cast(x, accumulator(x.dtype))


def finite_range(dtype: DType) -> tuple[float, float]:
    if dtype in FLOATS:
        largest = float(ml_dtypes.finfo(dtype).max)
        return -largest, largest
    return (False, True) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def without_nan(b: Builder, x: Value, combine: Combine) -> Value:
    """`x` as seen by a search for its MAX or MIN that starts at the last finite number and skips NaN."""
    if x.dtype not in FLOATS:
        return x
    lowest, largest = finite_range(x.dtype)
    beats, start = (Fn.GT, lowest) if combine is Combine.MAX else (Fn.LT, largest)
    return b.select(b.apply(beats, x, start), x, start)


def clip(b: Builder, x: Value, low: Operand, high: Operand) -> Value:
    """NaN in `x` stays, a bound that is NaN does nothing, and `low` wins where the bounds cross."""
    x = b.select(b.apply(Fn.GT, x, high), high, x)
    return b.select(b.apply(Fn.LT, x, low), low, x)


def round_half_up(b: Builder, x: Value) -> Value:
    return b.apply(Fn.FLOOR, b.add(x, 0.5))


def is_finite(b: Builder, x: Value) -> Value:
    return b.apply(Fn.LT, b.apply(Fn.ABS, x), np.inf)


def repeat(b: Builder, x: Value, axis: int, times: int) -> Value:
    """Each element `times` times in a row, as a view."""
    head, size, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    stretched = b.broadcast(b.reshape(x, (*head, size, 1, *tail)), (*head, size, times, *tail))
    return b.reshape(stretched, (*head, size * times, *tail))


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A vector shaped to broadcast along one axis of a tensor."""
    return b.reshape(vector, (vector.size,) + (1,) * (rank - 1 - axis % rank))


def require_everywhere(b: Translation, holds: Value, message: str) -> None:
    """Fail the call unless every element of `holds` is true."""
    everywhere = b.reduce(Combine.MIN, holds, range(holds.rank), keep_dims=False)
    if not b.known(everywhere):
        b.emit(Check((message,)), everywhere)


def require_below(b: Translation, indices: Value, limit: int, subject: str) -> None:
    """Fail the call, showing an index at fault, unless all are from 0 to `limit` - 1."""
    least, most = (
        b.reduce(combine, indices, range(indices.rank), keep_dims=False)
        for combine in (Combine.MIN, Combine.MAX)
    )
    none_negative = b.apply(Fn.GE, least, 0)
    holds = b.apply(Fn.AND, none_negative, b.apply(Fn.LT, most, limit))
    if not b.known(holds):
        parts = f"{subject} must be in the range [0, {limit}), but one is ", "."
        b.emit(Check(parts), holds, b.select(none_negative, most, least))
