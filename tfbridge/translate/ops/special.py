"""Special functions."""

import functools
import math

import numpy as np

from tfbridge.ir import Builder, Fn, Value
from tfbridge.ir.types import F16, F32, F64
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._numerics import widen
from tfbridge.translate.registry import translates

_WIDE = frozenset({F32, F64})

_DIGAMMA_SERIES = 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12
"""The Bernoulli numbers of even index, each divided by its index."""
_DIGAMMA_REACH = {F32: (4, 4), F64: (10, 7)}
"""From where on the series is exact, and with how many terms."""
_BESSEL_REACH = {F32: (64, 5), F64: (512, 7)}
"""The same, a little before the unscaled function overflows."""


def _polynomial(b: Builder, x: Value, coefficients: list[float]) -> Value:
    """The constant term comes first."""
    highest = b.constant(coefficients[-1], x.dtype)
    return functools.reduce(lambda total, term: b.add(b.mul(total, x), term), coefficients[-2::-1], highest)


@translates("Lgamma", dtypes=_WIDE | {F16})
@translates("Erfinv", "Ndtri", dtypes=_WIDE)
def in_the_ir(b: Builder, x: Value, *, node: TFNode) -> Value:
    return b.apply(Fn.NORMCDFINV if node.op == "Ndtri" else Fn[node.op.upper()], x)


@translates("Digamma", dtypes=_WIDE | {F16})
def digamma(b: Builder, x: Value) -> Value:
    wide = widen(b, x)
    steps, terms = _DIGAMMA_REACH[wide.dtype]
    is_mirrored = b.apply(Fn.LT, wide, 0)
    start = b.select(is_mirrored, b.sub(1, wide), wide)
    inverse = b.div(1, far := b.add(start, steps))
    series = b.mul(inverse, _polynomial(b, b.mul(inverse, inverse), list(_DIGAMMA_SERIES[:terms])))
    result = b.sub(b.apply(Fn.LOG, far), b.mul(inverse, b.add(series, 0.5)))
    for step in reversed(range(steps)):
        result = b.sub(result, b.div(1, b.add(start, step)))
    fraction = b.sub(wide, b.apply(Fn.RINT, wide))
    mirrored = b.sub(result, b.div(math.pi, b.apply(Fn.TAN, b.mul(fraction, math.pi))))
    mirrored = b.select(b.apply(Fn.EQ, fraction, 0), np.nan, mirrored)
    return b.cast(b.select(is_mirrored, mirrored, result), x.dtype)


@translates("BesselI0e", "BesselI1e", dtypes=_WIDE | {F16})
def scaled_bessel(b: Builder, x: Value, *, node: TFNode) -> Value:
    order, size = int(node.op == "BesselI1e"), b.apply(Fn.ABS, widen(b, x))
    reach, terms = _BESSEL_REACH[size.dtype]
    series = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, terms):
        series.append(series[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    root = b.apply(Fn.RSQRT, size)
    far = b.mul(_polynomial(b, b.mul(root, root), series), root)
    unscaled = b.apply(Fn.CYL_BESSEL_I1 if order else Fn.CYL_BESSEL_I0, size)
    result = b.select(
        b.apply(Fn.LT, size, reach), b.mul(unscaled, b.apply(Fn.EXP, b.apply(Fn.NEG, size))), far
    )
    return b.cast(
        b.select(b.apply(Fn.LT, x, 0), b.apply(Fn.NEG, result), result) if order else result, x.dtype
    )
