"""Long rows shared among blocks, and windows that a lane takes several of."""

import numpy as np
import pytest

from test.backends.gpu.codegen.test_attention import softmax
from test.support.kernels import build, check, on_both_devices
from test.support.numbers import f16, f32, i32
from tfbridge.backends.gpu.candidates import loops as loop_offers
from tfbridge.backends.gpu.candidates import products as product_offers
from tfbridge.backends.gpu.candidates.offers import candidates
from tfbridge.backends.gpu.candidates.stages import reduction_stages
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.target import H100
from tfbridge.ir import (
    Combine,
    Convolution,
    ConvolutionFilterGradient,
    ConvolutionImageGradient,
    Fn,
    Geometry,
    Scan,
    Window,
)
from tfbridge.passes import optimize


def normalized(axes):
    def function(b, x):
        count = int(np.prod([x.shape[axis] for axis in axes]))
        away = b.sub(x, b.div(b.reduce(Combine.SUM, x, axes), count))
        drift = b.div(b.reduce(Combine.SUM, away, axes), count)
        variance = b.sub(b.div(b.reduce(Combine.SUM, b.mul(away, away), axes), count), b.mul(drift, drift))
        return b.mul(away, b.apply(Fn.RSQRT, variance)), variance

    return function


def first_largest(b, x):
    is_largest = b.apply(Fn.EQ, x, b.reduce(Combine.MAX, x, [1]))
    return b.reduce(Combine.MIN, b.select(is_largest, b.iota(x.shape, 1), x.shape[1]), [1])


def centred_on_the_largest(b, x):
    centred = b.sub(x, b.reduce(Combine.MAX, x, [1]))
    total = b.reduce(Combine.SUM, b.mul(centred, centred), [1])
    return b.div(centred, total), total


def stages_of(function, *inputs):
    (kernel,) = lower(optimize(build(function, *inputs)[0])).kernels
    return [str(stage.kind) for stage in reduction_stages(kernel, 4096)]


@on_both_devices
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 1700, 4, 5), [1, 3]), ((2, 33001), [1]), ((9001, 5), [0]), ((37, 3, 1000), [0, 2])],
    ids=str,
)
def test_a_norm_reads_its_rows_once_for_both_moments(backend, shape, axes):
    check(backend, normalized(axes), f32[shape], kernels=["reduction"], choices=["in stages"])
    assert stages_of(normalized(axes), f32[shape]) == ["reduction", "reduction", "pointwise"]


@on_both_devices
def test_a_variance_in_stages_does_not_cancel(backend):
    x = f32[2, 40000].draw(0) + np.linspace(3000, 3001, 40000, dtype="float32")
    check(backend, lambda b, x: normalized([1])(b, x)[1], x, choices=["in stages"])


@on_both_devices
def test_a_softmax_in_stages_takes_parts_that_are_all_hidden(backend):
    x = f32[4, 33001].draw(0) * 30
    x[0, :20000], x[1], x[2, 77], x[3, 30000] = -np.inf, -np.inf, np.nan, 500
    check(backend, softmax, x, choices=["in stages"])
    assert stages_of(softmax, x) == ["reduction", "reduction", "pointwise"]


@on_both_devices
@pytest.mark.parametrize("spec", [f16, f32, i32], ids=lambda s: s.dtype.name)
def test_the_first_of_several_largest_is_found_in_one_read(backend, spec):
    x = spec[2, 40001].draw(0)
    x[:, [9000, 9001, 30000]] = x.max() + 1
    check(backend, first_largest, x, choices=["in stages"], tolerance=0)
    assert stages_of(first_largest, x) == ["reduction", "reduction"]


@on_both_devices
def test_other_dependent_reductions_take_a_read_each(backend):
    check(backend, centred_on_the_largest, f32[2, 33001], choices=["in stages"])
    assert len(stages_of(centred_on_the_largest, f32[2, 33001])) == 5


@on_both_devices
def test_a_sum_that_is_also_a_result_is_written_in_the_first_read(backend):
    def residual(b, x, y):
        return (total := b.add(x, y)), normalized([1])(b, total)[0]

    check(backend, residual, f32[2, 33001], f32[2, 33001], kernels=["reduction"], choices=["in stages"])


@on_both_devices
@pytest.mark.parametrize(("shape", "axis"), [((2, 40001), 1), ((9001, 5), 0), ((70000,), 0)], ids=str)
def test_a_long_scan_carries_from_part_to_part(backend, shape, axis):
    check(backend, lambda b, x: b.emit(Scan(Combine.SUM, axis), x), i32[shape], choices=["in stages"])


@on_both_devices
def test_a_long_window_over_a_short_signal_is_cut(backend):
    def moving_sum(b, x):
        return b.reduce(Combine.SUM, b.emit(Window(0, 600), x), [1])

    check(backend, moving_sum, i32[700], choices=["in stages"])


@on_both_devices
def test_powers_above_an_infinite_least_element_are_nan(backend):
    def powers(b, x):
        return b.reduce(Combine.SUM, b.apply(Fn.EXP, b.sub(x, b.reduce(Combine.MIN, x, [1]))), [1])

    x = f32[2, 33001].draw(0)
    x[0, 5] = -np.inf
    check(backend, powers, x, choices=["in stages"])


def test_one_long_row_is_shared_by_default():
    (kernel,) = lower(optimize(build(lambda b, x: b.reduce(Combine.SUM, x, [0]), f32[300000])[0])).kernels
    assert next(iter(candidates(kernel, False, H100))) == "in stages"


@on_both_devices
def test_a_deep_product_with_few_results_is_summed_from_parts(backend, monkeypatch):
    monkeypatch.setattr(product_offers, "LEAST_PART_DEPTH", 64)
    check(
        backend,
        lambda b, x, y: b.product(x, "km", y, "kn", "mn"),
        f16[700, 20],
        f16[700, 24],
        choices=["deep"],
    )
    op = ConvolutionFilterGradient(Geometry((1, 1), (1, 1), (1, 1), (1, 1)), (3, 3, 4, 16))
    check(backend, lambda b, x, y: b.emit(op, x, y), f16[3, 10, 11, 4], f16[3, 10, 11, 16], choices=["deep"])


@on_both_devices
@pytest.mark.parametrize(
    ("taps", "stride", "dilation", "padding", "width"), [(3, 1, 1, 1, 16), (5, 2, 1, 2, 23), (3, 1, 2, 0, 19)]
)
@pytest.mark.parametrize("what", ["forward", "image gradient", "filter gradient"])
def test_depthwise_convolutions_in_strips(backend, what, taps, stride, dilation, padding, width, monkeypatch):
    monkeypatch.setattr(loop_offers, "LEAST_STRIPPED", 0)
    geometry = Geometry((stride,) * 2, (dilation,) * 2, (padding,) * 2, (padding,) * 2, groups=12)
    image, filters = (3, 9, width, 12), (taps, taps, 1, 12)
    result = geometry.result_shape(image, filters)
    op, shapes = {
        "forward": (Convolution(geometry), (image, filters)),
        "image gradient": (ConvolutionImageGradient(geometry, image), (result, filters)),
        "filter gradient": (ConvolutionFilterGradient(geometry, filters), (image, result)),
    }[what]
    inputs = [f32[shape] for shape in shapes]
    check(backend, lambda b, x, y: b.emit(op, x, y), *inputs, choices=["strips 8", "strips 4"])
