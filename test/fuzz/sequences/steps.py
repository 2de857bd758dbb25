"""Steps that take a float tensor of any sizes. None reads a size except through `tf.shape`."""

import numpy as np
import tensorflow as tf

STEPS = {}
WIDTH = 6


def step(least_rank=1, most_rank=4, fixed_width=False):
    """A step takes the draft and a tensor. With `fixed_width`, the last axis has a known size."""

    def register(function):
        def fits(h):
            return least_rank <= h.shape.rank <= most_rank and (h.shape[-1] or not fixed_width)

        STEPS[function.__name__] = function, fits
        return function

    return register


def _finite(h):
    """A mean or a maximum of nothing is no number, and later steps have no one answer for that."""
    return tf.where(tf.math.is_finite(h), h, 0.25)


def _never_empty(h):
    """For an empty input, TensorFlow leaves the gradient of a convolution's kernel unwritten."""
    return tf.pad(h, [(0, 1)] * (h.shape.rank - 1) + [(0, 0)])


def _along(h, axis, subscript):
    return h[(slice(None),) * axis + (subscript,)]


def _rows(h):
    """Those that pass a test, which none or all may."""
    return tf.reduce_sum(h, list(range(1, h.shape.rank))) > 0.3


def _buckets(h, count):
    return tf.cast(tf.abs(tf.reduce_sum(h, list(range(1, h.shape.rank)))) * 2.7 + 0.13, tf.int32) % count


@step()
def pointwise(d, h):
    return d.pick([tf.sin, tf.nn.gelu, tf.sigmoid, tf.nn.softplus, lambda h: h / (1.5 + tf.cos(h))])(h)


@step()
def integers(d, h):
    """Padding must not be divided by."""
    return h + tf.cast(7 // (tf.cast(tf.abs(h) * 2.3 + 0.11, tf.int32) + 1), h.dtype) / 7


@step(2)
def reduce(d, h):
    function = d.pick([tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod])
    axes = d.rng.choice(h.shape.rank, d.rng.integers(1, h.shape.rank), replace=False).tolist()
    return tf.sin(_finite(function(tf.sin(h), axes)))


@step()
def centre(d, h):
    function = d.pick([tf.reduce_mean, tf.reduce_max, tf.reduce_logsumexp])
    return h - function(h, d.pick([None, d.axis(h)]), keepdims=True)


@step()
def normalise(d, h):
    mean, variance = tf.nn.moments(h, [d.axis(h)], keepdims=True)
    return (h - mean) * tf.math.rsqrt(variance + 0.1)


@step()
def softmax(d, h):
    return d.pick([tf.nn.softmax, tf.nn.log_softmax])(h, d.axis(h))


@step()
def any_and_all(d, h):
    found = d.pick([tf.reduce_any, tf.reduce_all])(h > d.pick([-1.3, 1.3]), d.axis(h), keepdims=True)
    return tf.where(found, h, -h)


@step()
def argmax(d, h):
    axis = d.axis(h)
    found = d.pick([tf.argmax, tf.argmin])(tf.round(h * 2.3 + 0.11), axis)
    return h + tf.sin(tf.cast(tf.expand_dims(found, axis), h.dtype))


@step()
def scan(d, h):
    return tf.sin(tf.cumsum(h, d.axis(h), exclusive=d.flip(), reverse=d.flip()))


@step()
def sort(d, h):
    return tf.sort(h, d.axis(h), d.pick(["ASCENDING", "DESCENDING"]))


@step()
def top_k(d, h):
    return tf.math.top_k(h, tf.minimum(d.pick([2, d.k]), tf.shape(h)[-1])).values


@step(2)
def transpose(d, h):
    return tf.transpose(h, d.rng.permutation(h.shape.rank))


@step(2)
def merge_axes(d, h):
    axis, sizes = d.axis(h, but_last=1), tf.unstack(tf.shape(h))
    return tf.reshape(h, [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]])


@step(2, fixed_width=True)
def flatten_and_restore(d, h):
    flat = tf.reshape(h, [-1, h.shape[-1]])
    return tf.reshape(tf.tanh(flat - tf.reduce_mean(flat, 0)), tf.shape(h))


@step()
def subscript(d, h):
    options = [(1, None), (None, -1), (None, None, 2), (None, None, -1), (-2, None), (None, 3), (None, d.k)]
    return _along(h, d.axis(h), slice(*d.pick(options)))


@step(2)
def index(d, h):
    return _along(h, d.axis(h), d.pick([0, -1]))


@step()
def concat(d, h):
    axis = d.axis(h)
    return tf.concat([h, tf.cos(_along(h, axis, slice(d.pick([0, 1]), None)))], axis)


@step(1, 3)
def stack(d, h):
    return tf.stack([h, tf.cos(h)], int(d.rng.integers(h.shape.rank + 1)))


@step()
def split(d, h):
    axis = d.axis(h)
    first, second = tf.split(tf.concat([h, tf.cos(h)], axis), 2, axis)
    return first * second


@step()
def pad(d, h):
    return tf.pad(h, d.rng.integers(0, 2, (h.shape.rank, 2)), constant_values=d.pick([0, 0.5]))


@step()
def tile(d, h):
    return tf.tile(h, np.eye(h.shape.rank, dtype=np.int32)[d.axis(h)] + 1)


@step()
def reverse(d, h):
    return h + tf.reverse(h, [d.axis(h)])


@step()
def sizes_as_numbers(d, h):
    return h + tf.sin(tf.cast(d.pick([tf.size(h), tf.shape(h)[d.axis(h)]]), h.dtype))


@step()
def positions(d, h):
    length = tf.shape(h)[-1]
    table = d.weight(50)
    return h + d.pick([lambda: table[:length], lambda: tf.gather(table, tf.range(length) % 50)])()


@step()
def fill(d, h):
    ones = d.pick(
        [tf.ones_like, lambda h: tf.fill(tf.shape(h), 1.0), lambda h: tf.broadcast_to(1.0, tf.shape(h))]
    )
    return h + tf.sin(tf.reduce_sum(ones(h), d.axis(h), keepdims=True))


@step()
def sequence_mask(d, h):
    return h * tf.sequence_mask(d.k, tf.shape(h)[-1], h.dtype)


@step(2)
def triangle(d, h):
    return tf.linalg.band_part(h, *d.pick([(-1, 0), (0, -1), (0, 0)]))


@step(2, fixed_width=True)
def dense(d, h):
    kernel = d.weight(h.shape[-1], WIDTH)
    return tf.tanh((tf.tensordot(h, kernel, 1) if d.flip() else h @ kernel) + d.weight(WIDTH))


@step(2)
def gram(d, h):
    flipped = d.flip()
    return tf.sin(tf.matmul(h, tf.cos(h), flipped, not flipped) * 0.2)


@step(2)
def attend(d, h):
    scores = tf.einsum("...qd,...kd->...qk", h, tf.cos(h)) * 0.3
    if d.flip():
        order = tf.range(tf.shape(h)[-2])
        scores = tf.where(order[:, None] >= order, scores, -1e9)
    return tf.nn.softmax(scores) @ h


@step(3, 4, fixed_width=True)
def convolve(d, h):
    kernel = d.weight(*[d.pick([1, 2, 3])] * (h.shape.rank - 2), h.shape[-1], 4) / 3
    return tf.tanh(tf.nn.convolution(_never_empty(h), kernel, d.pick([1, 2]), "SAME"))


@step(4, fixed_width=True)
def depthwise(d, h):
    return tf.nn.depthwise_conv2d(_never_empty(h), d.weight(3, 3, h.shape[-1], 1) / 3, [1] * 4, "SAME")


@step(3, 4, fixed_width=True)
def pool(d, h):
    return d.pick([tf.nn.max_pool, tf.nn.avg_pool])(h, d.pick([2, 3]), d.pick([1, 2]), "SAME")


@step(4, fixed_width=True)
def upsample(d, h):
    return tf.image.resize(h, tf.shape(h)[1:3] * 2, "nearest")


@step(1, 3)
def embed(d, h):
    return tf.gather(d.weight(5, WIDTH), tf.cast(tf.abs(h) * 2.3 + 0.11, tf.int32) % 5) + h[..., None]


@step()
def gather(d, h):
    """An index beyond the true size is an error, whatever the bound."""
    return tf.gather(h, d.indices, axis=d.axis(h))


@step(1, 3)
def one_hot(d, h):
    return tf.one_hot(tf.cast(h * 2.3 + 0.11, tf.int32), 3) + h[..., None]


@step()
def segments(d, h):
    return tf.sin(tf.math.unsorted_segment_sum(h, _buckets(h, 3), d.pick([3, d.k + 3])))


@step()
def scatter(d, h):
    return tf.tensor_scatter_nd_add(h, d.indices[:, None], tf.gather(tf.cos(h), d.indices))


@step(2, 2)
def cross_entropy(d, h):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.zeros(tf.shape(h)[:1], tf.int32), h)


@step()
def assertion(d, h):
    holds = tf.debugging.Assert(tf.reduce_all(h < d.pick([2.9, 1e4])), ["too large"])
    with tf.control_dependencies([holds]):
        return h + 1


@step()
def branch(d, h):
    test = d.pick([lambda: tf.shape(h)[0] > 2, lambda: tf.reduce_sum(h) > 0.3])()
    return tf.cond(test, lambda: tf.sin(h), lambda: h - tf.reduce_mean(h))


@step()
def loop(d, h):
    def turn(number, h):
        return number + 1, tf.tanh(h + 0.5 * tf.reduce_mean(h, 0))

    turns = d.pick([2, d.k, tf.shape(h)[0]])
    return tf.while_loop(lambda number, _: number < turns, turn, (0, h))[1]


@step()
def boolean_mask(d, h):
    return tf.boolean_mask(h, _rows(h) if d.flip() else h > d.threshold)


@step()
def where(d, h):
    found = tf.where(h > d.threshold)
    return tf.gather_nd(h, found)[:, None] + tf.sin(tf.cast(found, h.dtype))


@step()
def unique(d, h):
    values, places, counts = tf.unique_with_counts(_buckets(h, 5))
    sums = tf.math.unsorted_segment_sum(h, places, tf.size(values))
    return tf.sin(tf.transpose(tf.transpose(sums) + tf.cast(values + counts, h.dtype)))


@step()
def partition(d, h):
    parts = tf.dynamic_partition(h, buckets := _buckets(h, 3), 3)
    places = tf.dynamic_partition(tf.range(tf.shape(h)[0]), buckets, 3)
    return tf.dynamic_stitch(places, [part - tf.reduce_mean(part, 0) / 2 for part in parts])


@step()
def sorted_segments(d, h):
    function = d.pick([tf.math.segment_sum, tf.math.segment_mean, tf.math.segment_max])
    return tf.sin(function(h, tf.cumsum(_buckets(h, 3))))


@step()
def repeat(d, h):
    return tf.repeat(h, _buckets(h, 3), 0)


@step(2, 2)
def suppress(d, h):
    centres = tf.stack([tf.sin(tf.reduce_sum(h, 1)), tf.cos(tf.reduce_sum(h * h, 1))], 1)
    boxes, scores = tf.concat([centres - 0.4, centres + 0.4], 1), tf.round(centres[:, 0] * 9.3 + 0.11)
    return tf.gather(h, tf.image.non_max_suppression(boxes, scores, 4, 0.3, d.threshold))
