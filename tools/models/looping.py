"""The benchmarks' models that spend their time in a loop. With `small`, a CPU runs each in a moment."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tools.models import large
from tools.models.definition import LargeModel, Step
from tools.models.large import PLAIN, Uses, Weights, rms_norm
from tools.models.recipes import Input, Size

DEPTH, GROUP_SIZE = 64, 4
FREQUENCIES = 500_000.0 ** -np.linspace(0, 1, DEPTH // 2, endpoint=False, dtype=np.float32)


def _rotated(x: Any, cos: Any, sin: Any) -> Any:
    first, second = tf.split(x, 2, axis=-1)
    return tf.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _llama_sizes(small: bool) -> tuple[int, int, int, int]:
    """Layers, width, vocabulary, and how many tokens are generated."""
    return (2, 256, 100, 3) if small else (16, 2048, 128_256, 128)


def _llama_pass(
    weights: Weights, tokens: Any, start: Any, caches: Sequence[Any], uses: Uses
) -> tuple[Any, list[Any]]:
    """The logits that follow `tokens`, and the caches with their keys and values from row `start` on."""
    (batch, length), (_, groups, room, _) = tokens.shape, caches[0].shape
    x = uses.embed(weights["embeddings"], tf.reshape(tokens, [-1]))
    positions = start + tf.range(length)
    angles = tf.cast(positions, tf.float32)[:, None] * FREQUENCIES
    turn = [tf.cast(f(angles), x.dtype) for f in (tf.cos, tf.sin)]
    visible, filled = tf.range(room) <= positions[:, None], []

    def heads(y: Any, *shape: int) -> Any:
        return ops.moveaxis(tf.reshape(y, [batch, length, *shape, DEPTH]), 1, -2)

    for n in range(len(caches) // 2):
        with tf.name_scope(f"layer{n}"):
            w = {path.split("/")[1]: x for path, x in weights.items() if path.startswith(f"layer{n}/")}
            y = rms_norm(x, w["attention_norm"])
            query = _rotated(heads(uses.project(y, w["query"]), groups, GROUP_SIZE), *turn)
            rows = (
                _rotated(heads(uses.project(y, w["key"]), groups), *turn),
                heads(uses.project(y, w["value"]), groups),
            )
            keys, values = (
                ops.slice_update(c, [0, 0, start, 0], new) for c, new in zip(caches[2 * n :], rows)
            )
            scores = tf.cast(tf.einsum("bghqd,bgkd->bghqk", query, keys), tf.float32) * DEPTH**-0.5
            shares = tf.cast(tf.nn.softmax(tf.where(visible, scores, -1e9)), x.dtype)
            context = tf.einsum("bghqk,bgkd->bqghd", shares, values)
            x += uses.project(tf.reshape(context, x.shape), w["output"])
            y = rms_norm(x, w["feed_norm"])
            x += uses.project(tf.nn.silu(uses.project(y, w["gate"])) * uses.project(y, w["up"]), w["down"])
        filled += [keys, values]
    last = rms_norm(tf.reshape(x, [batch, length, -1])[:, -1], weights["norm"])
    return uses.score(last, weights["embeddings"]), filled


def _generate(
    weights: Weights, token: Any, start: int, caches: Sequence[Any], count: int, uses: Uses = PLAIN
) -> list[Any]:
    """Greedily, one pass a token. Each turn looks for the end of the text, whose id no model has."""

    def goes_on(i: Any, token: Any, *_: Any) -> Any:
        return (i < count) & tf.reduce_any(token != vocabulary)

    def turn(i: Any, token: Any, text: Any, _: Any, caches: Any) -> tuple[Any, ...]:
        logits, caches = _llama_pass(weights, token[:, None], start + i, caches, uses)
        token = tf.argmax(logits, -1, tf.int32)
        return i + 1, token, ops.slice_update(text, [0, i], token[:, None]), logits, caches

    batch, vocabulary = token.shape[0], weights["embeddings"].shape[0]
    first = (
        0,
        token,
        tf.zeros([batch, count], tf.int32),
        tf.zeros([batch, vocabulary], tf.bfloat16),
        list(caches),
    )
    return list(tf.while_loop(goes_on, turn, first)[2:4])


def llama_after_prompt(small: bool = False, uses: Uses = PLAIN) -> LargeModel:
    """Llama 3.2 1B reads a prompt and generates. It returns the tokens and the last logits."""
    (layer_count, width, vocabulary, count), length = _llama_sizes(small), 4 if small else 32

    def function(weights: Weights, prompt: Any) -> list[Any]:
        empty = tf.zeros([1, width // DEPTH // GROUP_SIZE, length + count, DEPTH], tf.bfloat16)
        logits, caches = _llama_pass(weights, prompt, 0, [empty] * 2 * layer_count, uses)
        return _generate(weights, tf.argmax(logits, -1, tf.int32), length, caches, count, uses)

    inputs = [Input("prompt", "ids", (length,), "int32", vocabulary=vocabulary)]
    step = large.llama_token(layer_count, width, vocabulary)
    return LargeModel(function, step.weights, step.dtype, inputs, Size(1), step.gains)


def llama_after_cache(small: bool = False) -> LargeModel:
    """The same goes on from each layer's keys and values, for 8 sequences."""
    (layer_count, width, vocabulary, count), cached = _llama_sizes(small), 8 if small else 2048
    step = large.llama_token(layer_count, width, vocabulary, cached)

    def function(weights: Weights, token: Any, *caches: Any) -> list[Any]:
        roomy = [tf.pad(x, [[0, 0], [0, 0], [0, count], [0, 0]]) for x in caches]
        return _generate(weights, token, cached, roomy, count)

    return LargeModel(function, step.weights, step.dtype, step.inputs, step.size, step.gains)


def _lstms(width: int, length: int) -> tuple[Any, Input]:
    stack = [layers.LSTM(width, return_sequences=True, name=f"lstm{n}") for n in range(2)]
    return keras.Sequential([keras.Input((length, width)), *stack]), Input("x", "numbers", (length, width))


def lstm(small: bool = False, length: int = 400, batch: int = 64) -> LargeModel:
    """Two of Keras's LSTMs of 512."""
    network, x = _lstms(16, length // 10) if small else _lstms(512, length)

    def function(weights: Weights, x: Any) -> list[Any]:
        others = [variable.value for variable in network.non_trainable_variables]
        return [network.stateless_call(list(weights.values()), others, x)[0]]

    shapes = {variable.path: tuple(variable.shape) for variable in network.trainable_variables}
    return LargeModel(function, shapes, "float32", [x], Size(2 if small else batch))


def lstm_step(small: bool = False) -> Step:
    """They learn to give their input, in TF32."""
    network, x = _lstms(16, 40) if small else _lstms(512, 400)

    def function(x: Any) -> list[Any]:
        return [ops.mean(ops.square(network(x, training=True) - x))]

    optimizer = keras.optimizers.SGD(10.0)
    return Step(function, network.variables, optimizer, [x], Size(2 if small else 64), "tf32")
