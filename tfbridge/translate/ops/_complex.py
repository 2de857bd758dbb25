"""Complex numbers by their real parts."""

import functools

import numpy as np

from tfbridge.ir import Axes, Builder, Combine, Fn, Operand, Value
from tfbridge.ir.types import COMPLEX

_FACTORS_AT_ONCE = 16


def parts(b: Builder, z: Value) -> tuple[Value, Value]:
    return b.apply(Fn.REAL, z), b.apply(Fn.IMAG, z)


def joined(b: Builder, real: Operand, imag: Operand) -> Value:
    return b.apply(Fn.COMPLEX, real, imag)


def conjugate(b: Builder, x: Value) -> Value:
    return b.apply(Fn.CONJ, x) if x.dtype in COMPLEX else x


def hypotenuse(b: Builder, x: Value, y: Value) -> Value:
    x, y = b.apply(Fn.ABS, x), b.apply(Fn.ABS, y)
    # Squaring the sides themselves could overflow where the result does not.
    large, small = b.apply(Fn.MAX, x, y), b.apply(Fn.MIN, x, y)
    ratio = b.select(b.apply(Fn.EQ, large, 0), 0, b.div(small, large))
    length = b.mul(large, b.apply(Fn.SQRT, b.add(b.mul(ratio, ratio), 1)))
    return b.select(b.apply(Fn.OR, b.apply(Fn.EQ, x, np.inf), b.apply(Fn.EQ, y, np.inf)), np.inf, length)


def magnitude(b: Builder, x: Value) -> Value:
    return hypotenuse(b, *parts(b, x)) if x.dtype in COMPLEX else b.apply(Fn.ABS, x)


def _lengthened(b: Builder, z: Value, axis: int, before: int, after: int) -> Value:
    """With ones at the ends of an axis."""
    low, high = ([count * (each == axis) for each in range(z.rank)] for count in (before, after))
    return b.pad(z, low, high, 1)


def product_along(b: Builder, z: Value, axes: Axes, keep_dims: bool) -> Value:
    """No kernel reduces pairs, so a complex axis is cut into parts that are multiplied, again and again."""
    if z.dtype not in COMPLEX:
        return b.reduce(Combine.PROD, z, axes, keep_dims)
    for axis in axes:
        while (size := int(z.shape[axis])) != 1:
            count = min(max(size, 1), _FACTORS_AT_ONCE)
            rest = max(-(-size // count), 1)
            z = _lengthened(b, z, axis, 0, count * rest - size)
            z = functools.reduce(b.mul, [b.part(z, axis, number * rest, rest) for number in range(count)])
    return z if keep_dims else b.reshape(z, (size for axis, size in enumerate(z.shape) if axis not in axes))


def running_complex_product(b: Builder, z: Value, axis: int) -> Value:
    """Each step doubles how far back an element has been multiplied."""
    size = z.shape[axis]
    for step in range((size - 1).bit_length()):
        z = b.mul(z, _lengthened(b, b.slice_axis(z, axis, range(size - 2**step)), axis, 2**step, 0))
    return z
