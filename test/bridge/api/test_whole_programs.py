"""Whole programs as users write them: serving, training and loading weights, with only `enable` added."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, draw, f32
from tfbridge.bridge.api import plugin

layers = keras.layers


@pytest.fixture
def placements(monkeypatch):
    seen = []
    monkeypatch.setattr(plugin, "placement_listeners", [seen.append])
    return seen


def offloaded(placements):
    return [op for each in placements for cluster in each.clusters for op in cluster.ops]


def left(placements):
    return {fallback.op for each in placements for fallback in each.fallbacks}


def seeded(model, seed=0):
    for variable, value in zip(
        model.trainable_weights, draw([f32[tuple(w.shape)] for w in model.trainable_weights], seed)
    ):
        variable.assign(value / 4)
    return model


class Sentiment(tf.Module):
    def __init__(self):
        words = tf.lookup.KeyValueTensorInitializer(["good", "bad", "film"], tf.range(1, 4))
        self.words = tf.lookup.StaticHashTable(words, 0)
        self.table, self.matrix = map(tf.Variable, draw([f32[4, 8], f32[8, 2]]))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(self, text):
        ids = self.words.lookup(tf.strings.split(tf.strings.lower(text)).to_tensor())
        scores = tf.nn.softmax(tf.reduce_mean(tf.gather(self.table, ids), 1) @ self.matrix)
        return {"scores": scores, "label": tf.gather(["no", "yes"], tf.argmax(scores, 1))}


def test_a_saved_model_from_strings_to_a_dict_has_its_numeric_part_in_one_cluster(tmp_path, placements):
    model = Sentiment()
    tf.saved_model.save(model, tmp_path, signatures=model.serve)
    serve = tf.saved_model.load(tmp_path).signatures["serving_default"]
    batches = [tf.constant(["Good film", "a very bad film"]), tf.constant(["bad"])]
    expected = [serve(text=text) for text in batches]
    tfbridge.enable(**ON_CPU)
    for text, answer in zip(batches, expected):
        with counted() as added:
            result = serve(text=text)
        assert added.cluster_runs > 0
        assert_close(result["scores"], answer["scores"])
        assert result["label"].numpy().tolist() == answer["label"].numpy().tolist()
    numeric = {"GatherV2", "Mean", "MatMul", "Softmax", "ArgMax"}
    assert any(numeric <= set(cluster.ops) for each in placements for cluster in each.clusters)
    assert {"StringLower", "LookupTableFindV2"} <= left(placements)


def test_load_weights_and_an_optimizers_step_show_in_the_next_prediction(tmp_path):
    model, (x,) = keras.Sequential([keras.Input([6]), layers.Dense(3)]), draw([f32[4, 6]])
    seeded(model, 1).save_weights(tmp_path / "m.weights.h5")
    optimizer = keras.optimizers.Adam(0.1)
    changes = [
        lambda: seeded(model, 2),
        lambda: model.load_weights(tmp_path / "m.weights.h5"),
        lambda: optimizer.apply([tf.ones_like(w) for w in model.weights], model.weights),
    ]
    tfbridge.enable(**ON_CPU)
    for change in changes:
        change()
        with counted(cluster_runs=2, weight_uploads=2):
            results = [model.predict_on_batch(x) for _ in range(2)]
        for result in results:
            assert_close(result, x @ model.weights[0].numpy() + model.weights[1].numpy())


def convolutional():
    stack = [
        layers.Conv2D(4, 3, padding="same", use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.MaxPool2D(),
        layers.Conv2D(4, 3, strides=2, activation="relu"),
        layers.GlobalAveragePooling2D(),
        layers.Dropout(0.25, seed=1),
        layers.Dense(3),
    ]
    needed = {"Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", "MatMul"}
    return keras.Sequential([keras.Input([10, 10, 2]), *stack]), f32[8, 10, 10, 2].draw(0), needed


def attending():
    ids = keras.Input([5], dtype="int32")
    x = layers.Embedding(11, 8)(ids)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4, use_bias=False)(x, x))
    model = keras.Model(ids, layers.Dense(3)(layers.GlobalAveragePooling1D()(x)))
    return model, np.arange(40, dtype="int32").reshape(8, 5) * 7 % 11, {"Einsum", "MatMul"}


def recurrent():
    return keras.Sequential([keras.Input([4, 3]), layers.GRU(3)]), f32[8, 4, 3].draw(0), {"While"}


@pytest.mark.parametrize("build", [convolutional, attending, recurrent])
def test_fit_gives_tensorflows_losses_and_weights_with_every_product_on_the_bridge(build, placements):
    def train():
        model, x, needed = build()
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        seeded(model).compile(keras.optimizers.SGD(0.05, momentum=0.9), loss, jit_compile=False)
        history = model.fit(x, np.arange(8) % 3, batch_size=5, epochs=2, shuffle=False, verbose=0).history
        return [np.float32(history["loss"]), *model.get_weights()], needed

    expected, _ = train()
    tfbridge.enable(**ON_CPU)
    with counted() as added:
        actual, needed = train()
    assert added.cluster_runs >= 4
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)
    assert all(op.startswith("StatelessRandom") for op in left(placements))
    assert needed <= set(offloaded(placements))
