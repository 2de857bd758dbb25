"""Products of a few rows, alone and with work that combines slices of their columns."""

import functools
import random

import pytest

from test.backends.gpu.execution.test_control import body_kernels, check_calls
from test.support.control import loop
from test.support.kernels import build, check, check_graph, dot, on_both_devices
from test.support.numbers import bf16, f16, f32
from tfbridge.backends.gpu.candidates import thin
from tfbridge.backends.gpu.candidates.offers import LAST_RESORT, candidates
from tfbridge.backends.gpu.codegen import building
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.fusion import sliced_products
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.target import A10, H100
from tfbridge.ir import Builder, Fn, TensorType
from tfbridge.ir.types import BF16, I32


def slices(b, x, count):
    width = x.shape[1] // count
    return [b.slice_axis(x, 1, range(at * width, (at + 1) * width)) for at in range(count)]


def gated(b, x, w, count=2):
    first, *others = slices(b, dot(b, x, w), count)
    for other in others:
        first = b.mul(b.apply(Fn.TANH, first), other)
    return first


@on_both_devices
@pytest.mark.parametrize(("spec", "rows", "count"), [(bf16, 1, 2), (f32, 5, 3), (bf16, 20, 4)])
def test_gates_join_their_product(backend, spec, rows, count):
    operands = spec[rows, 32], spec[32, 24 * count]
    check(backend, lambda b, x, w: gated(b, x, w, count), *operands, weights=1, kernels=["reduced product"])


@on_both_devices
def test_the_whole_product_may_be_needed_too(backend):
    def both(b, x, w, bias):
        z = b.add(dot(b, x, w), bias)
        return z, b.sub(*slices(b, z, 2))

    check(backend, both, f32[3, 32], f32[32, 48], f32[48], kernels=["reduced product"])


@on_both_devices
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("spec", "rows", "depth", "tf32"),
    [
        (bf16, 1, 2304, False),
        (f32, 1, 50, True),
        (bf16, 8, 192, False),
        (f16, 11, 72, False),
        (f32, 9, 80, True),
    ],
)
def test_a_few_rows_take_whole_columns(backend, spec, rows, depth, tf32, transposed, monkeypatch):
    monkeypatch.setattr(thin, "LEAST_ELEMENTS", 0)

    def layer(b, x, residual, w):
        return b.add(b.product(x, "ik", w, "jk" if transposed else "kj", "ij"), residual)

    operands = spec[rows, depth], spec[rows, 37], spec[(37, depth) if transposed else (depth, 37)]
    check(backend, layer, *operands, weights=1, tf32=tf32, choices=["thin"])


@pytest.mark.parametrize(
    ("rows", "columns", "alone"), [(1, 2048, True), (8, 4096, True), (8, 512, False), (9, 2048, False)]
)
def test_a_decoder_s_large_products_are_not_timed(rows, columns, alone):
    b = Builder()
    x, w = (b.parameter("p", TensorType(BF16, shape)) for shape in [(rows, 2048), (2048, columns)])
    (kernel,) = lower(b.finish([x], [dot(b, x, w)], [w])).kernels
    first, *others = candidates(kernel, False, H100)
    assert first.startswith("thin") and (others == [LAST_RESORT]) == alone


def test_only_a_weight_is_transposed(monkeypatch):
    monkeypatch.setattr(thin, "LEAST_ELEMENTS", 0)
    (kernel,) = lower(build(dot, bf16[1, 64], bf16[64, 64])[0]).kernels
    assert not thin.thin_offer(kernel, False, H100)


@pytest.mark.parametrize("target", [A10, H100], ids=lambda target: str(target.architecture))
@pytest.mark.parametrize("rows", [1, 8])
def test_they_compile_for_real_chips(target, rows):
    (kernel,) = lower(build(gated, bf16[rows, 1024], bf16[1024, 64], weights=1)[0]).kernels
    (candidate,) = thin.thin_offer(kernel, False, target).values()
    binary = building.build(candidate(Numbers())[-1].call.code, target.architecture, as_ptx=False)
    assert binary.shared_bytes <= target.shared_bytes


def test_a_product_of_many_rows_stays_apart():
    check("INTERPRETER", gated, f32[80, 16], f32[16, 32], kernels=["product", "pointwise"], choices=[0])


@on_both_devices
def test_a_turn_of_an_lstm_is_one_kernel(backend):
    def body(b, t, h, c, rows, earlier, inputs, w):
        earlier = b.dynamic_update(earlier, b.reshape(h, (1, 3, 16)), {0: t})
        z = b.add(b.reshape(b.dynamic_slice(inputs, {0: t}, (1, 3, 64)), (3, 64)), dot(b, h, w))
        i, f, g, o = (b.apply(Fn.TANH, x) for x in slices(b, z, 4))
        c = b.add(b.mul(f, c), b.mul(i, g))
        h = b.mul(o, b.apply(Fn.TANH, c))
        rows = b.dynamic_update(rows, b.reshape(h, (1, 3, 16)), {0: t})
        return b.add(t, 1), h, c, rows, earlier, b.apply(Fn.LT, t, 4)

    def lstm(b, h, rows, inputs, w):
        return tuple(loop(b, body, [b.constant(0, I32), h, h, rows, rows], [inputs], [w]))

    graph, arrays = build(lstm, f32[3, 16], f32[5, 3, 16], f32[5, 3, 64], f32[16, 64], weights=1)
    arrays[-1] /= 8
    assert len(set(body_kernels(check_calls(backend, graph, arrays)))) == 1


def random_gates(rng):
    """Slices along any axis of a product of any layout, which may overlap, leave gaps or run backwards."""
    sizes = dict(zip("abjlk", (rng.choice([1, 2, 3, 4, 6]) for _ in range(5))))
    count, axis = rng.randint(2, 4), rng.choice("ajl")
    width, sizes[axis] = sizes[axis], sizes[axis] * count + (rng.random() < 0.1)
    x, w, out = ("".join(rng.sample(labels, len(labels))) for labels in ("abk", "jlk", "abjl"))
    ranges = [range(at * width, (at + 1) * width) for at in range(count)]
    ranges = rng.choice([*[ranges] * 4, [range(at, count * width, count) for at in range(count)]])
    if rng.random() < 0.2:
        ranges[-1] = rng.choice([ranges[-1][::-1], range(1, width + 1)])

    def function(b, first, second):
        z = b.product(first, x, second, w, out)
        parts = [b.slice_axis(z, out.index(axis), picked) for picked in rng.sample(ranges, count)]
        return functools.reduce(lambda total, part: b.sub(b.apply(Fn.TANH, total), part), parts)

    operands = (f32[tuple(sizes[label] for label in labels)] for labels in (x, w))
    return build(function, *operands, weights=rng.randint(0, 1))


def test_random_gates(monkeypatch, request):
    monkeypatch.setattr(sliced_products, "LEAST_SIDE", 1)
    seeds = range(max(request.config.getoption("seeds") // 6, 6))
    schedules = (check_graph("INTERPRETER", *random_gates(random.Random(n)), choices=[0]) for n in seeds)
    assert "reduced product" in [kernel.kind for schedule in schedules for kernel in schedule.kernels]
