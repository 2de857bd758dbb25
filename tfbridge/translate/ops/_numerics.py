"""Small pieces of arithmetic that many translators share."""

import ml_dtypes
import numpy as np

from tfbridge.ir import Builder, Combine, DType, Fn, Level, Operand, Value
from tfbridge.ir.types import BOOL, FLOATS, accumulator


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


def as_level(b: Builder, x: Value, lowest: Operand, count: int) -> Value:
    """`x`, with the hint that it is one of `count` integers from `lowest` on."""
    lowest = lowest if isinstance(lowest, Value) else b.constant(lowest, x.dtype)
    return b.emit(Level(count), x, b.broadcast(lowest, x.shape)) if count <= 256 else x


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
