"""Random numbers, with TensorFlow's own bits.

A stateful op is translated as its stateless twin, once the bridge has split off the drawing of a seed.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from tfbridge.ir import Array, Builder, Combine, DType, Fn, Gather, Scan, Shape, Value
from tfbridge.ir.types import F64, FLOATS, I32, I64, U32, U64, format_shape, unsigned
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._numerics import finite_range, is_finite
from tfbridge.translate.ops._philox import Stream, element
from tfbridge.translate.ops._shared import host_int, host_sizes, index_dtype, require_rank
from tfbridge.translate.registry import translates

PHILOX, THREEFRY, AUTO_SELECT = 1, 2, 3
"""TensorFlow's numbers for its algorithms."""

_SIGNED = frozenset({I32, I64})
_WHOLE = _SIGNED | {U32, U64}
_seeded = functools.partial(translates, dtype_attr="dtype", host_inputs=("shape",))
_keyed = functools.partial(translates, dtype_attr="dtype", host_inputs=("shape", "alg"))


def _has_no_seed(attrs: Mapping[str, Any]) -> str:
    return "it takes its seed from TensorFlow at each call"


def _stream_of_seed(b: Builder, seed: Value) -> Stream:
    if seed.shape != (2,):
        raise Mismatch(f"seed must have the shape [2], but has {format_shape(seed.shape)}")
    return Stream.seeded(b, element(b, seed, 0), element(b, seed, 1))


def stream_of_key(b: Builder, key: Value, counter: Value, alg: Array) -> Stream:
    if (algorithm := host_int("alg", alg)) not in (PHILOX, AUTO_SELECT):
        hint = "TensorFlow has ThreeFry only under XLA." if algorithm == THREEFRY else None
        rule = f"alg must be {PHILOX} (Philox) or {AUTO_SELECT} (automatic), but is {algorithm}"
        raise Mismatch(rule, hint=hint)
    if key.shape != (1,):
        raise Mismatch(f"key must have the shape [1], but has {format_shape(key.shape)}")
    require_rank("counter", counter, 1)
    if counter.size < 2:
        raise Mismatch(f"counter must have at least 2 elements, but has {counter.size}")
    return Stream(b, element(b, key, 0), element(b, counter, 0), element(b, counter, 1))


@translates("StatelessRandomGetKeyCounter", dtypes=_SIGNED, dtype_attr="Tseed")
def key_and_counter(b: Builder, seed: Value) -> list[Value]:
    stream = _stream_of_seed(b, seed)
    key, low, high = (b.reshape(x, [1]) for x in (stream.key, stream.low, stream.high))
    return [key, b.concat([low, high], 0)]


@translates("StatelessRandomGetAlg", dtypes=frozenset({I32}))
def algorithm(b: Builder) -> Value:
    return b.constant(PHILOX, I32)


@translates("StatelessRandomGetKeyCounterAlg", dtypes=_SIGNED, dtype_attr="Tseed")
def key_counter_and_algorithm(b: Builder, seed: Value) -> list[Value]:
    return [*key_and_counter(b, seed), algorithm(b)]


def _any_integer(stream: Stream, shape: Shape, dtype: DType) -> Value:
    return stream.b.cast(stream.integers(shape, unsigned(dtype)), dtype)


_DISTRIBUTIONS: dict[str, Callable[[Stream, Shape, DType], Value]] = {
    "StatelessRandomUniform": Stream.uniform,
    "StatelessRandomNormal": Stream.normal,
    "StatelessTruncatedNormal": Stream.truncated_normal,
    "StatelessRandomUniformFullInt": _any_integer,
}


@_seeded("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal", dtypes=FLOATS)
@_seeded("StatelessRandomUniformFullInt", dtypes=_WHOLE)
@_seeded("RandomUniform", "RandomStandardNormal", "TruncatedNormal", dtypes=FLOATS, refuses=_has_no_seed)
def draw_with_seed(b: Builder, shape: Array, seed: Value, *, dtype: DType, node: TFNode) -> Value:
    return _DISTRIBUTIONS[node.op](_stream_of_seed(b, seed), host_sizes("shape", shape), dtype)


@_keyed("StatelessRandomUniformV2", "StatelessRandomNormalV2", "StatelessTruncatedNormalV2", dtypes=FLOATS)
@_keyed("StatelessRandomUniformFullIntV2", dtypes=_WHOLE)
def draw_with_key(
    b: Builder, shape: Array, key: Value, counter: Value, alg: Array, *, dtype: DType, node: TFNode
) -> Value:
    distribution = _DISTRIBUTIONS[node.op.removesuffix("V2")]
    return distribution(stream_of_key(b, key, counter, alg), host_sizes("shape", shape), dtype)


def _between(b: Translation, stream: Stream, shape: Shape, minval: Value, maxval: Value) -> Value:
    if 0 in shape:
        return b.full(shape, 0, minval.dtype)
    require_rank("minval", minval, 0)
    require_rank("maxval", maxval, 0)
    b.require(b.apply(Fn.LT, minval, maxval), "minval must be less than maxval, but is ", minval)
    low, high = (b.cast(x, unsigned(x.dtype)) for x in (minval, maxval))
    offsets = b.apply(Fn.REM, stream.integers(shape, low.dtype), b.sub(high, low))
    return b.cast(b.add(low, offsets), minval.dtype)


@_seeded("StatelessRandomUniformInt", dtypes=_SIGNED)
@_seeded("RandomUniformInt", dtypes=_SIGNED, dtype_attr="Tout", refuses=_has_no_seed)
def integers_with_seed(b: Translation, shape: Array, seed: Value, minval: Value, maxval: Value) -> Value:
    return _between(b, _stream_of_seed(b, seed), host_sizes("shape", shape), minval, maxval)


@_keyed("StatelessRandomUniformIntV2", dtypes=_SIGNED)
def integers_with_key(
    b: Translation, shape: Array, key: Value, counter: Value, alg: Array, minval: Value, maxval: Value
) -> Value:
    return _between(b, stream_of_key(b, key, counter, alg), host_sizes("shape", shape), minval, maxval)


def _count_at_most(b: Builder, rising: Value, targets: Value) -> Value:
    """For each target, how many elements of its row are no greater. A binary search."""
    size = rising.shape[1]
    count = b.full(targets.shape, 0, index_dtype(2 * size))
    for bit in reversed(range(size.bit_length())):
        last = b.add(count, 2**bit - 1)
        is_passed = b.apply(Fn.LE, b.emit(Gather(1), rising, last), targets)
        count = b.select(is_passed, b.add(last, 1), count)
    # Gather repeats a row's last element beyond its end.
    return b.apply(Fn.MIN, count, size)


@translates("StatelessMultinomial", dtypes=FLOATS, host_inputs=("num_samples",))
@translates("Multinomial", dtypes=FLOATS, host_inputs=("num_samples",), refuses=_has_no_seed)
def multinomial(b: Builder, logits: Value, num_samples: Array, seed: Value, *, output_dtype: DType) -> Value:
    """A logit that is not finite is never drawn. A row of those alone gives the number of classes."""
    stream = _stream_of_seed(b, seed)
    require_rank("logits", logits, 2)
    if (samples := host_int("num_samples", num_samples)) < 0:
        raise Mismatch(f"num_samples cannot be negative, but is {samples}")
    rows, classes = logits.shape
    if classes < 1:
        raise Mismatch("logits must have classes, but dimension 1 is 0")
    finite = is_finite(b, logits)
    largest = b.reduce(Combine.MAX, b.select(finite, logits, finite_range(logits.dtype)[0]), [1])
    weights = b.apply(Fn.EXP, b.sub(b.cast(logits, F64), b.cast(largest, F64)))
    running = b.emit(Scan(Combine.SUM, 1), b.select(finite, weights, 0))
    total = b.slice_axis(running, 1, range(classes - 1, classes))
    targets = b.mul(stream.uniform((rows, samples), F64), total)
    return b.cast(_count_at_most(b, running, targets), output_dtype)
