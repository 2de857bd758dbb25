import numpy as np
import pytest

from test.support.numbers import Random, draw, f32
from test.support.oracle import check
from test.translate.helpers import INF, NAN, check_dtypes, dtypes_of, extremes, raw
from tfbridge.ir.types import DTYPES, FLOATS, INTEGERS, REALS


def names(dtypes):
    return sorted(dtype.name for dtype in dtypes)


def casts(targets, **attrs):
    return lambda x: [raw.Cast(x, DstT=target, **attrs) for target in targets]


@pytest.mark.parametrize("source", names(DTYPES))
def test_every_pair_of_dtypes(source):
    values = np.array([0, 1, 0.4, 0.6, 2.5, 3.5, 99.9, 127]).astype(source)
    check(casts(names(DTYPES)), values, tolerance=0)


@pytest.mark.parametrize("source", names(INTEGERS))
def test_integers_wrap_and_round(source):
    check(casts([*names(REALS), "bool"]), extremes(source), tolerance=0)


def test_negative_floats_truncate_towards_zero():
    check_dtypes(names(FLOATS), casts(["int8", "int16", "int32", "int64"]), [-0.9, -1.5, -2.5, -99.9])


def test_floats_round_to_even_and_overflow():
    ties = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-24, 2**-20]
    check_dtypes(
        ["float32", "float64"], casts([*names(FLOATS), "bool"]), [*ties, NAN, INF, -INF, -0.0], tolerance=0
    )
    check(casts(names(FLOATS)), np.float64([65519, 65520, -1e5]), tolerance=0)


def test_truncate_drops_bits():
    def ordinary(dtype):
        return np.append(Random(dtype)[40].draw(0), [NAN, INF]).astype(dtype)

    check_dtypes(names(FLOATS), casts(names(FLOATS), Truncate=True), ordinary, tolerance=0)
    # An integer cannot hold the last two, and C++ leaves such a cast undefined.
    check_dtypes(names(FLOATS), casts(["int32"], Truncate=True), lambda t: ordinary(t)[:-2], tolerance=0)


def test_round_trip_through_a_narrow_type_is_not_dropped():
    def trips(x):
        return [raw.Cast(y, DstT="float32") for y in casts(["float16", "bfloat16", "int32", "bool"])(x)]

    check(trips, f32[32], tolerance=0)


def test_complex_to_real_keeps_the_real_part():
    check(casts(["float32", "float16", "int32", "bool", "complex128"]), np.complex64([1.5 + 2j, 3j, -2, 0]))


@pytest.mark.parametrize("source", names(REALS))
def test_bitcast_to_every_width(source):
    def reinterpreted(x):
        results = []
        for target in dtypes_of("Bitcast"):
            parts = target.itemsize // x.dtype.size
            results.append(raw.Bitcast(x[:, :parts] if parts > 1 else x, type=target))
        return results

    # Each byte is from 0x30 to 0x4f, so that no float is NaN or subnormal.
    data = np.random.default_rng(0).integers(0x30, 0x50, (2, 16 * np.dtype(source).itemsize), np.uint8)
    check(reinterpreted, data.view(source), tolerance=0)


def test_bitcast_keeps_the_sign_bit_of_each_part():
    check(lambda x: raw.Bitcast(raw.Bitcast(x, type="int8"), type="int64"), extremes("int64"))


@pytest.mark.parametrize(("part", "whole"), [("float32", "complex64"), ("float64", "complex128")])
def test_complex_broadcasts_its_parts(part, whole):
    real, imag = draw([Random(part)[3, 1], Random(part)[4]])
    check(lambda real, imag: raw.Complex(real, imag, Tout=whole), real, imag, tolerance=0)
