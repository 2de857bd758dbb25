"""Draws a seed's function and calls, and has TensorFlow answer them."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfbridge
from test.fuzz.sequences.replay import Call, Sequence
from test.fuzz.sequences.steps import STEPS, WIDTH
from tfbridge.errors import UnsupportedError

MOST_STEPS = 6
CALLS = 10
SHAPES = [
    (None,),
    (None, None),
    (None, WIDTH),
    (None, None, WIDTH),
    (None, None, None),
    (None, None, None, 3),
]


@dataclass
class Draft:
    """What a step may use besides its tensor. The three tensors change from call to call."""

    rng: np.random.Generator
    k: tf.Tensor
    indices: tf.Tensor
    threshold: tf.Tensor
    weights: list = field(default_factory=list)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def flip(self):
        return self.pick([False, True])

    def axis(self, h, but_last=0):
        return int(self.rng.integers(h.shape.rank - but_last))

    def weight(self, *shape):
        self.weights.append(tf.constant(self.rng.standard_normal(shape, np.float32) / 2))
        return self.weights[-1]


def featured_step(seed):
    """Each has its turn, so that a short run reaches all of them."""
    return sorted(STEPS)[seed % len(STEPS)]


def _function(seed, most_steps, with_gradients, names):
    def function(x, k, indices, threshold):
        draft, h, kept = Draft(np.random.default_rng([seed, 1]), k, indices, threshold), x, []
        names.clear()
        for number in range(draft.rng.integers(1, most_steps + 1)):
            fitting = [name for name, (_, fits) in STEPS.items() if fits(h)]
            names.append(draft.pick(fitting) if number else featured_step(seed))
            with tf.name_scope(names[-1]):
                kept.append(h := STEPS[names[-1]][0](draft, h))
        results = [h, *kept[: len(kept) // 2][-1:]]
        if with_gradients:
            gradients = tf.gradients(tf.reduce_sum(tf.sin(h)), [x, *draft.weights[:1]])
            results += [tf.convert_to_tensor(each) for each in gradients if each is not None]
            names.append("gradients")
        return results

    return tf.function(function, autograph=False)


def _inputs(rng, shape):
    free = shape.count(None)
    longest = {1: 45, 2: 20, 3: 11}[free]

    def size():
        return rng.choice([0, 1, rng.integers(2, longest + 1)], p=[0.1 / free, 0.15, 0.85 - 0.1 / free])

    x = rng.standard_normal([size() if known is None else known for known in shape], np.float32)
    indices = rng.integers(0, max(min(x.shape), 1) + (rng.random() < 0.1), rng.integers(0, 7), np.int32)
    threshold = np.float32(rng.choice([-50, -0.4, 0.3, 1.7, 50]))
    return [x, np.asarray(rng.integers(0, 6), np.int32), indices, np.asarray(threshold)]


def _answer(function, inputs):
    try:
        return [result.numpy() for result in function(*inputs)]
    except tf.errors.InvalidArgumentError:
        return None


def draw(seed, most_steps=MOST_STEPS):
    """The sequence, and the function that its bundle was exported from."""
    rng, names = np.random.default_rng(seed), []
    fits = STEPS[featured_step(seed)][1]
    shapes = [shape for shape in SHAPES if fits(tf.TensorSpec(shape))]
    shape = shapes[rng.integers(len(shapes))]
    specs = [
        tf.TensorSpec(shape),
        tf.TensorSpec((), tf.int32),
        tf.TensorSpec([None], tf.int32),
        tf.TensorSpec(()),
    ]
    with tempfile.TemporaryDirectory() as directory:
        for with_gradients in [True, False][rng.integers(2) :]:
            try:
                function = _function(seed, most_steps, with_gradients, names).get_concrete_function(*specs)
                tfbridge.export(function, path := Path(directory, "sequence"))
                break
            except (LookupError, UnsupportedError):  # An op without a gradient, or one of its gradient's.
                if not with_gradients:
                    raise
        bundle = path.read_bytes()
    calls = [
        Call(inputs, _answer(function, inputs)) for inputs in (_inputs(rng, shape) for _ in range(CALLS))
    ]
    return Sequence(seed, names, bundle, calls), function
