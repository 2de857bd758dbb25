import numpy as np
import pytest

from test.support.kernels import build, check, on_both_devices
from test.support.numbers import bf16, boolean, f16, f32, f64
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.ir import Combine, Fn
from tfbridge.ir.types import F32
from tfbridge.passes import optimize


def softmax(b, x, axis=-1):
    wide = b.cast(x, F32)
    powers = b.apply(Fn.EXP, b.sub(wide, b.reduce(Combine.MAX, wide, [axis])))
    return b.cast(b.div(powers, b.reduce(Combine.SUM, powers, [axis])), x.dtype)


def attend(b, q, k, v, before=lambda s: s, after=lambda p: p):
    scores = b.mul(b.product(q, "bqhd", k, "bkhd", "bhqk"), 0.125)
    return b.product(after(softmax(b, before(scores))), "bhqk", v, "bkhe", "bqhe")


def heads(spec, queries=37, keys=70, depth=16, width=24):
    return spec[2, queries, 2, depth], spec[2, keys, 2, depth], spec[2, keys, 2, width]


@on_both_devices
@pytest.mark.parametrize("spec", [f16, bf16, f32], ids=lambda s: s.dtype.name)
def test_additive_mask(backend, spec):
    def masked(b, q, k, v, mask):
        return attend(b, q, k, v, before=lambda s: b.add(s, mask))

    check(backend, masked, *heads(spec), spec[2, 1, 1, 70], kernels=["attention"])


@on_both_devices
def test_causal_mask(backend):
    def causal(b, q, k, v):
        visible = b.apply(Fn.LE, b.iota([37, 70], 1), b.iota([37, 70], 0))
        return attend(b, q, k, v, before=lambda s: b.select(visible, s, -np.inf))

    check(backend, causal, *heads(f32), kernels=["attention"])


@on_both_devices
@pytest.mark.parametrize("fill", [-np.inf, -1e9])
def test_masked_rows_and_leading_keys_give_what_a_plain_softmax_gives(backend, fill):
    mask = boolean[2, 1, 37, 70].draw(0)
    mask[0, 0, 5], mask[1, 0, 6, :66] = False, False

    def masked(b, q, k, v, mask):
        return attend(b, q, k, v, before=lambda s: b.select(mask, s, fill))

    check(backend, masked, *heads(f32), mask, kernels=["attention"])


@on_both_devices
def test_mask_applied_after_the_softmax(backend):
    def masked(b, q, k, v, mask):
        return attend(b, q, k, v, after=lambda p: b.mul(p, b.cast(mask, F32)))

    check(backend, masked, *heads(f32), boolean[2, 1, 37, 70], kernels=["attention"])


@on_both_devices
@pytest.mark.parametrize("queries", [1, 9])
def test_grouped_heads(backend, queries):
    def grouped(b, q, k, v):
        return b.product(softmax(b, b.product(q, "bqghd", k, "bkgd", "bghqk")), "bghqk", v, "bkgd", "bqghd")

    q = f32[2, queries, 2, 3, 16].draw(0) / 4
    check(backend, grouped, q, f32[2, 40, 2, 16], f32[2, 40, 2, 16], kernels=["attention"])


@pytest.mark.gpu
@pytest.mark.parametrize(("spec", "depth"), [(f16, 64), (f16, 128), (f32, 64)])
def test_large_tiles(spec, depth):
    check("GPU", attend, *[spec[2, 1000, 10, depth]] * 3, kernels=["attention"], tf32=spec is f32)


def test_weights_that_are_also_an_output_are_stored():
    def both(b, q, k, v):
        weights = softmax(b, b.product(q, "qd", k, "kd", "qk"))
        return weights, b.product(weights, "qk", v, "kd", "qd")

    check("INTERPRETER", both, *[f32[20, 16]] * 3, kernels=["product", "reduction", "product"], choices=[0])


def test_softmax_over_the_queries_is_not_attention():
    def crossed(b, q, k, v):
        return b.product(softmax(b, b.product(q, "qd", k, "kd", "qk"), axis=0), "qk", v, "kd", "qd")

    check(
        "INTERPRETER", crossed, *[f32[20, 16]] * 3, kernels=["product", "reduction", "product"], choices=[0]
    )


@on_both_devices
@pytest.mark.parametrize("fill", [-np.inf, -1e9])
@pytest.mark.parametrize("shape", [(2, 1, 37, 70), (2, 1, 1, 70), (2, 1, 37, 1)], ids=str)
def test_weights_chosen_to_be_zero_hide_a_fully_masked_row(backend, fill, shape):
    mask = boolean[shape].draw(0)
    mask[0, 0, 0] = False

    def masked(b, q, k, v, mask):
        return attend(b, q, k, v, lambda s: b.select(mask, s, fill), lambda p: b.select(mask, p, 0))

    check(backend, masked, *heads(f32), mask, kernels=["attention"], choices=[0])


def test_a_mask_that_two_layers_share_is_computed_apart():
    def two_layers(b, q, k, v, bias, mask):
        both = b.add(bias, mask)
        first = attend(b, q, k, v, before=lambda s: b.add(s, both))
        return attend(b, first, k, v, before=lambda s: b.add(s, both))

    inputs = *heads(f32, width=16), f32[2, 2, 37, 70], f32[2, 2, 37, 70]
    check("INTERPRETER", two_layers, *inputs, kernels=["pointwise", "attention", "attention"], choices=[0])


@pytest.mark.parametrize(
    ("inputs", "returns_weights", "reason"),
    [
        (heads(f16, depth=512), False, "a head of 512 is deeper than 256"),
        (heads(f64), False, "do not add float64"),
        (heads(f16), True, "needed elsewhere too"),
    ],
)
def test_attention_that_stays_apart_says_why(inputs, returns_weights, reason):
    def attention(b, q, k, v):
        weights = softmax(b, b.product(q, "bqhd", k, "bkhd", "bhqk"))
        return b.product(weights, "bhqk", v, "bkhe", "bqhe"), *[weights] * returns_weights

    refusals = lower(optimize(build(attention, *inputs)[0])).refusals
    assert any("as attention" in each.reason and reason in each.reason for each in refusals), refusals
