"""Products of int8 and float8, and those with packed weights, under every candidate."""

import functools

import numpy as np
import pytest

from test.support.kernels import build, check, check_graph, dot, on_both_devices
from test.support.numbers import Random, bf16, f16, f32
from tfbridge.backends.gpu.candidates.offers import candidates
from tfbridge.backends.gpu.codegen.compiler import compile_all
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.target import A100, H100
from tfbridge.ir import Combine, Convolution, Fn, Geometry, PackedProduct
from tfbridge.ir.types import BF16, E4M3, E5M2, F16, F32, I8, I16, I32

RNG = np.random.default_rng(0)


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    return RNG.integers(limits.min if low is None else low, high or limits.max, shape, dtype, endpoint=True)


def float8s(*shape, dtype=E4M3):
    return RNG.standard_normal(shape).astype(dtype)


def requantized(b, sums, scale, bias):
    x = b.add(b.mul(b.cast(sums, F32), scale), bias)
    return b.cast(b.apply(Fn.RINT, b.apply(Fn.MIN, b.apply(Fn.MAX, x, 0), 127)), I8)


@on_both_devices
@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=str)
def test_every_float8_is_read_and_every_half_rounds_to_one(backend, dtype):
    every, halves = np.arange(256, dtype=np.uint8).view(dtype), np.arange(2**16, dtype=np.uint16).view(F16)
    floats = np.concatenate(
        [halves.astype(F32), np.array([1e-40, -1e30, 464.00003, 2**-10 * 1.0000001], F32)]
    )
    check(backend, lambda b, x: b.cast(x, F32), every, tolerance=0, choices=[0])
    check(backend, lambda b, x: b.cast(b.cast(x, dtype), F32), floats, tolerance=0, choices=[0])


def clipped_to_float8(b, x):
    return b.cast(b.apply(Fn.MAX, b.apply(Fn.MIN, x, 448), -448), E4M3)


@on_both_devices
@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
def test_clipping_to_float8_keeps_nan(backend, dtype):
    x = np.array([np.nan, np.inf, -np.inf, 470, -6e4, 440, -0.0, 0.3], dtype)
    check(backend, lambda b, x: b.cast(clipped_to_float8(b, x), F32), x, tolerance=0, choices=[0])


@on_both_devices
def test_a_float8_layer_that_gives_float8(backend):
    """Its sums are coarser, which small integers do not show."""
    x, w = (integers(I8, *shape, low=-2, high=2).astype(F32).astype(E4M3) for shape in [(70, 260), (260, 24)])
    layer = lambda b, x, w: clipped_to_float8(b, dot(b, x, w))  # noqa: E731
    check(backend, layer, x, w, weights=1, tf32=True, tolerance=0, kernels=["product"])


@on_both_devices
@pytest.mark.parametrize("rows", [1, 3, 40])
def test_an_int8_layer_is_one_kernel_from_bytes_to_bytes(backend, rows):
    inputs = integers(I8, rows, 80), integers(I8, 80, 24), np.full(24, 2.0**-9, F32), np.arange(24, dtype=F32)
    layer = lambda b, x, w, *rest: requantized(b, dot(b, x, w), *rest)  # noqa: E731
    check(backend, layer, *inputs, weights=3, kernels=["product"], tolerance=0)


@on_both_devices
def test_int8_keeps_its_layouts_and_sums_beyond_float32s_digits(backend):
    x, y = integers(I8, 2, 1300, 9, low=120), integers(I8, 5, 2, 1300, low=120)
    check(backend, lambda b, x, y: b.product(x, "bkm", y, "nbk", "mbn"), x, y, kernels=["product"])


@on_both_devices
@pytest.mark.parametrize(
    ("channels", "stride", "groups"), [(32, 1, 1), (3, 2, 1), (8, 1, 8), (32, 2, 2)], ids=str
)
def test_int8_convolutions(backend, channels, stride, groups):
    op = Convolution(Geometry((stride, stride), (1, 1), (1, 1), (1, 0), groups))
    image, filters = integers(I8, 2, 6, 5, channels), integers(I8, 3, 3, channels // groups, 8)
    check(backend, lambda b, x, w: b.emit(op, x, w), image, filters, weights=1)


@on_both_devices
def test_a_float8_convolution(backend):
    op = Convolution(Geometry((1,), (2,), (2,), (1,)))
    check(
        backend, lambda b, x, w: b.emit(op, x, w), float8s(2, 9, 32), float8s(3, 32, 8), weights=1, tf32=True
    )


def float8_layer(b, x, residual, w, scale, bias):
    return b.add(b.add(b.cast(b.mul(dot(b, x, w), scale), F16), bias), residual)


@on_both_devices
@pytest.mark.parametrize(("rows", "tf32"), [(1, True), (48, True), (48, False)])
def test_a_float8_layer(backend, rows, tf32):
    inputs = float8s(rows, 160), f16[rows, 32], float8s(160, 32), np.array(0.3, F32), f16[32]
    schedule = check(backend, float8_layer, *inputs, weights=3, tf32=tf32, kernels=["product"])
    assert ("cuBLASLt 0" in candidates(schedule.kernels[0], tf32, H100)) == (tf32 and rows > 1)
    assert "cuBLASLt 0" not in candidates(schedule.kernels[0], tf32, A100)


@on_both_devices
def test_e5m2_is_multiplied_as_float16(backend):
    check(backend, dot, float8s(20, 40, dtype=E5M2), float8s(40, 20, dtype=E5M2))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [I8, E4M3], ids=str)
def test_large_products_fetched_by_the_copy_engine(dtype):
    x, w = (integers(I8, *s) if dtype == I8 else float8s(*s) for s in [(4100, 1040), (1040, 1296)])
    check("GPU", dot, x, w, weights=1, tf32=True)


def packed(bits, spec, rows, columns, blocks, width, groups):
    words = integers(I32, columns, blocks, width)
    inputs = [spec[rows, blocks * width * 32 // bits], words, integers(I16, columns, groups, low=0, high=15)]
    scales = [spec[columns, groups]] * (groups > 1)
    return build(lambda b, *x: b.emit(PackedProduct(bits), *x), *inputs, *scales, weights=2 + len(scales))


@on_both_devices
@pytest.mark.parametrize(
    "case",
    [
        (4, bf16, 1, 20, 3, 16, 3),
        (4, f16, 3, 20, 4, 4, 2),
        (8, f32, 19, 20, 2, 32, 1),
        (4, f32, 2, 3, 1, 1, 1),
        (4, f16, 512, 16, 1, 16, 1),
    ],
    ids=lambda case: "-".join(str(getattr(x, "dtype", x)) for x in case),
)
def test_packed_weights(backend, case):
    tolerance = {BF16: 1e-2, F16: 2e-3}.get(np.dtype(case[1].dtype))
    check_graph(backend, *packed(*case), kernels=["product"], tolerance=tolerance)


@on_both_devices
@pytest.mark.parametrize("dtype", [I8, E4M3], ids=str)
def test_one_row_prefetches_its_weights(backend, dtype):
    x, w = (integers(I8, *shape, low=-8, high=8).astype(F32).astype(dtype) for shape in [(1, 512), (512, 40)])
    (kernel,) = check(backend, dot, x, w, weights=1, tolerance=0).kernels
    for target in A100, H100:
        *_, launch = next(iter(candidates(kernel, False, target).values()))(Numbers())
        (binary,) = compile_all([launch.call.code], target.architecture, as_ptx=True).values()
        assert (b"prefetch.L2" in binary.image) == (target is H100)


def gated(b, x, count):
    width = x.shape[1] // count
    parts = [b.slice_axis(x, 1, range(at * width, (at + 1) * width)) for at in range(count)]
    return functools.reduce(lambda so_far, part: b.mul(b.apply(Fn.TANH, so_far), part), parts)


@on_both_devices
@pytest.mark.parametrize(("count", "width"), [(2, 16), (3, 20), (4, 17)])
def test_one_row_with_packed_weights_takes_in_its_gate(backend, count, width):
    graph, arrays = packed(4, f32, 1, count * width, 3, 16, 3)

    def layer(b, *operands):
        return gated(b, b.mul(b.emit(PackedProduct(4), *operands), 1 / 256), count)

    check(backend, layer, *arrays, weights=len(graph.weights), kernels=["reduced product"])


@on_both_devices
@pytest.mark.parametrize("dtype", [I8, E4M3], ids=str)
@pytest.mark.parametrize(
    ("rows", "kernels"), [(1, ["reduced product", "reduction"]), (2, ["product", "reduction"])]
)
def test_one_row_of_eight_bits_takes_in_a_gate_whose_maximum_is_needed(backend, dtype, rows, kernels):
    def layer(b, x, w, scales):
        y = gated(b, b.mul(b.cast(dot(b, x, w), F32), scales), 2)
        return b.div(y, b.reduce(Combine.MAX, b.apply(Fn.ABS, y), (1,), True))

    x, w = (
        integers(I8, *shape, low=-8, high=8).astype(F32).astype(dtype) for shape in [(rows, 80), (80, 48)]
    )
    check(backend, layer, x, w, np.linspace(0.001, 0.01, 48, dtype=F32), weights=2, kernels=kernels)


@on_both_devices
def test_slices_that_meet_only_after_a_reduction_stay_apart(backend):
    def layer(b, x, w):
        y = b.cast(dot(b, x, w), F32)
        left, right = (b.slice_axis(y, 1, range(at, at + 16)) for at in (0, 16))
        return b.sub(left, b.reduce(Combine.MAX, right, (1,), True))

    check(backend, layer, integers(I8, 1, 48), integers(I8, 48, 32), kernels=["product", "reduction"])


@pytest.mark.parametrize("target", [A100, H100], ids=["without_float8", "with_float8"])
def test_float8_compiles(target):
    def layer(b, x, w):
        return b.cast(b.cast(b.cast(dot(b, x, w), E5M2), F32), E4M3)

    (kernel,) = lower(
        build(layer, float8s(20, 64), Random(F32)[64, 16].draw(0).astype(E4M3))[0], target
    ).kernels
    steps = next(iter(candidates(kernel, True, target).values()))(Numbers())
    (binary,) = compile_all(
        [x.call.code for x in steps if isinstance(x, Launch)], target.architecture, as_ptx=True
    ).values()
    assert (b"e4m3" in binary.image) == (target is H100)
