"""Functions of one operand, and the gradients that TensorFlow has ops for."""

import numpy as np

from tfbridge.ir import Builder, Fn, Value
from tfbridge.ir.types import COMPLEX, F32, F64, FLOATS, I32, I64, NUMBERS, SIGNED
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._complex import conjugate, magnitude, parts
from tfbridge.translate.ops._complex_functions import elementary_function
from tfbridge.translate.ops._numerics import is_finite, widen
from tfbridge.translate.registry import translates

_INEXACT = FLOATS | COMPLEX


@translates("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", dtypes=_INEXACT)
@translates("Tan", "Tanh", "Exp", "Expm1", "Log", "Log1p", "Sigmoid", "Rsqrt", "Sqrt", dtypes=_INEXACT)
def elementary(b: Builder, x: Value, *, node: TFNode) -> Value:
    return elementary_function(b, node.op, x)


@translates("Ceil", "Floor", "Erf", "Erfc", dtypes=FLOATS)
@translates("Rint", dtypes=frozenset({F32, F64}))
@translates("Abs", dtypes=FLOATS | SIGNED)
@translates("Neg", dtypes=FLOATS | SIGNED | COMPLEX)
@translates("Real", "Imag", "Conj", dtypes=COMPLEX)
def same_name_in_the_ir(b: Builder, x: Value, *, node: TFNode) -> Value:
    return b.apply(Fn[node.op.upper()], x)


@translates("Round", dtypes=FLOATS | {I32, I64})
def round_half_to_even(b: Builder, x: Value) -> Value:
    return b.apply(Fn.RINT, x) if x.dtype in FLOATS else x


@translates("Sign", dtypes=_INEXACT | SIGNED)
def sign(b: Builder, x: Value) -> Value:
    if x.dtype in COMPLEX:
        return elementary_function(b, "Sign", x)
    zero_or_nan = b.apply(Fn.ABS, x)
    return b.select(b.apply(Fn.GT, x, 0), 1, b.select(b.apply(Fn.LT, x, 0), -1, zero_or_nan))


@translates("Square", dtypes=NUMBERS)
def square(b: Builder, x: Value) -> Value:
    return b.mul(x, x)


@translates("Reciprocal", "Inv", dtypes=_INEXACT)
def reciprocal(b: Builder, x: Value) -> Value:
    return b.div(1, x)


@translates("IsNan", dtypes=FLOATS)
def is_nan(b: Builder, x: Value) -> Value:
    return b.apply(Fn.NE, x, x)


@translates("IsInf", dtypes=FLOATS)
def is_infinite(b: Builder, x: Value) -> Value:
    return b.apply(Fn.EQ, b.apply(Fn.ABS, x), np.inf)


translates("IsFinite", dtypes=FLOATS)(is_finite)


@translates("ComplexAbs", dtypes=COMPLEX)
def complex_abs(b: Builder, x: Value) -> Value:
    return magnitude(b, x)


@translates("Angle", dtypes=COMPLEX)
def angle(b: Builder, input: Value) -> Value:
    return b.apply(Fn.ATAN2, *reversed(parts(b, input)))


def _gradient_operands(b: Builder, y: Value, dy: Value) -> tuple[Value, Value]:
    if y.size != dy.size:
        raise Mismatch(f"y and dy must have the same number of elements, but have {y.size} vs {dy.size}")
    return widen(b, y), widen(b, b.reshape(dy, y.shape))


def _unless_zero(b: Builder, gradient: Value, scaled: Value) -> Value:
    """A gradient of zero stays zero where the slope is infinite."""
    return b.select(b.apply(Fn.EQ, gradient, 0), 0, scaled)


@translates("TanhGrad", dtypes=_INEXACT)
def tanh_gradient(b: Builder, y: Value, dy: Value) -> Value:
    result, gradient = _gradient_operands(b, y, dy)
    return b.cast(b.mul(gradient, b.sub(1, b.mul(result, result))), y.dtype)


@translates("SigmoidGrad", dtypes=_INEXACT)
def sigmoid_gradient(b: Builder, y: Value, dy: Value) -> Value:
    result, gradient = _gradient_operands(b, y, dy)
    return b.cast(b.mul(b.mul(gradient, result), b.sub(1, result)), y.dtype)


@translates("SqrtGrad", dtypes=_INEXACT)
def sqrt_gradient(b: Builder, y: Value, dy: Value) -> Value:
    result, gradient = _gradient_operands(b, y, dy)
    return b.cast(_unless_zero(b, gradient, b.div(b.mul(gradient, 0.5), conjugate(b, result))), y.dtype)


@translates("RsqrtGrad", dtypes=_INEXACT)
def rsqrt_gradient(b: Builder, y: Value, dy: Value) -> Value:
    result, gradient = _gradient_operands(b, y, dy)
    result = conjugate(b, result)
    # The cube by itself leaves the range long before the answer does.
    scaled = b.mul(b.mul(b.mul(gradient, result), -0.5), b.mul(result, result))
    return b.cast(_unless_zero(b, gradient, scaled), y.dtype)


@translates("ReciprocalGrad", "InvGrad", dtypes=_INEXACT)
def reciprocal_gradient(b: Builder, y: Value, dy: Value) -> Value:
    result, gradient = _gradient_operands(b, y, dy)
    scaled = b.mul(gradient, b.apply(Fn.NEG, conjugate(b, b.mul(result, result))))
    return b.cast(_unless_zero(b, gradient, scaled), y.dtype)
