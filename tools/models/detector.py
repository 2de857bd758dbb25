"""A two-stage detector, whose results have as many rows as it finds objects.

It takes any batch of square images of any size. Rounding may change which boxes are kept, so no answers are
stored with it, and it is only timed.
"""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras import layers

import tfbridge
from tools.models import stored
from tools.models.definition import Model
from tools.models.exporting import leave_out_variables
from tools.models.recipes import LENGTH, Input, Recipe, Size
from tools.models.weights import randomize

NAME = "detector"
CLASSES = 80
ANCHORS = ((3.0, 3.0), (2.0, 4.5), (4.5, 2.0))
"""Heights and widths, in cells."""
LEAST_SCORE = 0.65
"""With these weights, about one box in a hundred passes."""
MOST_OVERLAP = 0.45
MOST_KEPT = 300
"""In a whole batch."""
CROP = 7
_CHANNELS = 16, 32, 64, 128, 256
_LEVELS = 3
"""How many of the last stages propose boxes. The first of them gives the crops."""


def _unit(x: Any, channels: int, size: int = 3, strides: int = 1) -> Any:
    x = layers.Conv2D(channels, size, strides, "same", use_bias=False)(x)
    return layers.Activation("silu")(layers.BatchNormalization()(x))


def _network() -> Any:
    """From images to the features to crop and the proposals of each level."""
    x = image = keras.Input((None, None, 3))
    stages = []
    for channels in _CHANNELS:
        x = _unit(x, channels, strides=2)
        x += _unit(_unit(x, channels // 2, 1), channels)
        stages.append(x)
    proposals = [
        layers.Conv2D(5 * len(ANCHORS), 1, name=f"proposals_{level}")(_unit(x, 64))
        for level, x in enumerate(stages[-_LEVELS:])
    ]
    return keras.Model(image, [stages[-_LEVELS], *proposals])


def _decoded(proposals: Any) -> tuple[Any, Any]:
    """Each image's boxes, as corners from 0 to 1, and their scores."""
    batch, rows, columns = tf.unstack(tf.shape(proposals)[:3])
    raw = tf.reshape(proposals, [batch, rows, columns, len(ANCHORS), 5])
    down, across = ((tf.cast(tf.range(n), tf.float32) + 0.5) for n in (rows, columns))
    cells = tf.cast(tf.stack([rows, columns]), tf.float32)
    centres = tf.stack([raw[..., 0] + down[:, None, None], raw[..., 1] + across[:, None]], -1) / cells
    reach = tf.sigmoid(raw[..., 2:4]) * ANCHORS / cells
    # At the very edge, rounding would decide whether a crop's last pixels are inside the image.
    boxes = tf.clip_by_value(tf.concat([centres - reach, centres + reach], -1), 0.001, 0.999)
    return tf.reshape(boxes, [batch, -1, 4]), tf.reshape(tf.sigmoid(raw[..., 4]), [batch, -1])


class Detector:
    def __init__(self) -> None:
        image = Input("image", "image", (LENGTH, LENGTH, 3))
        self.proposer = Model(_network(), [image], sizes=[Size(8, 256)], gains={"proposals": 0.3})
        crops = keras.Input((CROP, CROP, _CHANNELS[-_LEVELS]))
        hidden = layers.Dense(256, "relu")(layers.Flatten()(layers.Conv2D(64, 3, activation="relu")(crops)))
        self.head = Model(keras.Model(crops, layers.Dense(CLASSES, "softmax")(hidden)), [], sizes=[])
        self.variables = randomize(self.proposer) + randomize(self.head)

    def __call__(self, image: Any) -> list[Any]:
        """For each box kept: its image, its corners, its score, and the probability of each class."""
        features, *proposals = self.proposer(image)
        boxes, scores = (tf.concat(parts, 1) for parts in zip(*map(_decoded, proposals)))
        is_likely = scores > LEAST_SCORE
        images = tf.cast(tf.where(is_likely)[:, 0], tf.int32)
        boxes, scores = tf.boolean_mask(boxes, is_likely), tf.boolean_mask(scores, is_likely)
        # Moved apart, the boxes of different images cannot overlap.
        apart = boxes + 2 * tf.cast(images, tf.float32)[:, None]
        kept = tf.image.non_max_suppression(apart, scores, MOST_KEPT, MOST_OVERLAP)
        images, boxes, scores = (tf.gather(x, kept) for x in (images, boxes, scores))
        crops = tf.image.crop_and_resize(features, boxes, images, [CROP, CROP])
        return [images, boxes, scores, self.head.network(crops, training=False)]


def export(directory: Path) -> None:
    """Store it as `stored.load_stored` reads it."""
    folder, detector = directory / NAME, Detector()
    folder.mkdir(parents=True, exist_ok=True)
    signature = [tf.TensorSpec([None, None, None, 3], tf.float32, "image")]
    tfbridge.export(tf.function(detector.__call__, signature, autograph=False), folder / stored.BUNDLE)
    values = [each.numpy() for part in (detector.proposer, detector.head) for each in part.variables]
    ports = leave_out_variables(folder / stored.BUNDLE, detector.variables, values)
    recipe = Recipe.without_answers(detector.proposer.inputs, detector.variables, ports, "float32")
    stored.store(folder, recipe, values, {}, {})
