"""Biases, batch norms and LRN."""

import numpy as np
import pytest

from test.support.numbers import Random, f32
from test.support.oracle import check
from test.translate.helpers import channels_first, channels_last, check_dtypes, raw, rounded_once

VARIANCE = np.float32([0.5, 1, 3])
LAYOUTS = {"NHWC": (2, 4, 5, 3), "NCHW": (2, 3, 4, 5), "NDHWC": (2, 2, 4, 5, 3), "NCDHW": (2, 3, 2, 4, 5)}


def bias_and_gradient(x, bias, **attrs):
    return raw.BiasAdd(x, bias, **attrs), raw.BiasAddGrad(x, **attrs)


def test_bias_dtypes():
    check_dtypes("BiasAdd", bias_and_gradient, (4, 2, 3), (3,), reference=rounded_once(bias_and_gradient))


@pytest.mark.parametrize("shape", [(3, 3, 3), (2, 3, 4, 3), (2, 3, 2, 2, 3), (0, 3, 3)], ids=str)
def test_bias_layouts(shape):
    check(lambda *x: [bias_and_gradient(*x, data_format=f) for f in ("NHWC", "NCHW")], f32[shape], f32[3])


def batch_norm(version, x, scale, offset, mean, variance, dy, exponential_avg_factor=1.0, **attrs):
    """The outputs that mean something: the rest are scratch space whose content TensorFlow leaves open."""
    forward = raw[f"FusedBatchNorm{version}"]
    outputs = forward(
        x, scale, offset, mean, variance, exponential_avg_factor=exponential_avg_factor, **attrs
    )
    saved = outputs[3:] if attrs["is_training"] else (mean, variance, *outputs[5:])
    return outputs[:3], raw[f"FusedBatchNormGrad{version}"](dy, x, scale, *saved, **attrs)[:3]


def batch_norm_inputs(x):
    return x, f32[3], f32[3], f32[3], VARIANCE, x


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(
    ("version", "data_format"), [("", "NHWC"), ("V2", "NHWC"), *(("V3", layout) for layout in LAYOUTS)]
)
def test_batch_norm(version, data_format, is_training):
    def run(*inputs, data_format=data_format):
        return batch_norm(version, *inputs, data_format=data_format, is_training=is_training, epsilon=0.01)

    def through_channels_last(x, *rest):
        inputs = channels_last(x), *rest[:-1], channels_last(rest[-1])
        results = run(*inputs, data_format=f"N{data_format[2:]}C")
        return [(channels_first(first), others) for first, *others in results]

    reference = through_channels_last if data_format[1] == "C" else None
    check(run, *batch_norm_inputs(f32[LAYOUTS[data_format]]), reference=reference)


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_batch_norm_of_halves_has_float32_statistics(dtype, is_training):
    def run(*inputs):
        return batch_norm("V3", *inputs, is_training=is_training)

    def reference(x, *rest):
        wide = [raw.Cast(each, DstT="float32") for each in (x, *rest)]
        return [(raw.Cast(first, DstT=dtype), others) for first, *others in run(*wide)]

    check(run, *batch_norm_inputs(Random(dtype)[2, 4, 5, 3]), reference=reference)


def test_running_statistics_are_blended():
    attrs = {"is_training": True, "exponential_avg_factor": 0.25}
    check(lambda *x: batch_norm("V3", *x, **attrs), *batch_norm_inputs(f32[2, 4, 5, 3]))


@pytest.mark.parametrize("shape", [(2, 4, 5, 3), (1, 1, 1, 3), (0, 4, 5, 3)], ids=str)
def test_training_needs_no_statistics(shape):
    check(lambda *x: raw.FusedBatchNormV3(*x, [], [], is_training=True)[:3], f32[shape], f32[3], f32[3])


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"depth_radius": 0},
        {"depth_radius": 2, "bias": 2, "alpha": 0.1, "beta": 0.75},
        {"depth_radius": 40},
    ],
    ids=["default", "alone", "alexnet", "all_channels"],
)
def test_local_response_norm(attrs):
    def norm(x):
        return raw.LRN(x, **attrs)

    check_dtypes("LRN", norm, (2, 2, 3, 9), reference=rounded_once(norm))


@pytest.mark.parametrize("radius", [0, 2, 20])
def test_local_response_norm_gradient(radius):
    def gradient(dy, x, y):
        return raw.LRNGrad(dy, x, y, depth_radius=radius, bias=2.0, alpha=0.25, beta=0.75)

    check_dtypes("LRNGrad", gradient, *[(2, 2, 3, 9)] * 3, reference=rounded_once(gradient))
