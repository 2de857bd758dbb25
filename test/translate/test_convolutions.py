"""Convolutions and their gradients, held to TensorFlow's float64 answers in NHWC."""

from dataclasses import dataclass

import numpy as np
import pytest

import tfbridge
from test.support.numbers import f32, f64
from test.support.oracle import check, tf
from test.translate.helpers import NAN, channels_first, channels_last, check_dtypes, floats_of, raw

FAMILIES = {
    "Conv2D": ("Conv2DBackpropInput", "Conv2DBackpropFilter"),
    "Conv3D": ("Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
    "DepthwiseConv2dNative": ("DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter"),
}


@dataclass(frozen=True)
class Case:
    op: str
    image: tuple
    filters: tuple
    padding: str | list = "SAME"
    strides: tuple = (1, 1, 1)
    dilations: tuple = (1, 1, 1)

    def attrs(self, data_format):
        def laid_out(spatial, other):
            spatial = spatial[: len(data_format) - 2]
            return [other, other, *spatial] if data_format[1] == "C" else [other, *spatial, other]

        attrs = {"strides": laid_out(self.strides, 1), "dilations": laid_out(self.dilations, 1)}
        if isinstance(self.padding, str):
            return attrs | {"data_format": data_format, "padding": self.padding}
        pads = np.ravel(laid_out(self.padding, (0, 0))).tolist()
        return attrs | {"data_format": data_format, "padding": "EXPLICIT", "explicit_paddings": pads}

    def formats(self):
        return ("NDHWC", "NCDHW") if self.op == "Conv3D" else ("NHWC", "NCHW")

    def run(self, x, w, data_format):
        """The result and both gradients, from and to channels-last tensors."""
        enter, leave = (channels_first, channels_last) if data_format[1] == "C" else (tf.identity,) * 2
        x, attrs, (to_input, to_filter) = enter(x), self.attrs(data_format), FAMILIES[self.op]
        y = raw[self.op](x, w, **attrs)
        dy = enter(self.upstream(leave(y)))
        dx, dw = raw[to_input](x.shape, w, dy, **attrs), raw[to_filter](x, w.shape, dy, **attrs)
        return leave(y), leave(dx), dw

    def upstream(self, y):
        return tf.constant(np.random.default_rng(5).integers(-3, 4, y.shape), y.dtype)

    def reference(self, x, w):
        """TensorFlow's CPU lacks many dilated, grouped and strided kernels, so this spells them out."""
        wide = tf.cast(x, tf.float64), tf.cast(w, tf.float64)
        with tf.GradientTape() as tape:
            tape.watch(wide)
            y = self._plain(*wide)
        return [tf.cast(each, x.dtype) for each in (y, *tape.gradient(y, wide, self.upstream(y)))]

    def _plain(self, x, w):
        for axis, dilation in enumerate(self.dilations[: w.shape.rank - 2]):
            spaced = np.eye((w.shape[axis] - 1) * dilation + 1)[::dilation]
            w = tf.experimental.numpy.moveaxis(tf.tensordot(w, spaced, [[axis], [0]]), -1, axis)
        depthwise = self.op.startswith("Depthwise")
        groups = x.shape[-1] // (1 if depthwise else w.shape[-2])
        parts = zip(tf.split(x, groups, -1), tf.split(w, groups, -2 if depthwise else -1))
        attrs = self.attrs(self.formats()[0]) | {"dilations": [1] * x.shape.rank}
        return tf.concat([raw["Conv2D" if depthwise else self.op](*part, **attrs) for part in parts], -1)


CASES = {
    "same": Case("Conv2D", (2, 6, 7, 3), (3, 3, 3, 4)),
    "even_window": Case("Conv2D", (1, 6, 5, 2), (2, 4, 2, 3)),
    "valid": Case("Conv2D", (2, 6, 7, 3), (3, 2, 3, 4), "VALID"),
    "strided": Case("Conv2D", (2, 8, 7, 3), (3, 3, 3, 4), strides=(2, 3)),
    "stride_leaves_a_rest": Case("Conv2D", (1, 9, 8, 2), (2, 2, 2, 3), "VALID", strides=(3, 4)),
    "dilated": Case("Conv2D", (1, 8, 9, 2), (3, 2, 2, 3), dilations=(2, 3)),
    "dilated_and_strided": Case("Conv2D", (1, 9, 9, 2), (2, 3, 2, 3), "VALID", (2, 1), (3, 2)),
    "explicit": Case("Conv2D", (1, 5, 6, 2), (3, 2, 2, 3), [(0, 4), (3, 1)], strides=(2, 1)),
    "pointwise": Case("Conv2D", (2, 4, 5, 8), (1, 1, 8, 6)),
    "pointwise_strided": Case("Conv2D", (2, 5, 6, 4), (1, 1, 4, 6), strides=(2, 2)),
    "patches": Case("Conv2D", (2, 8, 8, 3), (4, 4, 3, 5), "VALID", strides=(4, 4)),
    "window_larger_than_image": Case("Conv2D", (1, 2, 3, 2), (5, 5, 2, 2)),
    "one_dimensional": Case("Conv2D", (2, 1, 12, 3), (1, 3, 3, 4), strides=(1, 2)),
    "grouped": Case("Conv2D", (2, 5, 5, 6), (3, 3, 2, 9)),
    "depthwise": Case("DepthwiseConv2dNative", (2, 6, 7, 4), (3, 3, 4, 1)),
    "depthwise_multiplied": Case("DepthwiseConv2dNative", (1, 7, 6, 3), (3, 2, 3, 2), "VALID", (2, 2)),
    "depthwise_explicit": Case("DepthwiseConv2dNative", (1, 5, 5, 2), (3, 3, 2, 2), [(2, 0), (1, 2)]),
    "volume": Case("Conv3D", (2, 4, 5, 4, 2), (2, 3, 3, 2, 3)),
    "volume_strided": Case("Conv3D", (1, 6, 5, 7, 2), (3, 2, 2, 2, 3), "VALID", (2, 1, 3)),
    "volume_dilated": Case("Conv3D", (1, 5, 5, 5, 2), (2, 2, 2, 2, 2), dilations=(2, 1, 3)),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("layout", [0, 1], ids=["channels_last", "channels_first"])
def test_result_and_gradients(name, layout):
    case = CASES[name]
    data_format = case.formats()[layout]
    check(
        lambda x, w: case.run(x, w, data_format), f32[case.image], f32[case.filters], reference=case.reference
    )


@pytest.mark.parametrize("name", ["strided", "depthwise_multiplied", "volume_strided"])
def test_dtypes_against_the_ops_themselves(name):
    case = CASES[name]

    def run(x, w):
        return case.run(x, w, case.formats()[0])

    check_dtypes(floats_of(case.op), run, case.image, case.filters, reference=case.reference)
    check(run, f32[case.image], f32[case.filters])


@pytest.mark.parametrize("name", ["dilated", "grouped", "dilated_and_strided"])
def test_forward_op_itself(name):
    case = CASES[name]
    check(
        lambda x, w: raw.Conv2D(x, w, **case.attrs("NHWC")), f32[case.image], f32[case.filters], dynamic=True
    )


@pytest.mark.parametrize("op", FAMILIES)
def test_empty_batch(op):
    spatial = (3,) * (3 if op == "Conv3D" else 2)
    case = Case(op, (0, *spatial, 2), (*spatial, 2, 4))

    def run(x, w):
        return case.run(x, w, case.formats()[0])

    # TensorFlow leaves a depthwise filter's gradient unwritten, and with oneDNN misshapes float32.
    check(run, f64[case.image], f64[case.filters], reference=lambda x, w: (*run(x, w)[:2], tf.zeros_like(w)))


def test_empty_window_is_left_to_tensorflow():
    specs = tf.TensorSpec([1, 4, 4, 2]), tf.TensorSpec([0, 2, 2, 1])
    report = tfbridge.explain(lambda x, w: raw.Conv2D(x, w, [1, 1, 1, 1], "SAME"), *specs)
    assert "TensorFlow runs its whole cluster" in str(report)


def test_transposed_convolution_from_height_and_width_alone():
    attrs = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    check(lambda w, y: raw.Conv2DBackpropInput([7, 8], w, y, **attrs), f32[3, 3, 2, 5], f32[2, 4, 4, 5])


def test_nan_reaches_only_the_windows_that_hold_it():
    image = f32[1, 7, 7, 2].draw(0)
    image[0, 1, 5, 0] = NAN
    check(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), image, f32[3, 3, 2, 3])
