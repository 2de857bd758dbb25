"""Keras's attention layers train without their scores in memory."""

from collections import Counter

import keras
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import counted
from test.support.numbers import assert_close, boolean, f32
from tfbridge.backends.gpu.kernel_ir.scalars import Apply
from tfbridge.backends.gpu.lowering import pipeline
from tfbridge.ir import Philox

TOKENS = 16
LAYERS = {
    "heads": lambda **options: keras.layers.MultiHeadAttention(2, TOKENS, **options),
    "groups": lambda **options: keras.layers.GroupQueryAttention(8, 4, 2, **options),
}


@pytest.mark.parametrize(
    ("kind", "policy", "dropout", "tolerance"),
    [("heads", "mixed_float16", 0.25, 4e-3), ("groups", "mixed_bfloat16", 0, 4e-2)],
)
def test_two_masked_layers(kind, policy, dropout, tolerance, monkeypatch):
    """TensorFlow rounds after each op and the kernels do not, so the tolerance is twice the usual."""
    kernels, schedule = [], pipeline.schedule

    def recording(*arguments):
        kernels.extend((result := schedule(*arguments)).kernels)
        return result

    monkeypatch.setattr(pipeline, "schedule", recording)
    keras.utils.set_random_seed(0)
    layers = [LAYERS[kind](dtype=policy, dropout=dropout, use_bias=False) for _ in range(2)]

    def step(x, mask):
        with tf.GradientTape() as tape:
            for layer in layers:
                x += tf.cast(layer(x, x, attention_mask=mask, use_causal_mask=True, training=True), x.dtype)
            loss = tf.reduce_sum(tf.sin(x))
        return tape.gradient(loss, [each.value for layer in layers for each in layer.trainable_variables])

    inputs = tf.constant(f32[2, TOKENS, 12].draw(0)), tf.constant(boolean[2, 1, TOKENS].draw(1))
    step(*inputs)
    states = [(each, each.numpy()) for layer in layers for each in layer.variables]
    expected = step(*inputs)
    for variable, value in states:
        variable.assign(value)
    with counted():
        results = tfbridge.function(step, backend="INTERPRETER", offload="all")(*inputs)

    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, tolerance)
    kinds = Counter(str(kernel.kind) for kernel in kernels)
    assert (kinds["attention"], kinds["attention gradient"]) == (2, 4)
    drawing = [k for k in kernels if any(isinstance(x.op, Philox) for x in k.every(Apply))]
    masks = [k.stores[0].buffer.type for k in drawing if k.stores[0].buffer.type.size > TOKENS]
    assert [mask.dtype for mask in masks] == [bool] * 2 * bool(dropout)
