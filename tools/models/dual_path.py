"""DPN-92, from the layer table of "Dual Path Networks" (Chen et al., 2017)."""

from typing import Any

import keras
from keras import layers

from tools.models.definition import Model
from tools.models.recipes import Input, Size

STAGES = (3, 16), (4, 32), (20, 24), (3, 128)
"""How many blocks each has, and how many channels a block adds to the dense path."""


def _activated(x: Any) -> Any:
    return layers.ReLU()(layers.BatchNormalization()(x))


def _unit(x: Any, channels: int, size: int, **options: Any) -> Any:
    return layers.Conv2D(channels, size, padding="same", use_bias=False, **options)(_activated(x))


def dpn92() -> Model:
    image = Input("image", "image", (224, 224, 3))
    pixels = keras.Input(image.shape)
    x = layers.MaxPool2D(3, 2, "same")(_activated(layers.Conv2D(64, 7, 2, "same", use_bias=False)(pixels)))
    for stage, (blocks, growth) in enumerate(STAGES):
        inner, width, strides = 96 << stage, 256 << stage, 2 if stage else 1
        projected = _unit(x, width + 2 * growth, 1, strides=strides)
        residual, dense = projected[..., :width], projected[..., width:]
        for block in range(blocks):
            grouped = _unit(_unit(x, inner, 1), inner, 3, strides=1 if block else strides, groups=32)
            branch = _unit(grouped, width + growth, 1, name=f"stage{stage}_block{block}_branch")
            residual, dense = (
                residual + branch[..., :width],
                layers.Concatenate()([dense, branch[..., width:]]),
            )
            x = layers.Concatenate()([residual, dense])
    classes = layers.Dense(1000, "softmax")(layers.GlobalAveragePooling2D()(_activated(x)))
    return Model(
        keras.Model(pixels, classes),
        [image],
        sizes=[Size(1), Size(2)],
        gains={"_branch/kernel": 0.3},
        stablehlo_sizes=[Size(32)],
    )
