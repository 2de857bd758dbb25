"""ResNet-50 as training with quantisation leaves it: with a QuantizeAndDequantize pair on every operand."""

from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from tools.models.definition import Model
from tools.models.recipes import Size
from tools.models.vision import resnet50

LIMIT = 8.0
"""Of every activation. The seeded weights keep them near 1."""


class Rounding(layers.Layer):
    def call(self, x: Any) -> Any:
        return tf.raw_ops.QuantizeAndDequantizeV2(
            input=x, input_min=-LIMIT, input_max=LIMIT, range_given=True, narrow_range=True
        )


class RoundedConv2D(layers.Conv2D):
    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        unused = tf.zeros(self.filters)  # Each feature's range is measured.
        kernel = tf.raw_ops.QuantizeAndDequantizeV2(
            input=kernel, input_min=unused, input_max=unused, narrow_range=True, axis=3
        )
        return super().convolution_op(inputs, kernel)


def resnet50_int8() -> Model:
    """Its classifier stays in float."""

    def cloned(layer: Any) -> Any:
        return (RoundedConv2D if isinstance(layer, layers.Conv2D) else type(layer)).from_config(
            layer.get_config()
        )

    def called(layer: Any, x: Any, **options: Any) -> Any:
        y = layer(Rounding()(x) if layer.name == "conv1_pad" else x, **options)
        is_read_by_convolution = layer.name.endswith(("_1_relu", "_2_relu", "_out", "_pool")) and y.ndim == 4
        return Rounding()(y) if is_read_by_convolution or layer.name.endswith("_0_bn") else y

    model = resnet50()
    network = keras.models.clone_model(model.network, clone_function=cloned, call_function=called)
    return replace(
        model, network=network, sizes=[Size(1), Size(2)], stablehlo_sizes=[Size(64)], precision="int8"
    )
