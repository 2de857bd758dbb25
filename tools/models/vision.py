"""Convolutional networks: Keras's applications at full size, and three from its layers."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from tools.models.definition import Model
from tools.models.recipes import Input

RESNET_GAINS = {r"_3_bn/gamma": 0.3}
"""Training leaves each residual branch small beside its shortcut."""
DEEP_GAINS = {"beta": 3.0}
"""Larger offsets keep rounding errors from growing through a long chain of layers."""
_BYTES = {"mean": 128.0, "spread": 60.0}
"""For the applications that normalise their images themselves."""


def _application(
    build: Any, size: int = 224, gains: Mapping[str, float] | None = None, **pixels: Any
) -> Model:
    image = Input("image", "image", (size, size, 3), **pixels)
    return Model(build(weights=None, input_shape=image.shape), [image], gains=gains or {})


def resnet50() -> Model:
    return _application(keras.applications.ResNet50, gains=RESNET_GAINS)


def densenet121() -> Model:
    return _application(keras.applications.DenseNet121)


def inception_v3() -> Model:
    return _application(keras.applications.InceptionV3, size=299, gains=DEEP_GAINS)


def mobilenet_v2() -> Model:
    return _application(keras.applications.MobileNetV2, gains=DEEP_GAINS)


def nasnet_mobile() -> Model:
    return _application(keras.applications.NASNetMobile, gains=DEEP_GAINS)


def efficientnet_b0() -> Model:
    return _application(keras.applications.EfficientNetB0, gains={"beta": 6.0}, **_BYTES)


def convnext_tiny() -> Model:
    return _application(keras.applications.ConvNeXtTiny, **_BYTES)


def _unit(
    x: Any, channels: int, size: int, activation: str | None, name: str | None = None, **options: Any
) -> Any:
    x = layers.Conv2D(channels, size, padding="same", use_bias=False, **options)(x)
    return layers.Activation(activation)(layers.BatchNormalization(name=name)(x))


def resnext50() -> Model:
    """The 32x4d variant, at full size."""
    image = keras.Input((224, 224, 3))
    x = layers.MaxPool2D(3, 2, "same")(_unit(image, 64, 7, "relu", strides=2))
    for stage, blocks in enumerate((3, 4, 6, 3)):
        width = 128 << stage
        for block in range(blocks):
            strides = 2 if stage and not block else 1
            shortcut = x if block else _unit(x, 2 * width, 1, None, strides=strides)
            x = _unit(_unit(x, width, 1, "relu"), width, 3, "relu", strides=strides, groups=32)
            x = layers.ReLU()(shortcut + _unit(x, 2 * width, 1, None, f"stage{stage}_block{block}_3_bn"))
    classes = layers.Dense(1000, "softmax")(layers.GlobalAveragePooling2D()(x))
    return Model(keras.Model(image, classes), [Input("image", "image", (224, 224, 3))], gains=RESNET_GAINS)


def unet() -> Model:
    """Each way up is another: a transposed convolution, nearest neighbours and bilinear interpolation."""

    def level(x: Any, channels: int) -> Any:
        return _unit(_unit(x, channels, 3, "relu"), channels, 3, "relu")

    x = image = keras.Input((128, 128, 3))
    skips = []
    for channels in (16, 32, 64):
        skips.append(level(x, channels))
        x = layers.MaxPool2D()(skips[-1])
    x = level(x, 128)
    ways_up = (
        layers.Conv2DTranspose(64, 2, 2),
        layers.UpSampling2D(),
        layers.UpSampling2D(interpolation="bilinear"),
    )
    for up, skip in zip(ways_up, reversed(skips)):
        x = level(layers.Concatenate()([up(x), skip]), skip.shape[-1])
    classes = layers.Conv2D(4, 1, activation="softmax")(x)
    return Model(keras.Model(image, classes), [Input("image", "image", (128, 128, 3))])


def yolo() -> Model:
    """Split stages, pyramid pooling and three heads, up to boxes and scores: all but the suppression."""
    size = 256
    image = keras.Input((size, size, 3))
    x = _unit(image, 16, 3, "silu", strides=2)
    features = []
    for channels in (32, 64, 128, 256):
        x = _split_stage(_unit(x, channels, 3, "silu", strides=2), channels)
        features.append(x)
    pyramid = [_unit(x, 128, 1, "mish")]
    for _ in range(3):
        pyramid.append(layers.MaxPool2D(5, 1, "same")(pyramid[-1]))
    scales = [_unit(layers.Concatenate()(pyramid), 256, 1, "leaky_relu")]
    for finer in (features[2], features[1]):
        joined = layers.Concatenate()([layers.UpSampling2D()(scales[-1]), finer])
        scales.append(_split_stage(joined, finer.shape[-1]))
    decoded = [_detect(scale, stride=size // scale.shape[1]) for scale in scales]
    boxes_and_scores = [ops.concatenate(parts, axis=1) for parts in zip(*decoded)]
    return Model(keras.Model(image, boxes_and_scores), [Input("image", "image", (size, size, 3))])


def _split_stage(x: Any, channels: int) -> Any:
    kept, worked = ops.split(_unit(x, channels, 1, "silu"), 2, axis=-1)
    residual = _unit(_unit(worked, channels // 2, 3, "silu"), channels // 2, 3, "silu")
    return _unit(layers.Concatenate()([kept, worked, worked + residual]), channels, 1, "silu")


def _detect(x: Any, stride: int, classes: int = 20) -> tuple[Any, Any]:
    """Each cell's boxes, as corners in pixels, and their scores."""
    cells = x.shape[1]
    anchors = stride * np.array([[1.25, 1.5], [2, 3.75], [4, 3]], np.float32)
    raw = layers.Conv2D(len(anchors) * (5 + classes), 1)(x)
    raw = layers.Reshape((cells, cells, len(anchors), 5 + classes))(raw)
    grid = ops.stack(ops.meshgrid(*[ops.arange(cells, dtype="float32")] * 2), axis=-1)[:, :, None]
    centres = (ops.sigmoid(raw[..., :2]) + grid) * stride
    extents = ops.exp(raw[..., 2:4]) * anchors
    corners = ops.concatenate([centres - extents / 2, centres + extents / 2], axis=-1)
    scores = ops.sigmoid(raw[..., 4:5]) * ops.sigmoid(raw[..., 5:])
    return layers.Reshape((-1, 4))(ops.clip(corners, 0, cells * stride)), layers.Reshape((-1, classes))(
        scores
    )
