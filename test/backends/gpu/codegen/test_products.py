"""Every candidate for a product gives the product."""

import numpy as np
import pytest

from test.support.kernels import build, check, device_of, on_both_devices
from test.support.numbers import Random, bf16, c64, c128, f16, f32, f64, i32, i64
from tfbridge.backends.gpu.candidates.offers import candidates
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.kernel_ir.calls import Gemm, Launch
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.target import ASSUMED
from tfbridge.backends.gpu.tuning import planner
from tfbridge.ir import Combine, Fn
from tfbridge.ir.types import F32, I8
from tfbridge.passes import optimize


def einsum(b, equation, x, y):
    operands, out = equation.split("->")
    left, right = operands.split(",")
    return b.product(x, left, y, right, out)


def product(equation):
    return lambda b, x, y: einsum(b, equation, x, y)


def operands(equation, spec, **sizes):
    return [spec[tuple(sizes[label] for label in labels)] for labels in equation.split("->")[0].split(",")]


SIZES = dict(b=3, h=2, m=40, n=24, k=72, e=5)
EQUATIONS = [
    "mk,kn->mn",
    "bkm,bkn->bmn",
    "bmk,bnk->bnm",
    "bmhk,bnhk->bhmn",
    "bhmk,bkhn->bmhn",
    "bmk,hkn->bhmn",
    "mkb,nkb->mnb",
    "mebk,nkhe->mbhn",
    "bk,bkn->bn",
    "bk,bk->b",
]


@on_both_devices
@pytest.mark.parametrize("equation", EQUATIONS)
def test_any_layout_is_one_kernel(backend, equation):
    check(backend, product(equation), *operands(equation, f16, **SIZES), kernels=["product"])


@on_both_devices
@pytest.mark.parametrize(
    "spec", [bf16, f32, f64, c64, c128, i32, i64, Random(I8)], ids=lambda s: s.dtype.name
)
def test_every_dtype(backend, spec):
    check(backend, product("bkm,bnk->bmn"), spec[2, 19, 17], spec[2, 13, 19])


@on_both_devices
def test_tf32(backend):
    check(backend, product("bkm,bnk->bmn"), f32[2, 80, 72], f32[2, 36, 80], tf32=True)


@on_both_devices
@pytest.mark.parametrize(("side", "depth", "spec"), [(4, 4, f32), (16, 16, f16), (9, 40, f16)])
def test_many_small_matrices(backend, side, depth, spec):
    choices = [0, 1] if backend == "INTERPRETER" else None
    check(backend, product("bmk,bnk->bmn"), spec[259, side, depth], spec[259, side, depth], choices=choices)


@pytest.mark.gpu
@pytest.mark.parametrize("equation", ["bmk,bkn->bmn", "bkm,bnk->bmn"])
def test_large_tiles(equation):
    check("GPU", product(equation), *operands(equation, f16, b=24, m=520, n=392, k=328))


EPILOGUES = {
    "bias": lambda b, z, bias, other: b.add(z, bias),
    "scale, bias and residual": lambda b, z, bias, other: b.add(other, b.add(b.mul(z, 0.25), bias)),
    "relu": lambda b, z, bias, other: b.apply(Fn.MAX, b.add(z, bias), 0),
    "cast and transpose": lambda b, z, bias, other: b.transpose(b.cast(b.apply(Fn.TANH, z), F32), [2, 0, 1]),
    "two outputs": lambda b, z, bias, other: (z, b.mul(z, other)),
}


@on_both_devices
@pytest.mark.parametrize("name", EPILOGUES)
def test_pointwise_work_joins_the_product_that_feeds_it(backend, name):
    def layer(b, x, other, w, bias):
        return EPILOGUES[name](b, einsum(b, "bmk,kn->bmn", x, w), bias, other)

    inputs = f16[2, 20, 32], f16[2, 20, 48], f16[32, 48], f16[48]
    check(backend, layer, *inputs, weights=1, kernels=["product"], tolerance=2e-3)


@on_both_devices
def test_nan_survives_a_relu_and_stays_in_its_row(backend):
    x = f16[20, 19].draw(0)
    x[3, 18], x[4, 0] = np.nan, np.inf
    check(backend, lambda b, x, y: b.apply(Fn.MAX, einsum(b, "mk,kn->mn", x, y), 0), x, f16[19, 24])


@on_both_devices
def test_a_slice_of_a_weight_is_read_in_place(backend):
    def sliced(b, x, w):
        return einsum(b, "mk,kn->mn", x, b.slice(w, [range(1, 33), range(3, 24)]))

    check(backend, sliced, f16[20, 32], f16[40, 31], weights=1, kernels=["product"])


@pytest.mark.parametrize("equation", ["bkm,bkn->bmn", "bmk,bnk->bnm", "bkm,bnk->bmn", "bmk,kn->bmn"])
def test_the_library_reads_transposed_operands_without_a_copy(equation):
    graph, _ = build(product(equation), *operands(equation, f16, **SIZES))
    (kernel,) = lower(optimize(graph)).kernels
    (step,) = candidates(kernel, False, ASSUMED)["cuBLASLt 0"](Numbers())
    assert isinstance(step, Launch) and isinstance(step.call, Gemm)


def bilinear(b, x, w, y):
    return einsum(b, "jkb,bj->bk", einsum(b, "ijk,bi->jkb", w, x), y)


def best_match(b, queries, documents, mask):
    return b.reduce(Combine.MAX, b.add(einsum(b, "qd,ntd->qnt", queries, documents), mask), [2])


@on_both_devices
@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (bilinear, [f16[70, 24], f16[24, 5, 40], f16[70, 5]]),
        (best_match, [f16[33, 16], f16[35, 6, 16], f16[35, 6]]),
    ],
    ids=["bilinear", "best match"],
)
def test_a_shallow_product_is_reduced_as_it_is_computed(backend, function, inputs, monkeypatch):
    monkeypatch.setattr("tfbridge.backends.gpu.fusion.reduced_products.LEAST_RESULTS_A_BLOCK", 0)
    check(backend, function, *inputs, kernels=["reduced product"])


@on_both_devices
def test_a_product_that_is_taken_apart_again_still_gets_its_weight_packed(backend, monkeypatch):
    monkeypatch.setattr("tfbridge.backends.gpu.fusion.reduced_products.LEAST_RESULTS_A_BLOCK", 0)
    monkeypatch.setattr(planner, "candidates", preferring("apart", "packed"))

    def pooled(b, x, w):
        return b.reduce(Combine.SUM, einsum(b, "pti,io->pto", x, w), [1])

    inputs = f32[70, 4, 24], f32[24, 40]
    check(backend, pooled, *inputs, weights=1, kernels=["reduced product"], tf32=True, choices=[0])


def preferring(*prefixes):
    def reordered(kernel, tf32, target):
        options = candidates(kernel, tf32, target)
        return dict(sorted(options.items(), key=lambda item: not item[0].startswith(prefixes)))

    return reordered


def test_a_reduction_that_would_leave_few_tiles_stays_apart():
    graph, _ = build(best_match, f16[33, 16], f16[35, 6, 16], f16[35, 6])
    schedule = lower(optimize(graph))
    assert [kernel.kind for kernel in schedule.kernels] == ["product", "reduction"]
    assert "too few results" in schedule.refusals[0].reason


def test_a_result_that_is_widened_for_a_norm_is_stored_narrow():
    def layer(b, x, skip, w):
        wide = b.cast(b.add(einsum(b, "mk,kn->mn", x, w), skip), F32)
        return b.sub(wide, b.reduce(Combine.SUM, wide, [1]))

    product, _ = lower(optimize(build(layer, f16[8, 16], f16[8, 24], f16[16, 24])[0])).kernels
    assert [store.value.dtype.name for store in product.stores] == ["float16"]


@on_both_devices
def test_repeated_layers_each_run_on_their_own_tensors(backend):
    def layers(b, x, *weights):
        for weight in weights:
            x = b.apply(Fn.TANH, einsum(b, "mk,kn->mn", x, b.transpose(weight, [1, 0])))
        return x

    check(backend, layers, f32[9, 19], *[f32[19, 19].draw(seed) / 4 for seed in range(3)], weights=3)


@pytest.mark.gpu
def test_tf32_rounds_to_nearest():
    just_below_one = np.full((64, 64), 1 - 2**-13, "float32")
    check("GPU", product("mk,kn->mn"), just_below_one, just_below_one, tf32=True, tolerance=3e-4)


@on_both_devices
@pytest.mark.parametrize("equation", ["mk,kn->mn", "km,nk->mn"])
def test_the_copy_engine_fetches_either_layout_up_to_ragged_ends(backend, equation, monkeypatch):
    if not device_of(backend).target.has_tma:
        pytest.skip("this chip has no copy engine")
    monkeypatch.setattr("tfbridge.backends.gpu.codegen.copied_products.LEAST_WAVES", 0)
    inputs = operands(
        equation, f16, m=8200 if backend == "GPU" else 136, k=200, n=1032 if backend == "GPU" else 264
    )

    def activated(b, x, y):
        return b.apply(Fn.TANH, b.mul(einsum(b, equation, x, y), 0.05))

    check(backend, activated, *inputs, choices=["copied 128/4", "copied 128/8", "copied 256"])


def activated(cubed):
    def function(b, x, w, bias):
        y = b.add(einsum(b, "mk,kn->mn", x, w), bias)
        inner = b.mul(b.add(y, b.mul(b.apply(Fn.POW, y, 3), cubed)), 0.7978845608)
        return b.mul(b.mul(y, 0.5), b.add(b.apply(Fn.TANH, inner), 1))

    return function


@on_both_devices
@pytest.mark.parametrize(("cubed", "in_library"), [(0.044715, True), (0.05, False)])
def test_the_library_applies_gelu_but_not_its_lookalike(backend, cubed, in_library):
    x = f16[40, 32].draw(0) / 4
    x[3, 3] = np.nan
    (kernel,) = check(backend, activated(cubed), x, f16[32, 48], f16[48], choices=["cuBLASLt"]).kernels
    steps = candidates(kernel, False, ASSUMED)["cuBLASLt 0"](Numbers())
    assert (len(steps), steps[0].call.gelu) == (2 - in_library, in_library)


@on_both_devices
@pytest.mark.parametrize(("left", "right"), [(1, 1), (1e-36, 1e30), (8e37, 1e-6)])
def test_float32_in_thirds_keeps_its_precision_and_range(backend, left, right, monkeypatch):
    monkeypatch.setattr("tfbridge.backends.gpu.codegen.products.LEAST_OPERATIONS_IN_THIRDS", 0)
    x = (np.random.default_rng(0).uniform(1, 4.25, (40, 2000 if backend == "GPU" else 100)) * left).astype(
        "float32"
    )
    y = np.abs(f32[x.shape[1], 48].draw(1)) * np.float32(right)
    x[1, 1], x[2, 2] = np.inf, np.nan
    check(backend, product("mk,kn->mn"), x, y, choices=["dot thirds"], tolerance=1e-6)


@on_both_devices
def test_a_sum_over_a_product_s_batch_is_one_deeper_product(backend):
    def shared_gradient(b, x, y):
        return b.reduce(Combine.SUM, einsum(b, "btm,btn->bmn", x, y), [0])

    schedule = check(backend, shared_gradient, f16[5, 12, 20], f16[5, 12, 24], kernels=["product"])
    assert str(schedule.kernels[0]) == "product [20, 24] over [60]"
