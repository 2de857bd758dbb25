"""Gamma-distributed numbers, with TensorFlow's own bits. Marsaglia and Tsang's method, in float64."""

import math
from typing import NamedTuple

from tfbridge.ir import Array, Builder, DType, Fn, Gather, Value
from tfbridge.ir.types import F16, F32, F64, I32, format_shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._philox import Stream
from tfbridge.translate.ops._shared import host_sizes
from tfbridge.translate.ops.random import stream_of_key
from tfbridge.translate.registry import translates

_TRIES = 12
"""Each fails less than once in twenty. After the last, in fewer than 3 of 10^16 samples, its own stands."""
_BLOCKS_RESERVED = 256


class _Cursor(NamedTuple):
    """A block gives two numbers, the second first. Normal and uniform ones take blocks from one supply."""

    place: Value
    free_block: Value

    def advanced(self, b: Builder) -> "_Cursor":
        has_one_left = b.apply(Fn.EQ, b.apply(Fn.AND, self.place, 1), 1)
        place = b.select(has_one_left, b.sub(self.place, 1), b.add(b.mul(self.free_block, 2), 1))
        return _Cursor(place, b.select(has_one_left, self.free_block, b.add(self.free_block, 1)))


def _samples(b: Builder, stream: Stream, alpha: Value) -> Value:
    """One for each element of a column."""
    normals, uniforms = stream.stretches(alpha.shape[0], _BLOCKS_RESERVED, _TRIES + 1)
    is_small = b.apply(Fn.LT, alpha, 1)
    d = b.add(alpha, b.select(is_small, b.constant(2 / 3), -1 / 3))
    c = b.div(1 / 3, b.apply(Fn.SQRT, d))

    normal = uniform = _Cursor(*[b.full(alpha.shape, 0, I32)] * 2)
    tries = []
    for _ in range(_TRIES):
        normal = _Cursor(normal.place, uniform.free_block).advanced(b)
        x = b.emit(Gather(1), normals, normal.place)
        root = b.add(b.mul(c, x), 1)
        is_positive, waiting = b.apply(Fn.GT, root, 0), _Cursor(uniform.place, normal.free_block)
        uniform = _Cursor(*(b.select(is_positive, *each) for each in zip(waiting.advanced(b), waiting)))
        u, v, square = b.emit(Gather(1), uniforms, uniform.place), b.mul(b.mul(root, root), root), b.mul(x, x)
        limit = b.add(b.mul(square, 0.5), b.mul(d, b.add(b.sub(1, v), b.apply(Fn.LOG, v))))
        passes = b.apply(Fn.AND, is_positive, b.apply(Fn.LT, b.apply(Fn.LOG, u), limit))
        tries.append((passes, v, uniform.advanced(b).place))

    _, v, place = tries.pop()
    for passes, its_v, its_place in reversed(tries):
        v, place = b.select(passes, its_v, v), b.select(passes, its_place, place)
    shrinking = b.apply(Fn.POW, b.emit(Gather(1), uniforms, place), b.div(1, alpha))
    general = b.mul(b.mul(d, v), b.select(is_small, shrinking, 1))
    exponential = b.apply(Fn.NEG, b.apply(Fn.LOG1P, b.apply(Fn.NEG, b.slice_axis(uniforms, 1, range(1, 2)))))
    return b.select(b.apply(Fn.EQ, alpha, 1), exponential, general)


@translates(
    "StatelessRandomGammaV3",
    dtypes=frozenset({F16, F32, F64}),
    dtype_attr="dtype",
    host_inputs=("shape", "alg"),
)
def gamma(
    b: Builder, shape: Array, key: Value, counter: Value, alg: Array, alpha: Value, *, dtype: DType
) -> Value:
    stream, sizes = stream_of_key(b, key, counter, alg), host_sizes("shape", shape)
    if alpha.rank > len(sizes) or sizes[len(sizes) - alpha.rank :] != alpha.shape:
        raise Mismatch(f"shape must end with that of alpha, but is {format_shape(sizes)}")
    if not (count := math.prod(sizes)):
        return b.full(sizes, 0, dtype)
    # All samples of one alpha are drawn before those of the next.
    by_alpha = alpha.size, count // alpha.size
    column = b.reshape(b.broadcast(b.reshape(b.cast(alpha, F64), (alpha.size, 1)), by_alpha), (count, 1))
    samples = b.transpose(b.reshape(_samples(b, stream, column), by_alpha), (1, 0))
    return b.cast(b.reshape(samples, sizes), dtype)
