"""The float16 models that the benchmarks time, at full size."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
from keras import layers, ops

from tools.models.definition import Model
from tools.models.recipes import LENGTH, Input, Size
from tools.models.sequences import encoder_layer
from tools.models.vision import DEEP_GAINS, RESNET_GAINS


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
        sizes=[Size(1, 128), Size(1, 384), Size(2, 48)],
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


@_in_float16()
def resnet50_any_size_f16() -> Model:
    image = Input("image", "image", (LENGTH, LENGTH, 3), "float16")
    pixels = keras.Input((None, None, 3), dtype=image.dtype)
    features = keras.applications.ResNet50(
        include_top=False, weights=None, input_tensor=pixels, pooling="avg"
    )
    network = keras.Model(pixels, layers.Dense(1000, "softmax")(features.output))
    return Model(network, [image], sizes=[Size(1, 224), Size(2, 161), Size(1, 199)], gains=RESNET_GAINS)


def _served(network: Any, example: Input, batch: int, **options: Any) -> Model:
    return Model(network, [example], sizes=[Size(1)], stablehlo_sizes=[Size(batch)], **options)


def _input(example: Input) -> Any:
    return keras.Input(example.shape, dtype=example.dtype)


@_in_float16()
def convnext_tiny_f16() -> Model:
    image = Input("image", "image", (224, 224, 3), "float16")
    build = keras.applications.ConvNeXtTiny
    return _served(build(weights=None, input_tensor=_input(image), include_preprocessing=False), image, 64)


@_in_float16()
def mobilenet_v2_f16() -> Model:
    image = Input("image", "image", (224, 224, 3), "float16")
    network = keras.applications.MobileNetV2(image.shape, weights=None, input_tensor=_input(image))
    return _served(network, image, 128, gains=DEEP_GAINS)


@_in_float16()
def unet_f16() -> Model:
    """With group norms and SiLU, as diffusion models have."""

    def level(x: Any, channels: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(channels, 3, padding="same")(x)
            x = layers.Activation("silu")(layers.GroupNormalization(32)(x))
        return x

    image = Input("image", "image", (256, 256, 3), "float16")
    x = pixels = _input(image)
    skips = []
    for channels in 64, 128, 256:
        skips.append(level(x, channels))
        x = layers.MaxPool2D()(skips[-1])
    x = level(x, 512)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x)
        x = level(layers.Concatenate()([x, skip]), skip.shape[-1])
    return _served(keras.Model(pixels, layers.Conv2D(3, 1)(x)), image, 8)


class AddPositions(layers.Layer):
    def build(self, shape: Any) -> None:
        self.embeddings = self.add_weight(shape[1:], name="embeddings")

    def call(self, x: Any) -> Any:
        return x + self.embeddings


class PrependToken(layers.Layer):
    def build(self, shape: Any) -> None:
        self.token = self.add_weight((1, 1, shape[-1]), name="token")

    def call(self, x: Any) -> Any:
        return ops.concatenate([ops.tile(self.token, [ops.shape(x)[0], 1, 1]), x], axis=1)


class TiedEmbedding(layers.Embedding):
    def call(self, x: Any, reverse: bool = False) -> Any:
        return ops.matmul(x, ops.transpose(self.embeddings)) if reverse else super().call(x)

    def compute_output_spec(self, x: Any, reverse: bool = False) -> Any:
        shape = (*x.shape[:-1], self.input_dim) if reverse else (*x.shape, self.output_dim)
        return keras.KerasTensor(shape, self.compute_dtype)


def _transformer(x: Any, depth: int, causal: bool = False, activation: Any = "gelu") -> Any:
    """Learned positions, and layers that normalise first and have heads of 64."""
    x, width = AddPositions()(x), x.shape[-1]
    for _ in range(depth):
        y = layers.LayerNormalization(epsilon=1e-5)(x)
        x += layers.MultiHeadAttention(width // 64, 64)(y, y, use_causal_mask=causal)
        y = layers.LayerNormalization(epsilon=1e-5)(x)
        x += layers.Dense(width)(layers.Dense(4 * width, activation)(y))
    return layers.LayerNormalization(epsilon=1e-5)(x)


@_in_float16()
def vit_b16_f16() -> Model:
    image = Input("image", "image", (224, 224, 3), "float16")
    pixels = _input(image)
    patches = layers.Reshape((196, 768))(layers.Conv2D(768, 16, 16)(pixels))
    logits = layers.Dense(1000)(_transformer(PrependToken()(patches), 12)[:, 0])
    return _served(keras.Model(pixels, logits), image, 64)


@_in_float16()
def gpt2_prefill_f16() -> Model:
    """GPT-2 small: from a prompt of 1,024 tokens to the logits of the next."""
    prompt = Input("prompt", "ids", (1024,), "int32", vocabulary=50257)
    tokens, embedding = _input(prompt), TiedEmbedding(prompt.vocabulary, 768)
    x = _transformer(embedding(tokens), 12, causal=True, activation=lambda x: ops.gelu(x, approximate=True))
    return _served(keras.Model(tokens, embedding(x[:, -1], reverse=True)), prompt, 8)


@_in_float16()
def whisper_encoder_f16() -> Model:
    """That of Whisper base, over 30 seconds of sound."""
    sound = Input("spectrogram", "numbers", (3000, 80), "float16")
    x = frames = _input(sound)
    for stride in 1, 2:
        x = layers.Conv1D(512, 3, stride, "same", activation="gelu")(x)
    return _served(keras.Model(frames, _transformer(x, 6)), sound, 16)
