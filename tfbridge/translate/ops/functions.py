"""Functions of one operand, and the gradients that TensorFlow has ops for."""

import numpy as np

from tfbridge.ir import Builder, Fn, Value
from tfbridge.ir.types import COMPLEX, F32, F64, FLOATS, I32, I64, NUMBERS, SIGNED
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._numerics import is_finite, widen
from tfbridge.translate.registry import translates


@translates("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", dtypes=FLOATS)
@translates("Tan", "Tanh", "Erf", "Erfc", "Exp", "Expm1", "Log", "Log1p", "Sigmoid", dtypes=FLOATS)
@translates("Ceil", "Floor", "Rsqrt", "Sqrt", dtypes=FLOATS)
@translates("Rint", dtypes=frozenset({F32, F64}))
@translates("Abs", dtypes=FLOATS | SIGNED)
@translates("Neg", dtypes=FLOATS | SIGNED | COMPLEX)
@translates("Real", "Imag", "Conj", dtypes=COMPLEX)
def same_name_in_the_ir(b: Builder, x: Value, *, node: TFNode) -> Value:
    return b.apply(Fn[node.op.upper()], x)


@translates("Round", dtypes=FLOATS | {I32, I64})
def round_half_to_even(b: Builder, x: Value) -> Value:
    return b.apply(Fn.RINT, x) if x.dtype in FLOATS else x


@translates("Sign", dtypes=FLOATS | SIGNED)
def sign(b: Builder, x: Value) -> Value:
    zero_or_nan = b.apply(Fn.ABS, x)
    return b.select(b.apply(Fn.GT, x, 0), 1, b.select(b.apply(Fn.LT, x, 0), -1, zero_or_nan))


@translates("Square", dtypes=NUMBERS)
def square(b: Builder, x: Value) -> Value:
    return b.mul(x, x)


@translates("Reciprocal", dtypes=FLOATS)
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
    real, imag = (b.apply(Fn.ABS, b.apply(part, x)) for part in (Fn.REAL, Fn.IMAG))
    # Squaring the parts themselves could overflow where the result does not.
    large, small = b.apply(Fn.MAX, real, imag), b.apply(Fn.MIN, real, imag)
    ratio = b.select(b.apply(Fn.EQ, large, 0), 0, b.div(small, large))
    length = b.mul(large, b.apply(Fn.SQRT, b.add(b.mul(ratio, ratio), 1)))
    return b.select(b.apply(Fn.OR, is_infinite(b, real), is_infinite(b, imag)), np.inf, length)


def _gradient_operands(b: Builder, y: Value, dy: Value) -> tuple[Value, Value]:
    if y.size != dy.size:
        raise Mismatch(f"y and dy must have the same number of elements, but have {y.size} vs {dy.size}")
    return widen(b, y), widen(b, b.reshape(dy, y.shape))


def _unless_zero(b: Builder, gradient: Value, scaled: Value) -> Value:
    """A gradient of zero stays zero where the slope is infinite."""
    return b.select(b.apply(Fn.EQ, gradient, 0), 0, scaled)


@translates("TanhGrad", dtypes=FLOATS)
def tanh_gradient(b: Builder, y: Value, dy: Value) -> Value:
    result, gradient = _gradient_operands(b, y, dy)
    return b.cast(b.mul(gradient, b.sub(1, b.mul(result, result))), y.dtype)


@translates("SigmoidGrad", dtypes=FLOATS)
def sigmoid_gradient(b: Builder, y: Value, dy: Value) -> Value:
    result, gradient = _gradient_operands(b, y, dy)
    return b.cast(b.mul(b.mul(gradient, result), b.sub(1, result)), y.dtype)


@translates("SqrtGrad", dtypes=FLOATS)
def sqrt_gradient(b: Builder, y: Value, dy: Value) -> Value:
    result, gradient = _gradient_operands(b, y, dy)
    return b.cast(_unless_zero(b, gradient, b.div(b.mul(gradient, 0.5), result)), y.dtype)


@translates("RsqrtGrad", dtypes=FLOATS)
def rsqrt_gradient(b: Builder, y: Value, dy: Value) -> Value:
    result, gradient = _gradient_operands(b, y, dy)
    # The cube by itself leaves the range long before the answer does.
    scaled = b.mul(b.mul(b.mul(gradient, result), -0.5), b.mul(result, result))
    return b.cast(_unless_zero(b, gradient, scaled), y.dtype)


@translates("ReciprocalGrad", dtypes=FLOATS)
def reciprocal_gradient(b: Builder, y: Value, dy: Value) -> Value:
    result, gradient = _gradient_operands(b, y, dy)
    scaled = b.mul(gradient, b.apply(Fn.NEG, b.mul(result, result)))
    return b.cast(_unless_zero(b, gradient, scaled), y.dtype)
