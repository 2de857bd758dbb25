"""Recommenders, recurrent networks and a transformer, from Keras's own layers."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from tools.models.definition import Model
from tools.models.recipes import LENGTH, Input, Size

_VOCABULARY = 1000


def dlrm() -> Model:
    """With Criteo's 13 dense and 26 categorical features, and small tables."""
    dense_count, table_count, width = 13, 26, 64
    dense = keras.Input((dense_count,), name="counts")
    categories = keras.Input((table_count,), dtype="int32", name="categories")
    bottom = _perceptron(dense, [512, 256, width])
    rows = [layers.Embedding(_VOCABULARY, width)(categories[:, n]) for n in range(table_count)]
    features = ops.stack([bottom, *rows], axis=1)
    products = layers.Flatten()(ops.matmul(features, ops.swapaxes(features, 1, 2)))
    each_pair_once = np.flatnonzero(np.tri(table_count + 1, k=-1)).astype(np.int32)
    top = _perceptron(ops.concatenate([bottom, ops.take(products, each_pair_once, axis=1)], 1), [512, 256])
    return Model(
        keras.Model({"counts": dense, "categories": categories}, layers.Dense(1, "sigmoid")(top)),
        [
            Input("counts", "numbers", (dense_count,), spread=2),
            Input("categories", "ids", (table_count,), "int32", vocabulary=_VOCABULARY),
        ],
        sizes=[Size(7), Size(128)],
        gains={"embeddings": 0.35, "kernel": 1.3},
    )


def _perceptron(x: Any, widths: list[int]) -> Any:
    for width in widths:
        x = layers.Dense(width, "relu")(x)
    return x


def lstm() -> Model:
    return _recurrent(layers.LSTM)


def gru() -> Model:
    return _recurrent(layers.GRU)


def _recurrent(layer: Any) -> Model:
    """A classifier of padded text: a bidirectional layer, and a second layer over its sequence."""
    network = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.Embedding(_VOCABULARY, 64, mask_zero=True),
            layers.Bidirectional(layer(64, return_sequences=True)),
            layer(128),
            layers.Dense(10),
        ]
    )
    tokens = Input("tokens", "padded_ids", (LENGTH,), "int32", vocabulary=_VOCABULARY)
    return Model(network, [tokens], sizes=[Size(1, 20), Size(5, 13)])


def encoder_layer(
    x: Any, heads: int, mask: Any = None, dropout: float = 0.0, branch_dropout: float = 0.0
) -> Any:
    """One layer of BERT. `dropout` is that of the attention's probabilities."""

    def joined(x: Any, branch: Any) -> Any:
        branch = layers.Dropout(branch_dropout)(branch) if branch_dropout else branch
        return layers.LayerNormalization(epsilon=1e-12)(x + branch)

    width = x.shape[-1]
    attended = layers.MultiHeadAttention(heads, width // heads, dropout=dropout)(x, x, attention_mask=mask)
    x = joined(x, attended)
    return joined(x, layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(x)))


def keras_transformer() -> Model:
    """Keras spells attention with Einsum, or with BatchMatMul if dropout is set. This has both."""
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    mask = keras.Input((None,), dtype="bool", name="mask")
    x = layers.Embedding(_VOCABULARY, 128)(tokens)
    for dropout in (0.0, 0.1):
        x = encoder_layer(x, heads=4, mask=ops.expand_dims(mask, 1), dropout=dropout)
    return Model(
        keras.Model({"tokens": tokens, "mask": mask}, layers.Dense(10)(x)),
        [
            Input("tokens", "ids", (LENGTH,), "int32", vocabulary=_VOCABULARY),
            Input("mask", "mask", (LENGTH,), "bool"),
        ],
        sizes=[Size(1, 32), Size(3, 21)],
    )
