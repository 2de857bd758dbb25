import itertools

import numpy as np
import pytest

from test.support.numbers import f32
from test.support.oracle import check, check_error
from test.translate.helpers import INF, NAN, check_dtypes, raw

RANGES = [(-1.0, 1.0), (-0.3, 2.1), (0.2, 1.5), (-2.0, -0.5), (-6.0, 6.0)]
FLAGS = list(itertools.product([False, True], repeat=2))


@pytest.mark.parametrize("bounds", RANGES, ids=str)
def test_fake_quant(bounds):
    def rounded(x, low, high):
        settings = [{"num_bits": bits, "narrow_range": narrow} for bits in (2, 8) for narrow in (False, True)]
        by_attributes = [raw.FakeQuantWithMinMaxArgs(x, *bounds, **each) for each in settings]
        return by_attributes, [raw.FakeQuantWithMinMaxVars(x, low, high, **each) for each in settings]

    check(rounded, f32[64], *np.float32(bounds))


def test_fake_quant_rounds_halves_up_and_clips_infinity():
    x = np.float32([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, INF, -INF, NAN])
    check(lambda x: raw.FakeQuantWithMinMaxArgs(x, -4.0, 3.0, num_bits=3), x)


def test_fake_quant_without_a_range_gives_zeros():
    check(raw.FakeQuantWithMinMaxVars, f32[4], *np.float32([0, 0]))


def both_versions(x, low, high, **attrs):
    return (
        raw.QuantizeAndDequantizeV2(x, low, high, num_bits=5, **attrs),
        raw.QuantizeAndDequantizeV3(x, low, high, 8, **attrs),
    )


@pytest.mark.parametrize("range_given", [False, True])
@pytest.mark.parametrize("bounds", RANGES[:4], ids=str)
def test_quantize_and_dequantize(bounds, range_given):
    def rounded(x):
        attrs = {"range_given": range_given}
        return [both_versions(x, *bounds, signed_input=s, narrow_range=n, **attrs) for s, n in FLAGS]

    check(rounded, f32[64])


@pytest.mark.parametrize("range_given", [False, True])
def test_range_for_each_slice(range_given):
    def rounded(*inputs):
        if range_given:
            return raw.QuantizeAndDequantizeV3(*inputs, 8, axis=1, range_given=True)
        return both_versions(*inputs, axis=1, range_given=False)

    check_dtypes("QuantizeAndDequantizeV2", rounded, (4, 3, 5), [-1, -0.5, 0], [1, 2, 0.7])


@pytest.mark.parametrize("mode", ["HALF_UP", "HALF_TO_EVEN"])
def test_round_mode(mode):
    attrs = {"range_given": True, "round_mode": mode}
    check(lambda x: raw.QuantizeAndDequantizeV2(x, -128.0, 127.0, **attrs), np.arange(-4, 4, 0.5, np.float32))


@pytest.mark.parametrize("x", [np.zeros(3, np.float32), f32[0]], ids=["zeros", "empty"])
def test_no_range_to_measure(x):
    check(lambda x: both_versions(x, 0.0, 0.0, range_given=False), x)


def test_crossed_range():
    inputs = f32[3], *np.float32([1, -1])
    check_error(lambda *x: raw.QuantizeAndDequantizeV2(*x, range_given=True), *inputs, match="input_min")


@pytest.mark.parametrize("bounds", [*RANGES, (0.0, 0.0)], ids=str)
def test_fake_quant_gradients(bounds):
    def gradients(dy, x, low, high):
        attrs = {"num_bits": 3, "narrow_range": True}
        by_attributes = [raw.FakeQuantWithMinMaxArgsGradient(dy, x, *bounds, **attrs)] if any(bounds) else []
        return by_attributes, list(raw.FakeQuantWithMinMaxVarsGradient(dy, x, low, high, **attrs))

    check(gradients, f32[8, 8], f32[8, 8], *np.float32(bounds))


@pytest.mark.parametrize("shape", [(6,), (9, 6), (2, 3, 4, 6)], ids=str)
def test_fake_quant_for_each_channel(shape):
    def both(dy, *inputs):
        gradients = raw.FakeQuantWithMinMaxVarsPerChannelGradient(dy, *inputs, num_bits=4)
        return raw.FakeQuantWithMinMaxVarsPerChannel(*inputs, num_bits=4), list(gradients)

    check(both, f32[shape], f32[shape], *np.float32([*RANGES, (0, 0)]).T)


@pytest.mark.parametrize(("axis", "range_given"), [(-1, False), (-1, True), (1, False)])
def test_version_4_and_its_gradient(axis, range_given):
    def both(dy, *inputs):
        rounded = raw.QuantizeAndDequantizeV4(*inputs, num_bits=5, range_given=range_given, axis=axis)
        return rounded, list(raw.QuantizeAndDequantizeV4Grad(dy, *inputs, axis=axis))

    bounds = ([-1, -0.5, 0], [1, 2, 0.7]) if axis == 1 else (lambda t: t.type(-0.3), lambda t: t.type(1.1))
    check_dtypes("QuantizeAndDequantizeV4", both, (4, 3, 5), (4, 3, 5), *bounds)
