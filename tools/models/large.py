"""The benchmarks' models with gigabytes of weights, in plain TensorFlow."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tools.models.definition import LargeModel
from tools.models.recipes import Input, Shape, Size

Weights = Mapping[str, Any]


def dlrm(rows: int = 1_000_000, batch: int = 8192) -> LargeModel:
    """With Criteo's 13 dense and 26 categorical features."""
    dense_count, table_count, width = 13, 26, 64
    pairs = np.flatnonzero(np.tri(table_count + 1, k=-1)).astype(np.int32)
    widths = {"bottom": (dense_count, 512, 256, width), "top": (width + len(pairs), 1024, 1024, 512, 256, 1)}
    shapes: dict[str, Shape] = {f"table{n}/embeddings": (rows, width) for n in range(table_count)}
    for part, sizes in widths.items():
        for n, shape in enumerate(itertools.pairwise(sizes)):
            shapes |= {f"{part}{n}/kernel": shape, f"{part}{n}/bias": shape[1:]}

    def perceptron(weights: Weights, part: str, x: Any, last_activation: Any) -> Any:
        activations = [tf.nn.relu] * (len(widths[part]) - 2) + [last_activation]
        for n, activation in enumerate(activations):
            with tf.name_scope(f"{part}{n}"):
                x = activation(x @ weights[f"{part}{n}/kernel"] + weights[f"{part}{n}/bias"])
        return x

    def function(weights: Weights, counts: Any, categories: Any) -> list[Any]:
        bottom = perceptron(weights, "bottom", counts, tf.nn.relu)
        found = [tf.gather(weights[f"table{n}/embeddings"], categories[:, n]) for n in range(table_count)]
        features = tf.stack([bottom, *found], axis=1)
        products = tf.reshape(tf.matmul(features, features, transpose_b=True), [-1, (table_count + 1) ** 2])
        joined = tf.concat([bottom, tf.gather(products, pairs, axis=1)], axis=1)
        return [perceptron(weights, "top", joined, tf.sigmoid)]

    inputs = [
        Input("counts", "numbers", (dense_count,), spread=2),
        Input("categories", "ids", (table_count,), "int32", vocabulary=rows),
    ]
    return LargeModel(function, shapes, "float32", inputs, Size(batch), {"embeddings": 0.35, "kernel": 1.3})


def rms_norm(x: Any, scale: Any) -> Any:
    wide = tf.cast(x, tf.float32)
    return (
        tf.cast(wide * tf.math.rsqrt(tf.reduce_mean(wide * wide, -1, keepdims=True) + 1e-5), x.dtype) * scale
    )


def _rotated(x: Any, position: int) -> Any:
    angles = position * 500_000.0 ** -np.linspace(0, 1, x.shape[-1] // 2, endpoint=False)
    cos, sin = tf.constant(np.cos(angles), x.dtype), tf.constant(np.sin(angles), x.dtype)
    first, second = tf.split(x, 2, axis=-1)
    return tf.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Uses(NamedTuple):
    """How a model applies its matrices, which may be quantised layers."""

    project: Callable[[Any, Any], Any]
    embed: Callable[[Any, Any], Any]
    score: Callable[[Any, Any], Any]


PLAIN = Uses(tf.matmul, tf.gather, lambda x, table: tf.matmul(x, table, transpose_b=True))


def llama_token(
    layer_count: int = 16,
    width: int = 2048,
    vocabulary: int = 128_256,
    cached: int = 2048,
    uses: Uses = PLAIN,
) -> LargeModel:
    """A step of Llama 3.2 1B: takes a token and each layer's keys and values, and returns them one longer."""
    depth, group_size, project = 64, 4, uses.project
    groups = width // depth // group_size
    layer_shapes = {
        "attention_norm": (width,),
        "query": (width, width),
        "key": (width, groups * depth),
        "value": (width, groups * depth),
        "output": (width, width),
        "feed_norm": (width,),
        "gate": (width, 4 * width),
        "up": (width, 4 * width),
        "down": (4 * width, width),
    }
    shapes: dict[str, Shape] = {"embeddings": (vocabulary, width), "norm": (width,)}
    shapes |= {f"layer{n}/{name}": shape for n in range(layer_count) for name, shape in layer_shapes.items()}

    def layer(w: Weights, x: Any, keys: Any, values: Any) -> tuple[Any, Any, Any]:
        y = rms_norm(x, w["attention_norm"])
        query = _rotated(tf.reshape(project(y, w["query"]), [-1, groups, group_size, depth]), cached)
        key, value = (tf.reshape(project(y, w[name]), [-1, groups, 1, depth]) for name in ("key", "value"))
        keys, values = tf.concat([keys, _rotated(key, cached)], 2), tf.concat([values, value], 2)
        scores = tf.cast(tf.einsum("bgqd,bgkd->bgqk", query, keys), tf.float32) * depth**-0.5
        context = tf.einsum("bgqk,bgkd->bgqd", tf.cast(tf.nn.softmax(scores), x.dtype), values)
        x += project(tf.reshape(context, [-1, width]), w["output"])
        y = rms_norm(x, w["feed_norm"])
        return x + project(tf.nn.silu(project(y, w["gate"])) * project(y, w["up"]), w["down"]), keys, values

    def function(weights: Weights, tokens: Any, *caches: Any) -> list[Any]:
        x, longer = uses.embed(weights["embeddings"], tokens), []
        for n in range(layer_count):
            with tf.name_scope(f"layer{n}"):
                own = {name: weights[f"layer{n}/{name}"] for name in layer_shapes}
                x, *pair = layer(own, x, caches[2 * n], caches[2 * n + 1])
            longer += pair
        return [uses.score(rms_norm(x, weights["norm"]), weights["embeddings"]), *longer]

    inputs = [Input("tokens", "ids", (), "int32", vocabulary=vocabulary)]
    inputs += [
        Input(f"{kind}{n}", "numbers", (groups, cached, depth), "bfloat16")
        for n in range(layer_count)
        for kind in ("keys", "values")
    ]
    # Attention over random keys must move the logits, and sixteen layers must not magnify rounding errors.
    gains = {"query": 1.5, "output": 2.0, "down": 0.5}
    return LargeModel(function, shapes, "bfloat16", inputs, Size(8), gains)
