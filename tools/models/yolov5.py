"""YOLOv5s with the layer table of its version 6, from an image of 640 x 640 to its suppression."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tools.models.definition import Model
from tools.models.recipes import Input, Size

SIDE, CLASSES = 640, 80
ANCHORS = (10, 13, 16, 30, 33, 23), (30, 61, 62, 45, 59, 119), (116, 90, 156, 198, 373, 326)
MOST_DETECTIONS, MOST_OVERLAP, LEAST_SCORE = 300, 0.45, 0.25


def _unit(x: Any, channels: int, size: int = 1, strides: int = 1) -> Any:
    padded = layers.ZeroPadding2D((size - 1) // 2)(x) if strides > 1 else x
    x = layers.Conv2D(channels, size, strides, "valid" if strides > 1 else "same", use_bias=False)(padded)
    return layers.Activation("silu")(layers.BatchNormalization()(x))


def _joined(*parts: Any) -> Any:
    return layers.Concatenate()(list(parts))


def _partial_stage(x: Any, channels: int, depth: int = 1, residual: bool = False) -> Any:
    """Half of the channels go through the bottlenecks, and half go round them."""
    worked = _unit(x, channels // 2)
    for _ in range(depth):
        bottleneck = _unit(_unit(worked, channels // 2), channels // 2, 3)
        worked = worked + bottleneck if residual else bottleneck
    return _unit(_joined(worked, _unit(x, channels // 2)), channels)


def _decoded(x: Any, anchors: tuple[int, ...]) -> tuple[Any, Any]:
    """Each anchor's corners in pixels, and its score for its best class."""
    cells = x.shape[1]
    raw = layers.Reshape((cells, cells, 3, 5 + CLASSES))(
        layers.Conv2D(3 * (5 + CLASSES), 1, activation="sigmoid")(x)
    )
    grid = np.stack(np.meshgrid(*[np.arange(cells, dtype="float32")] * 2), -1)[:, :, None]
    centres = (2 * raw[..., :2] + (grid - 0.5)) * (SIDE // cells)
    reaches = ops.square(2 * raw[..., 2:4]) * np.float32(anchors).reshape(3, 2) / 2
    corners = ops.concatenate([centres - reaches, centres + reaches], axis=-1)
    return layers.Reshape((-1, 4))(corners), layers.Flatten()(raw[..., 4] * ops.max(raw[..., 5:], axis=-1))


class KeptScores(layers.Layer):
    """The falling scores of the boxes that suppression keeps, whatever their class.

    Their boxes are no output: rounding decides the order of close scores, so no tolerance would hold.
    """

    def compute_output_shape(self, *_: Any) -> Any:
        return None, MOST_DETECTIONS

    def call(self, boxes: Any, scores: Any) -> Any:
        rules = MOST_OVERLAP, LEAST_SCORE
        if tf.__internal__.get_enclosing_xla_context() is None:
            each_class = boxes[:, :, None], scores[..., None]
            return tf.image.combined_non_max_suppression(*each_class, *[MOST_DETECTIONS] * 2, *rules)[1]
        # XLA has no CombinedNonMaxSuppression. This is TensorFlow's spelling for it.
        kept, counts = tf.image.non_max_suppression_padded(
            boxes,
            scores,
            MOST_DETECTIONS,
            *rules,
            pad_to_max_output_size=True,
            canonicalized_coordinates=True,
        )
        return tf.gather(scores, kept, batch_dims=1) * tf.sequence_mask(counts, MOST_DETECTIONS, scores.dtype)


def yolov5s() -> Model:
    image = Input("image", "image", (SIDE, SIDE, 3))
    pixels = keras.Input(image.shape)
    x, features = _unit(pixels, 32, 6, 2), []
    for channels, depth in (64, 1), (128, 2), (256, 3), (512, 1):
        features.append(x := _partial_stage(_unit(x, channels, 3, 2), channels, depth, residual=True))
    pyramid = [_unit(x, 256)]
    for _ in range(3):
        pyramid.append(layers.MaxPool2D(5, 1, "same")(pyramid[-1]))
    x, narrowed = _unit(_joined(*pyramid), 512), []
    for finer in features[2], features[1]:
        narrowed.append(_unit(x, finer.shape[-1]))
        x = _partial_stage(_joined(layers.UpSampling2D()(narrowed[-1]), finer), finer.shape[-1])
    scales = [x]
    for coarser in reversed(narrowed):
        channels = coarser.shape[-1]
        scales.append(_partial_stage(_joined(_unit(scales[-1], channels, 3, 2), coarser), 2 * channels))
    boxes, scores = (ops.concatenate(parts, axis=1) for parts in zip(*map(_decoded, scales, ANCHORS)))
    return Model(
        keras.Model(pixels, [boxes, scores, KeptScores()(boxes, scores)]),
        [image],
        sizes=[Size(1), Size(2)],
        stablehlo_sizes=[Size(16)],
    )
