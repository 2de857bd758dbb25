import numpy as np
import pytest

from test.support.kernels import build, check, on_both_devices, run
from test.support.numbers import assert_close, bf16, boolean, f16, f32, f64
from tfbridge.backends.gpu.candidates import attention as attention_offers
from tfbridge.backends.gpu.codegen import attention_tiling
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.target import H100
from tfbridge.ir import Combine, Fn, evaluate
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


@pytest.fixture
def short_sequences(monkeypatch):
    """So that they take the ways of long ones."""
    for name in (
        "LEAST_SKIPPING_KEYS",
        "LEAST_SKIPPING_SCORES",
        "SCORES_FOR_EACH_OF_THE_MASK",
        "LEAST_LIBRARY_OPERATIONS",
    ):
        monkeypatch.setattr(attention_offers, name, 0)


def band(queries, keys, behind, ahead):
    distance = np.arange(keys) - np.arange(queries)[:, None]
    return (distance >= -behind) & (distance <= ahead)


MASKS = {
    "causal": band(200, 330, 999, 0),
    "window": band(200, 330, 150, 20),
    "padded": np.arange(330) < np.array([200, 0]).reshape(2, 1, 1, 1),
    "with holes": band(200, 330, 999, 60) & (np.arange(330) != 70),
    "blind queries": band(200, 330, 999, -40),
}


@on_both_devices
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("how", "part_keys"), [("chosen", 1000), ("added", 100), ("zeroed", 100)])
def test_skipping_hidden_keys_changes_nothing(backend, mask, how, part_keys, short_sequences, monkeypatch):
    monkeypatch.setattr(attention_tiling, "LEAST_PART_KEYS", part_keys)

    def masked(b, q, k, v, mask):
        if how == "added":
            return attend(b, q, k, v, lambda s: b.add(s, b.mul(b.cast(b.apply(Fn.NOT, mask), F32), -1e9)))
        after = (lambda p: b.select(mask, p, 0)) if how == "zeroed" else (lambda p: p)
        return attend(b, q, k, v, lambda s: b.select(mask, s, -1e4), after)

    inputs = f32[2, 200, 1, 16], f32[2, 330, 1, 16], f32[2, 330, 1, 16], MASKS[mask]
    check(backend, masked, *inputs, kernels=["attention"], choices=[0], tf32=True)


@on_both_devices
def test_hidden_keys_count_when_the_visible_ones_score_lower_still(backend, short_sequences):
    def masked(b, q, k, v, mask):
        return attend(b, q, k, v, lambda s: b.select(mask, b.sub(s, 400), -300))

    check(backend, masked, *heads(f32, 200, 330), MASKS["causal"], choices=[0], tf32=True)


def test_hidden_keys_are_not_read(short_sequences):
    def masked(b, q, k, v, mask):
        return attend(b, q, k, v, lambda s: b.select(mask, s, -np.inf))

    graph, arrays = build(masked, *heads(f32, 20, 200), np.arange(200) < 64)
    (clean,) = run("INTERPRETER", optimize(graph), arrays)
    arrays[2][:, 64:] = np.nan
    assert np.array_equal(run("INTERPRETER", optimize(graph), arrays)[0], clean)


@on_both_devices
def test_one_query_s_keys_are_shared_among_blocks(backend):
    schedule = check(backend, attend, *heads(f16, 1, 1100), kernels=["attention"])
    assert all(
        tiling.parts == 4
        for tiling in attention_tiling.attention_tilings(schedule.kernels[0], False, H100).values()
    )


@on_both_devices
@pytest.mark.parametrize("mask", [None, "chosen", "added"])
@pytest.mark.parametrize("sharing", [1, 3])
@pytest.mark.parametrize("spec", [f16, bf16], ids=lambda s: s.dtype.name)
def test_cudnn_takes_plain_and_causal_attention(backend, mask, sharing, spec, short_sequences):
    def grouped(b, q, k, v):
        scores = b.div(b.product(q, "bqghd", k, "bkgd", "bghqk"), 8)
        seen = b.apply(Fn.LE, b.iota([130, 130], 1), b.iota([130, 130], 0))
        if mask:
            bias = b.select(seen, b.constant(0, q.dtype), -1e9)
            scores = b.select(seen, scores, -1e9) if mask == "chosen" else b.add(scores, bias)
        return b.product(softmax(b, scores), "bghqk", v, "bkgd", "bqghd")

    inputs = spec[2, 130, 2, sharing, 64], spec[2, 130, 2, 64], spec[2, 130, 2, 64]
    check(backend, grouped, *inputs, kernels=["attention"], choices=["cuDNN", 0])


def test_cudnn_is_not_offered_a_mask_that_is_nearly_causal(short_sequences):
    def masked(b, q, k, v):
        seen = b.apply(Fn.LT, b.iota([130, 130], 1), b.iota([130, 130], 0))
        return attend(b, q, k, v, lambda s: b.select(seen, s, -np.inf))

    (kernel,) = lower(optimize(build(masked, *heads(f16, 130, 130))[0])).kernels
    assert not any("cuDNN" in name for name in attention_offers.attention_offer(kernel, False, H100))


@on_both_devices
def test_values_near_the_largest_float_do_not_overflow(backend):
    q, k, v = heads(f32)
    check(backend, attend, q, k, np.abs(v.draw(0)) * np.float32(3e37), kernels=["attention"], choices=[0])


def test_float16_factors_after_the_softmax_do_not_overflow():
    def scaled(b, q, k, v, m):
        return attend(b, q, k, v, after=lambda p: b.mul(b.mul(p, m), m))

    q, k, v = (x.draw(0) / 100 for x in heads(f16))
    check("INTERPRETER", scaled, q, k, v, np.full((1, 1, 1, 70), 400, "float16"), choices=[0])


@on_both_devices
@pytest.mark.parametrize("size", [1, 30], ids=["hidden", "showing through"])
def test_cudnn_s_answer_is_replaced_when_scores_outgrow_a_small_mask(backend, size, short_sequences):
    def masked(b, q, k, v):
        seen = b.apply(Fn.LE, b.iota([130, 130], 1), b.iota([130, 130], 0))
        return attend(b, q, k, v, lambda s: b.add(s, b.select(seen, b.constant(0, q.dtype), -300)))

    # Whole numbers, so that no rounding decides which score is largest.
    q, k = (
        np.sign(f16[1, 130, 2, 64].draw(seed)) * np.float16(scale)
        for seed, scale in [(0, size), (1, 8 if size > 1 else 1)]
    )
    check(backend, masked, q, k, f16[1, 130, 2, 64], choices=["cuDNN"])


def test_one_query_may_be_repeated():
    def repeated(b, q, k, v):
        return attend(b, b.broadcast(q, (2, 37, 2, 16)), k, v)

    check("INTERPRETER", repeated, *heads(f16, queries=1), choices=[0])


def up_to_a_position(b, q, k, v, position):
    visible = b.apply(Fn.LE, b.iota([q.shape[1], k.shape[1]], 1), b.add(b.iota([q.shape[1], 1], 0), position))
    return attend(b, q, k, v, lambda s: b.select(visible, s, -1e4))


def by_a_loaded_mask(b, q, k, v, mask):
    return attend(b, q, k, v, lambda s: b.add(s, b.mul(b.cast(b.apply(Fn.NOT, mask), s.dtype), -1e9)))


@on_both_devices
@pytest.mark.parametrize(
    ("function", "queries", "given", "filled"),
    [
        (up_to_a_position, 1, np.int32(70), 128),
        (up_to_a_position, 3, np.int32(400), 448),
        (up_to_a_position, 1, np.int32(-1), 1100),
        (by_a_loaded_mask, 1, np.arange(1100) < np.array([5, 130]).reshape(2, 1, 1, 1), 192),
    ],
)
def test_a_few_queries_read_only_the_filled_rows_of_a_cache(backend, function, queries, given, filled):
    graph, arrays = build(function, *heads(bf16, queries, 1100), given)
    (expected,) = evaluate(graph, arrays)
    arrays[1][:, filled:] = arrays[2][:, filled:] = np.nan
    assert_close(run(backend, optimize(graph), arrays)[0], expected)
