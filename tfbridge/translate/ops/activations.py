"""Activations and their gradients."""

from tfbridge.ir import Builder, Fn, Value
from tfbridge.ir.types import FLOATS, REALS
from tfbridge.translate.ops._numerics import widen
from tfbridge.translate.ops._shared import require_same_shape
from tfbridge.translate.registry import translates

_SELU_SCALE = 1.0507009873554805
_SELU_SCALE_TIMES_ALPHA = 1.7580993408473768


@translates("Relu", dtypes=REALS)
def relu(b: Builder, features: Value) -> Value:
    return b.apply(Fn.MAX, features, 0)


@translates("Relu6", dtypes=REALS)
def relu6(b: Builder, features: Value) -> Value:
    return b.apply(Fn.MIN, relu(b, features), 6)


@translates("LeakyRelu", dtypes=FLOATS)
def leaky_relu(b: Builder, features: Value, *, alpha: float) -> Value:
    x = widen(b, features)
    return b.cast(b.select(b.apply(Fn.GT, x, 0), x, b.mul(x, alpha)), features.dtype)


@translates("Elu", dtypes=FLOATS)
def elu(b: Builder, features: Value) -> Value:
    return b.select(b.apply(Fn.LT, features, 0), b.apply(Fn.EXPM1, features), features)


@translates("Selu", dtypes=FLOATS)
def selu(b: Builder, features: Value) -> Value:
    x = widen(b, features)
    negative = b.mul(b.apply(Fn.EXPM1, x), _SELU_SCALE_TIMES_ALPHA)
    return b.cast(b.select(b.apply(Fn.LT, x, 0), negative, b.mul(x, _SELU_SCALE)), features.dtype)


@translates("Softplus", dtypes=FLOATS)
def softplus(b: Builder, features: Value) -> Value:
    x = widen(b, features)
    decay = b.apply(Fn.EXP, b.apply(Fn.NEG, b.apply(Fn.ABS, x)))
    return b.cast(b.add(relu(b, x), b.apply(Fn.LOG1P, decay)), features.dtype)


@translates("Softsign", dtypes=FLOATS)
def softsign(b: Builder, features: Value) -> Value:
    x = widen(b, features)
    return b.cast(b.div(x, b.add(b.apply(Fn.ABS, x), 1)), features.dtype)


def _gradient_operands(b: Builder, gradients: Value, name: str, other: Value) -> tuple[Value, Value]:
    require_same_shape("gradients", gradients.shape, name, other.shape)
    return widen(b, gradients), widen(b, other)


@translates("ReluGrad", dtypes=REALS)
def relu_gradient(b: Builder, gradients: Value, features: Value) -> Value:
    require_same_shape("gradients", gradients.shape, "features", features.shape)
    # A product and not a choice: TensorFlow lets a NaN gradient through where the unit is off.
    return b.mul(gradients, b.cast(b.apply(Fn.GT, features, 0), gradients.dtype))


@translates("Relu6Grad", dtypes=REALS)
def relu6_gradient(b: Builder, gradients: Value, features: Value) -> Value:
    return b.mul(relu_gradient(b, gradients, features), b.cast(b.apply(Fn.LT, features, 6), gradients.dtype))


@translates("LeakyReluGrad", dtypes=FLOATS)
def leaky_relu_gradient(b: Builder, gradients: Value, features: Value, *, alpha: float) -> Value:
    dy, x = _gradient_operands(b, gradients, "features", features)
    return b.cast(b.select(b.apply(Fn.GT, x, 0), dy, b.mul(dy, alpha)), gradients.dtype)


@translates("EluGrad", dtypes=FLOATS)
def elu_gradient(b: Builder, gradients: Value, outputs: Value) -> Value:
    dy, y = _gradient_operands(b, gradients, "outputs", outputs)
    return b.cast(b.select(b.apply(Fn.LT, y, 0), b.mul(dy, b.add(y, 1)), dy), gradients.dtype)


@translates("SeluGrad", dtypes=FLOATS)
def selu_gradient(b: Builder, gradients: Value, outputs: Value) -> Value:
    dy, y = _gradient_operands(b, gradients, "outputs", outputs)
    slope = b.select(b.apply(Fn.GE, y, 0), _SELU_SCALE, b.add(y, _SELU_SCALE_TIMES_ALPHA))
    return b.cast(b.mul(dy, slope), gradients.dtype)


@translates("SoftplusGrad", dtypes=FLOATS)
def softplus_gradient(b: Builder, gradients: Value, features: Value) -> Value:
    dy, x = _gradient_operands(b, gradients, "features", features)
    return b.cast(b.mul(dy, b.apply(Fn.SIGMOID, x)), gradients.dtype)


@translates("SoftsignGrad", dtypes=FLOATS)
def softsign_gradient(b: Builder, gradients: Value, features: Value) -> Value:
    dy, x = _gradient_operands(b, gradients, "features", features)
    divisor = b.add(b.apply(Fn.ABS, x), 1)
    return b.cast(b.div(dy, b.mul(divisor, divisor)), gradients.dtype)
