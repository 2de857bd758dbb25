"""Fourier transforms over the last one, two or three axes."""

import math
from collections.abc import Mapping
from typing import Any

from tfbridge.ir import Array, Builder, Fn, Fourier, Shape, Value
from tfbridge.ir.types import COMPLEX, component
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._shared import host_sizes, require_min_rank
from tfbridge.translate.registry import translates


def _axis_count(node: TFNode) -> int:
    return int(node.op[-2]) if node.op.endswith("D") else 1


def _transform(b: Builder, x: Value, lengths: Shape, inverse: bool, real: bool) -> Value:
    """Unscaled, and with the batch as one axis."""
    if real and lengths[-1] == 1:
        spectrum = x if inverse else b.apply(Fn.COMPLEX, x, 0)
        result = _transform(b, spectrum, lengths, inverse, real=False)
        return b.apply(Fn.REAL, result) if inverse else result
    batch = math.prod(x.shape[: -len(lengths)])
    if not (lengths := tuple(length for length in lengths if length > 1)):
        return x
    dtype = next(dtype for dtype in COMPLEX if component(dtype) == component(x.dtype))
    return b.routine(Fourier(dtype, batch, lengths, inverse, real), x)[0]


@translates("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D", dtypes=COMPLEX, dtype_attr="Tcomplex")
def complex_transform(b: Builder, input: Value, *, node: TFNode) -> Value:
    require_min_rank("input", input, _axis_count(node))
    if not input.size:
        return input
    lengths, inverse = input.shape[-_axis_count(node) :], node.op.startswith("I")
    result = b.reshape(_transform(b, input, lengths, inverse, real=False), input.shape)
    return b.mul(result, 1 / math.prod(lengths)) if inverse else result


def _mixes_precisions(attrs: Mapping[str, Any]) -> str | None:
    real, complex = attrs["Treal"], attrs["Tcomplex"]
    return None if component(complex) == real else f"TensorFlow has no kernel for {real} with {complex}"


def _lengths(input: Value, fft_length: Array, node: TFNode) -> Shape:
    require_min_rank("input", input, count := _axis_count(node))
    lengths = host_sizes("fft_length", fft_length)
    if len(lengths) != count:
        raise Mismatch(f"fft_length must have one entry for each of {count} axes, but has {len(lengths)}")
    if input.size and 0 in lengths:
        raise Mismatch("fft_length cannot hold 0 for an input that is not empty")
    return lengths


def _halved(lengths: Shape) -> Shape:
    return (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1)


def _cropped(b: Builder, input: Value, needed: Shape) -> Value:
    first = input.rank - len(needed)
    for axis, least in enumerate(needed, first):
        if 0 < input.shape[axis] < least:
            raise Mismatch(
                f"fft_length needs dimension {axis} to be at least {least}, but it is {input.shape[axis]}",
                hint="The functions of tf.signal pad their input first.",
            )
        if input.size:
            input = b.part(input, axis, 0, least)
    return input


_REAL_TRANSFORM: dict[str, Any] = {
    "dtypes": COMPLEX,
    "dtype_attr": "Tcomplex",
    "host_inputs": ("fft_length",),
    "refuses": _mixes_precisions,
}


@translates("RFFT", "RFFT2D", "RFFT3D", **_REAL_TRANSFORM)
def real_transform(b: Builder, input: Value, fft_length: Array, *, node: TFNode) -> Value:
    lengths = _lengths(input, fft_length, node)
    signal, shape = _cropped(b, input, lengths), input.shape[: -len(lengths)] + _halved(lengths)
    if not input.size:
        return b.full(shape, 0, node.attrs["Tcomplex"])
    return b.reshape(_transform(b, signal, lengths, inverse=False, real=True), shape)


@translates("IRFFT", "IRFFT2D", "IRFFT3D", **_REAL_TRANSFORM)
def inverse_real_transform(b: Builder, input: Value, fft_length: Array, *, node: TFNode) -> Value:
    lengths = _lengths(input, fft_length, node)
    spectrum = _cropped(b, input, (*lengths[:-1], lengths[-1] // 2 + 1))
    shape = input.shape[: -len(lengths)] + lengths
    if not input.size:
        return b.full(shape, 0, component(input.dtype))
    # Scaled first, because the library needs a copy of the spectrum anyway.
    spectrum = b.mul(_of_a_real_signal(b, spectrum, lengths), 1 / math.prod(lengths))
    return b.reshape(_transform(b, spectrum, lengths, inverse=True, real=True), shape)


def _of_a_real_signal(b: Builder, spectrum: Value, lengths: Shape) -> Value:
    """Without what TensorFlow ignores: the first and the middle frequency are their own mirror images."""
    count, paired = spectrum.shape[-1], (lengths[-1] + 1) // 2
    edges, last = [], spectrum.rank - 1
    for start, end in (0, 1), (paired, count):
        edge = mirrored = b.part(spectrum, last, start, end - start)
        for axis in range(spectrum.rank - len(lengths), last):
            others = edge.shape[axis] - 1
            mirrored = b.concat(
                [b.part(mirrored, axis, 0, 1), b.part(mirrored, axis, others, others, -1)], axis
            )
        edges.append(b.add(b.mul(edge, 0.5), b.mul(b.apply(Fn.CONJ, mirrored), 0.5)))
    return b.concat([edges[0], b.part(spectrum, last, 1, paired - 1), edges[1]], -1)
