"""Special functions, and functions of complex numbers."""

import numpy as np
import pytest

from test.support.numbers import c64, c128, f32
from test.support.oracle import check, check_error
from test.translate.helpers import INF, NAN, check_dtypes, in_float64, raw, words
from tfbridge.ir.types import C64, C128, F32, F64

COMPLEX = [C64, C128]
ELEMENTARY = words(
    "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Expm1 Log Log1p Rsqrt Sigmoid Sin Sinh Sqrt Tan Tanh"
)


@pytest.mark.parametrize("op", words("Lgamma Digamma BesselI0e BesselI1e"))
def test_function_of_any_number(op):
    spread = np.linspace(1.03, 1.22, 8)
    scales = [1e-3, -1e-3, 0.3, -0.3, 2, -2.2, 55, -70, 450, 1e4]

    def each(*inputs):
        return [raw[op](x) for x in inputs]

    check_dtypes(op, each, *(list(spread * scale) for scale in scales), reference=in_float64(each))
    check_dtypes([F32, F64], raw[op], [NAN, INF, 0.0, -1, -2, 1, 2, 3])


@pytest.mark.parametrize("op", ["Erfinv", "Ndtri"])
def test_inverse_of_a_distribution(op):
    check_dtypes(op, raw[op], [*np.linspace(0.01, 0.99, 15), 0, 1, -1, -0.5, 2, NAN])


def test_next_after():
    starts = [1, -1, 3e38, INF, NAN, 0.5]
    check_dtypes("NextAfter", raw.NextAfter, starts, [[INF], [-INF], [1], [NAN]], tolerance=0)


def test_approximate_equal():
    check_dtypes(
        "ApproximateEqual",
        lambda x, y: raw.ApproximateEqual(x, y, 0.5),
        [1, 1, 1, INF, NAN],
        [1.25, 1.5, 2, INF, 1],
    )
    check_error(raw.ApproximateEqual, f32[3, 5], f32[5], match=["ApproximateEqual", "same shape"])


def test_other_names_and_the_angle():
    check_dtypes("Inv", lambda x, y: [raw.Inv(x), raw.InvGrad(x, y)], (7,), (7,))
    check(raw.Angle, np.complex64([1, -1, 1j, 0, -2 - 3j, complex(-1, -0.0)]))


@pytest.mark.parametrize("op", ELEMENTARY)
def test_complex_function_near_zero_far_out_and_on_its_cuts(op):
    ring = np.exp(1j * np.arange(0.3, 6, 0.7))
    cuts = [complex(*pair) for far in (2.0, -2.0, -0.5) for pair in ((far, 0.0), (0.0, far))]

    def each(*inputs):
        return [raw[op](x) for x in inputs]

    def wide(*inputs):
        return [raw.Cast(raw[op](raw.Cast(x, "complex128")), "complex64") for x in inputs]

    check(each, np.complex64(ring * 1e-3), np.complex64(ring * 30), np.complex64(cuts), reference=wide)


@pytest.mark.parametrize("op", words("DivNoNan MulNoNan Xdivy Xlogy Xlog1py Pow SquaredDifference"))
def test_complex_arithmetic_with_zeros(op):
    zero_y = [0] if "NoNan" in op else []
    check_dtypes(COMPLEX, raw[op], [0, 1 + 2j, -3j, -2, *[1j] * len(zero_y)], [2, 0.5 - 1j, 3j, 1.5, *zero_y])


def test_zero_has_a_complex_root_and_sign():
    check_dtypes(COMPLEX, lambda x: [raw.Sqrt(x), raw.Sign(x)], [0, -4, 3 - 4j])


@pytest.mark.parametrize("shape", [(19, 2), (1, 3), (0, 2)], ids=str)
def test_complex_products(shape):
    def each(x):
        running = [raw.Cumprod(x, 0), raw.Cumprod(x, 1, True, True)]
        return raw.Prod(x, 0), raw.Prod(x, 1, True), raw.Prod(x, [0, 1]), running

    check_dtypes(COMPLEX, each, shape)


def test_a_real_factor_scales_both_parts():
    check(lambda z, x: [z * raw.Cast(x, "complex64"), z / 3, 2 * z], c64[3, 4], f32[4], kernels=1)


def test_the_bits_of_complex_numbers():
    def each(z, wide):
        narrower = [raw.Bitcast(x, dtype) for x in (z, wide) for dtype in ("uint16", "int64", "complex64")]
        return (
            narrower,
            [raw.Bitcast(x, "complex128") for x in narrower[3:]],
            raw.Bitcast(narrower[1], "complex64"),
        )

    check(each, c64[3, 2], c128[3], tolerance=0)


def test_complex_numbers_are_clipped_by_their_parts():
    check(raw.ClipByValue, c64[9], np.complex64(-0.5 - 0.2j), np.complex64(0.3 + 0.9j), tolerance=0)
