"""A small decoder, and the two ways in which libraries keep its cache while it generates."""

import keras
import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

VOCABULARY, WIDTH, LAYERS, LENGTH, STOP = 23, 8, 2, 9, 1


class Decoder:
    def __init__(self):
        rng = np.random.default_rng(0)

        def weight(*shape):
            return tf.Variable(rng.normal(0, 0.7, shape).astype("f"))

        self.words, self.places = weight(VOCABULARY, WIDTH), weight(LENGTH, WIDTH)
        self.layers, self.head = [weight(WIDTH, 3 * WIDTH) for _ in range(LAYERS)], weight(WIDTH, VOCABULARY)

    def logits(self, tokens, at, remember):
        """`remember(layer, row)` stores a key and value, and gives all rows with a mask of those to see."""
        x = tf.gather(self.words, tokens)[:, None] + tf.slice(self.places, [at, 0], [1, WIDTH])
        for number, layer in enumerate(self.layers):
            query, *row = tf.split(x @ layer, 3, -1)
            rows, visible = remember(number, tf.stack(row, 1))
            scores = tf.where(visible, tf.matmul(query, rows[:, 0], transpose_b=True), -1e9)
            x = tf.tanh(x + tf.nn.softmax(scores) @ rows[:, 1])
        return x[:, 0] @ self.head

    def with_one_cache(self, tokens, cache, at):
        """All layers are in one tensor, which is sliced, written at a position, and stacked again."""
        layers = []

        def remember(number, row):
            layers.append(keras.ops.slice_update(cache[:, number], [0, 0, at, 0], row))
            return layers[-1], tf.range(LENGTH) <= at

        return self.logits(tokens, at, remember), tf.stack(layers, 1)

    def with_last_row(self, tokens, cache, at):
        """The new row is appended for attention, and then moved to the first place that is all zeros."""
        layers = []

        def remember(number, row):
            past = cache[:, number]
            free = tf.reduce_min(tf.where(past[0, 0, :, 0] == 0))
            rows = tf.concat([past, row], 2)
            layers.append(xla.dynamic_update_slice(rows[:, :, :-1], rows[:, :, -1:], [0, 0, 1, 0] * free))
            return rows, tf.concat([tf.range(LENGTH) < at, [True]], 0)

        return self.logits(tokens, at, remember), tf.stack(layers, 1)


def empty_cache(batch):
    return tf.zeros([batch, LAYERS, 2, LENGTH, WIDTH])


def greedy(logits, tokens, at):
    return tf.argmax(logits, -1, tf.int32)


def generate(step, choose, tokens, given):
    """Fills the tokens that are not `given`, until every row has a new STOP."""

    def goes_on(tokens, cache, at):
        return ~tf.reduce_all(tf.reduce_any((tokens == STOP) & ~given, -1))

    def turn(tokens, cache, at):
        last = tf.slice(tokens, [0, at - 1], [tf.shape(tokens)[0], 1])[:, 0]
        logits, new = step(last, cache, at - 1)
        token = tf.where(given[:, at], tokens[:, at], choose(logits, tokens, at))
        written = keras.ops.slice_update(tokens, [0, at], token[:, None])
        return written, tf.ensure_shape(new, cache.shape), at + 1

    start = tokens, empty_cache(tf.shape(tokens)[0]), 1
    return tf.while_loop(goes_on, turn, start, maximum_iterations=tf.shape(tokens)[1] - 1)[0]
