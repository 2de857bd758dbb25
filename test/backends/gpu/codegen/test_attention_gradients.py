import pytest

from test.backends.gpu.codegen.test_attention import softmax
from test.support.kernels import build, check, choosing, on_both_devices, run
from test.support.numbers import assert_close, bf16, boolean, f16, f32
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.ir import Combine, Fn, evaluate
from tfbridge.passes import optimize

FUSED = ["attention", "attention gradient", "attention gradient", "reduction"]


def step(b, q, k, v, given, mask=None, keep=None, wants_result=True, bias=None):
    """As TensorFlow's gradients spell it. The query has three heads for each head of keys."""
    logits = b.mul(b.product(q, "bqghd", k, "bkgd", "bghqk"), 0.25)
    logits = logits if bias is None else b.add(logits, bias)
    weights = softmax(b, logits if mask is None else b.select(mask, logits, -1e4))
    dropped = weights if keep is None else b.select(keep, b.div(weights, 0.75), 0)
    result = b.product(dropped, "bghqk", v, "bkge", "bqghe")
    back = b.product(given, "bqghe", v, "bkge", "bghqk")
    back = back if keep is None else b.div(b.select(keep, back, 0), 0.75)
    back = b.mul(b.sub(back, b.reduce(Combine.SUM, b.mul(back, weights), [-1])), weights)
    of_logits = back if mask is None else b.select(mask, back, 0)
    back = b.mul(of_logits, 0.25)
    shared = [axis for axis, size in enumerate(bias.shape) if size == 1] if bias else None
    return (
        *[result] * wants_result,
        b.product(back, "bghqk", k, "bkgd", "bqghd"),
        b.product(back, "bghqk", q, "bqghd", "bkgd"),
        b.product(dropped, "bghqk", given, "bqghe", "bkge"),
        *([b.reduce(Combine.SUM, of_logits, shared)] if bias else []),
    )


def operands(spec, queries=21, keys=70, depth=24):
    return (
        spec[2, queries, 2, 3, depth],
        spec[2, keys, 2, depth],
        spec[2, keys, 2, depth],
        spec[2, queries, 2, 3, depth],
    )


def check_step(backend, function, *inputs, choices=(0,), sums=0):
    """The fused kernels round less than the ops one by one, so they are held to float32's answer."""
    graph, arrays = build(function, *inputs)
    wide = [x if x.dtype == bool else x.astype("float32") for x in arrays]
    expected = evaluate(build(function, *wide)[0], wide)
    kernels = lower(optimize(graph)).kernels
    assert (
        sorted(kernel.kind for kernel in kernels if kernel.kind != "pointwise")
        == FUSED + ["reduction"] * sums
    )
    for choice in range(5) if backend == "GPU" else choices:
        with choosing(choice):
            for result, wanted in zip(run(backend, optimize(graph), arrays), expected, strict=True):
                assert_close(result, wanted.astype(result.dtype))
    return kernels


@on_both_devices
@pytest.mark.parametrize("spec", [f16, bf16], ids=lambda s: s.dtype.name)
def test_no_score_reaches_memory(backend, spec):
    kernels = check_step(backend, step, *operands(spec), choices=[0, -1])
    assert max(store.buffer.type.size for kernel in kernels for store in kernel.stores) <= 2 * 70 * 2 * 24


@on_both_devices
def test_masks_and_dropout(backend):
    mask = boolean[2, 1, 1, 21, 70].draw(0)
    mask[0, 0, 0, 3] = False
    check_step(backend, step, *operands(f16), mask, boolean[2, 2, 3, 21, 70])


@on_both_devices
@pytest.mark.parametrize("samples", [1, 2], ids=["shared", "for each sample"])
def test_a_learned_bias(backend, samples):
    def biased(b, q, k, v, given, mask, bias):
        return step(b, q, k, v, given, mask, bias=bias)

    extras = boolean[2, 1, 1, 1, 70], f16[samples, 2, 3, 21, 70]
    check_step(backend, biased, *operands(f16), *extras, choices=[0, -1], sums=2 - samples)


@on_both_devices
def test_gradients_without_the_result(backend):
    check_step(backend, lambda b, *xs: step(b, *xs, wants_result=False), *operands(f16))


@on_both_devices
def test_a_gradient_that_comes_from_the_result(backend):
    def squared_loss(b, q, k, v):
        result = b.product(
            softmax(b, b.mul(b.product(q, "bqghd", k, "bkgd", "bghqk"), 0.25)), "bghqk", v, "bkge", "bqghe"
        )
        return step(b, q, k, v, b.apply(Fn.TANH, result))

    check_step(backend, squared_loss, *operands(f16, keys=600)[:3])


@pytest.mark.gpu
@pytest.mark.parametrize("depth", [64, 128])
def test_large_tiles(depth):
    check_step("GPU", step, *operands(bf16, 300, 520, depth))


def result_plus_its_gradient(b, q, k, v, given):
    result, of_query, *others = step(b, q, k, v, given)
    return b.add(result, of_query), *others


def values_from_the_same_weights(b, q, k, v, given):
    weights = softmax(b, b.mul(b.product(q, "bqghd", k, "bkgd", "bghqk"), 0.25))
    return step(b, q, k, b.product(weights, "bghqk", given, "bqghe", "bkge"), given)


@pytest.mark.parametrize("function", [result_plus_its_gradient, values_from_the_same_weights])
def test_the_result_may_wait_for_another_product_of_the_weights(function):
    check("INTERPRETER", function, *operands(f16, keys=21), choices=[0])


@pytest.mark.parametrize(
    ("function", "spec", "reason"),
    [
        (step, f32, "not plain half ones"),
        (
            lambda b, *xs: (*step(b, *xs), b.product(xs[0], "bqghd", xs[1], "bkgd", "bghqk")),
            f16,
            "needed too",
        ),
    ],
)
def test_gradients_that_stay_apart_say_why(function, spec, reason):
    refusals = lower(optimize(build(function, *operands(spec))[0])).refusals
    assert any(reason in each.reason for each in refusals), refusals
