"""Functions of one operand, activations, and their gradients."""

import numpy as np
import pytest

from test.support.numbers import f32
from test.support.oracle import check, tf
from test.translate.helpers import (
    INF,
    NAN,
    check_dtypes,
    extremes,
    floats_of,
    in_float64,
    integers_of,
    raw,
    rounded_once,
    words,
)

FUNCTIONS = words("""
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor IsFinite IsInf IsNan
    LeakyRelu Log Log1p Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Square Tan Tanh
""")
GRADIENTS = words("""
    EluGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad
    SoftsignGrad SqrtGrad TanhGrad
""")
SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 6]


@pytest.mark.parametrize("op", FUNCTIONS)
def test_function(op):
    check_dtypes(op, raw[op], (3, 16))


@pytest.mark.parametrize("op", [op for op in FUNCTIONS if op != "Erf"])
def test_function_at_special_values(op):
    check_dtypes(floats_of(op), raw[op], SPECIAL)


def test_erf_at_special_values():
    """TensorFlow's float64 kernel gives NaN for infinity, where its others, and the bridge, give 1."""
    check_dtypes("Erf", raw.Erf, SPECIAL, reference=lambda x: 1 - raw.Erfc(x))


@pytest.mark.parametrize("op", FUNCTIONS)
def test_function_far_from_one(op):
    """Each magnitude is an output of its own, so that large results do not hide the error of small ones."""
    spread = np.linspace(1, 1.25, 8)
    scales = [1e-7, -1e-7, 1e-4, -1e-4, 8, -8, 60, -60, 1e4, -1e4, 1e18]

    def each(*inputs):
        return [raw[op](x) for x in inputs]

    check(each, *(np.float32(spread * scale) for scale in scales), reference=in_float64(each))


@pytest.mark.parametrize("op", ["Abs", "Neg", "Relu", "Relu6", "Round", "Sign", "Square"])
def test_integer_extremes(op):
    check_dtypes(integers_of(op), raw[op], extremes)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)], ids=str)
def test_scalars_and_empty_tensors(shape):
    check(lambda x: [raw[op](x) for op in FUNCTIONS], f32[shape])


@pytest.mark.parametrize("alpha", [0.0, 0.3, -0.5, 2.0])
def test_leaky_relu_slope(alpha):
    def both(x, gradient):
        return raw.LeakyRelu(x, alpha=alpha), raw.LeakyReluGrad(gradient, x, alpha=alpha)

    check_dtypes("LeakyRelu", both, (32,), (32,))


@pytest.mark.parametrize("op", GRADIENTS)
def test_gradient(op):
    check_dtypes(op, raw[op], (3, 16), (3, 16), reference=rounded_once(raw[op]))


@pytest.mark.parametrize("op", GRADIENTS)
def test_gradient_at_special_values(op):
    first, second = np.meshgrid(*[[NAN, INF, -INF, 0, 1, -1, 6]] * 2)
    check_dtypes(["float32", "float64"], raw[op], first.tolist(), second.tolist())


def test_parts_of_complex_numbers():
    def parts(z):
        real = z.dtype.real_dtype
        return raw.Real(z, Tout=real), raw.Imag(z, Tout=real), raw.Conj(z), raw.ComplexAbs(z, Tout=real)

    check_dtypes("Conj", parts, (3, 5))


def test_complex_abs_neither_overflows_nor_underflows():
    edges = [complex(INF, NAN), complex(NAN, 1), complex(1, -INF), 0]
    check(lambda *z: [*map(tf.abs, z)], *map(np.complex64, [[3e30 + 4e30j], [3e-30 - 4e-30j], edges]))


def test_logical_not():
    check(raw.LogicalNot, np.array([True, False]))
