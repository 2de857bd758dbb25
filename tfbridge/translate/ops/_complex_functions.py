"""The elementary functions of a complex number, from its real and imaginary part.

On a branch cut, the sign of a zero part chooses the side.
"""

from collections.abc import Callable
from typing import TypeAlias

from tfbridge.ir import Builder, Fn, Value
from tfbridge.ir.types import COMPLEX
from tfbridge.translate.ops._complex import hypotenuse, joined, parts
from tfbridge.translate.ops._numerics import clip

Parts: TypeAlias = tuple[Value, Value]
Formula: TypeAlias = Callable[[Builder, Value, Value], Parts]

_TANH_IS_ONE = 20
"""From here on, to float64's last digit."""


def _negated(b: Builder, x: Value) -> Value:
    return b.apply(Fn.NEG, x)


def _over(b: Builder, x: Value, y: Value, divisor: Value) -> Parts:
    """A divisor of zero is that of zero itself, which stays."""
    divisor = b.select(b.apply(Fn.EQ, divisor, 0), 1, divisor)
    return b.div(x, divisor), b.div(y, divisor)


def _turned(formula: Formula) -> Formula:
    """z -> -i f(i z)."""

    def turned(b: Builder, x: Value, y: Value) -> Parts:
        real, imag = formula(b, _negated(b, y), x)
        return imag, _negated(b, real)

    return turned


def _sign(b: Builder, x: Value, y: Value) -> Parts:
    return _over(b, x, y, hypotenuse(b, x, y))


def _exp(b: Builder, x: Value, y: Value) -> Parts:
    size = b.apply(Fn.EXP, x)
    return b.mul(size, b.apply(Fn.COS, y)), b.select(b.apply(Fn.EQ, y, 0), y, b.mul(size, b.apply(Fn.SIN, y)))


def _expm1(b: Builder, x: Value, y: Value) -> Parts:
    half_sine = b.apply(Fn.SIN, b.mul(y, 0.5))
    real = b.sub(b.mul(b.apply(Fn.EXPM1, x), b.apply(Fn.COS, y)), b.mul(b.mul(half_sine, half_sine), 2))
    return real, _exp(b, x, y)[1]


def _log(b: Builder, x: Value, y: Value) -> Parts:
    sides = b.apply(Fn.ABS, x), b.apply(Fn.ABS, y)
    large = b.apply(Fn.MAX, *sides)
    ratio = b.select(b.apply(Fn.EQ, large, 0), 0, b.div(b.apply(Fn.MIN, *sides), large))
    return b.add(b.apply(Fn.LOG, large), b.mul(b.apply(Fn.LOG1P, b.mul(ratio, ratio)), 0.5)), b.apply(
        Fn.ATAN2, y, x
    )


def _log1p(b: Builder, x: Value, y: Value) -> Parts:
    far, angle = _log(b, b.add(x, 1), y)
    near = b.mul(b.apply(Fn.LOG1P, b.add(b.mul(x, b.add(x, 2)), b.mul(y, y))), 0.5)
    is_near = b.apply(Fn.LT, b.add(b.apply(Fn.ABS, x), b.apply(Fn.ABS, y)), 0.5)
    return b.select(is_near, near, far), angle


def _sqrt(b: Builder, x: Value, y: Value) -> Parts:
    large = b.apply(Fn.SQRT, b.add(b.mul(b.apply(Fn.ABS, x), 0.5), b.mul(hypotenuse(b, x, y), 0.5)))
    small, _ = _over(b, y, y, b.mul(large, 2))
    is_left, is_below = b.apply(Fn.LT, x, 0), b.apply(Fn.LT, b.add(y, b.div(1, y)), 0)
    imag = b.select(is_left, b.select(is_below, _negated(b, large), large), small)
    return b.select(is_left, b.apply(Fn.ABS, small), large), imag


def _rsqrt(b: Builder, x: Value, y: Value) -> Parts:
    (real, imag), size = _sqrt(b, x, y), hypotenuse(b, x, y)
    return b.div(real, size), b.div(_negated(b, imag), size)


def _sinh(b: Builder, x: Value, y: Value) -> Parts:
    return b.mul(b.apply(Fn.SINH, x), b.apply(Fn.COS, y)), b.mul(b.apply(Fn.COSH, x), b.apply(Fn.SIN, y))


def _cosh(b: Builder, x: Value, y: Value) -> Parts:
    return b.mul(b.apply(Fn.COSH, x), b.apply(Fn.COS, y)), b.mul(b.apply(Fn.SINH, x), b.apply(Fn.SIN, y))


def _cos(b: Builder, x: Value, y: Value) -> Parts:
    return _cosh(b, _negated(b, y), x)


def _tanh(b: Builder, x: Value, y: Value) -> Parts:
    x = clip(b, x, -_TANH_IS_ONE, _TANH_IS_ONE)
    sinh, cos = b.apply(Fn.SINH, x), b.apply(Fn.COS, y)
    divisor = b.add(b.mul(sinh, sinh), b.mul(cos, cos))
    return _over(b, b.mul(sinh, b.apply(Fn.COSH, x)), b.mul(b.apply(Fn.SIN, y), cos), divisor)


def _sigmoid(b: Builder, x: Value, y: Value) -> Parts:
    """1 / (1 + w) on the right and w / (1 + w) on the left, for a power w that cannot overflow."""
    real, imag = _exp(b, _negated(b, b.apply(Fn.ABS, x)), y)
    shifted, square = b.add(real, 1), b.mul(imag, imag)
    above = b.select(b.apply(Fn.LT, x, 0), b.add(b.mul(real, shifted), square), shifted)
    return _over(b, above, imag, b.add(b.mul(shifted, shifted), square))


def _roots_around_one(b: Builder, x: Value, y: Value) -> tuple[Parts, Parts]:
    """Of 1 - z and 1 + z. Kahan's formulas for the inverse functions take no other differences."""
    return _sqrt(b, b.sub(1, x), _negated(b, y)), _sqrt(b, b.add(x, 1), y)


def _asin(b: Builder, x: Value, y: Value) -> Parts:
    (p, q), (r, s) = _roots_around_one(b, x, y)
    real = b.apply(Fn.ATAN2, x, b.sub(b.mul(p, r), b.mul(q, s)))
    return real, b.apply(Fn.ASINH, b.sub(b.mul(p, s), b.mul(q, r)))


def _acos(b: Builder, x: Value, y: Value) -> Parts:
    (p, q), (r, s) = _roots_around_one(b, x, y)
    return b.mul(b.apply(Fn.ATAN2, p, r), 2), b.apply(Fn.ASINH, b.sub(b.mul(q, r), b.mul(p, s)))


def _acosh(b: Builder, x: Value, y: Value) -> Parts:
    (p, q), (r, s) = _sqrt(b, b.sub(x, 1), y), _sqrt(b, b.add(x, 1), y)
    return b.apply(Fn.ASINH, b.add(b.mul(p, r), b.mul(q, s))), b.mul(b.apply(Fn.ATAN2, q, r), 2)


def _atanh(b: Builder, x: Value, y: Value) -> Parts:
    (p, q), (r, s) = _log1p(b, x, y), _log1p(b, _negated(b, x), _negated(b, y))
    return b.mul(b.sub(p, r), 0.5), b.mul(b.sub(q, s), 0.5)


_FORMULAS: dict[str, Formula] = {
    "Acos": _acos,
    "Acosh": _acosh,
    "Asin": _asin,
    "Asinh": _turned(_asin),
    "Atan": _turned(_atanh),
    "Atanh": _atanh,
    "Cos": _cos,
    "Cosh": _cosh,
    "Exp": _exp,
    "Expm1": _expm1,
    "Log": _log,
    "Log1p": _log1p,
    "Rsqrt": _rsqrt,
    "Sigmoid": _sigmoid,
    "Sign": _sign,
    "Sin": _turned(_sinh),
    "Sinh": _sinh,
    "Sqrt": _sqrt,
    "Tan": _turned(_tanh),
    "Tanh": _tanh,
}


def elementary_function(b: Builder, op: str, x: Value) -> Value:
    """Of a real or a complex number. `op` is TensorFlow's name for the function."""
    return joined(b, *_FORMULAS[op](b, *parts(b, x))) if x.dtype in COMPLEX else b.apply(Fn[op.upper()], x)
