"""The two float16 models that the benchmarks time."""

import contextlib
from collections.abc import Iterator

import keras

from tools.models.definition import Model
from tools.models.recipes import LENGTH, Input, Size
from tools.models.sequences import encoder_layer
from tools.models.vision import RESNET_GAINS


@contextlib.contextmanager
def _in_float16() -> Iterator[None]:
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float16")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)


@_in_float16()
def bert_base_f16() -> Model:
    """The twelve encoder layers, without embeddings or a mask."""
    x = embedded = keras.Input((None, 768), dtype="float16")
    for _ in range(12):
        x = encoder_layer(x, heads=12)
    return Model(
        keras.Model(embedded, x),
        [Input("embedded", "numbers", (LENGTH, 768), "float16")],
        sizes=[Size(1, 128), Size(2, 48)],
        stablehlo_sizes=[Size(1, 128), Size(64, 384)],
    )


@_in_float16()
def resnet50_f16() -> Model:
    image = Input("image", "image", (224, 224, 3), "float16")
    return Model(
        keras.applications.ResNet50(weights=None, input_tensor=keras.Input(image.shape, dtype=image.dtype)),
        [image],
        sizes=[Size(1), Size(2)],
        gains=RESNET_GAINS,
        stablehlo_sizes=[Size(1), Size(64)],
    )
