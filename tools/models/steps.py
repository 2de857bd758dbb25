"""Training steps with Keras's own optimizers: those that the benchmarks time, and a small one that learns."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops, optimizers

from tools.models import large
from tools.models.benchmarks import AddPositions
from tools.models.definition import Step
from tools.models.recipes import Input, Limits, Size
from tools.models.sequences import encoder_layer
from tools.models.vision import RESNET_GAINS

_DROPOUT = 0.1


@contextlib.contextmanager
def _building(policy: str) -> Iterator[None]:
    """The seed is that of the dropout layers, which so draw the same masks in every export."""
    earlier = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    keras.utils.set_random_seed(0)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(earlier)


def _cross_entropy(labels: Any, logits: Any) -> Any:
    return ops.mean(
        ops.sparse_categorical_crossentropy(labels, ops.cast(logits, "float32"), from_logits=True)
    )


def _tagger(tokens: Input, tags: int, depth: int, width: int, heads: int) -> Any:
    """BERT, with a class for each token."""
    ids = keras.Input(tokens.shape, dtype=tokens.dtype)
    x = AddPositions()(layers.Embedding(tokens.vocabulary, width)(ids))
    x = layers.Dropout(_DROPOUT)(layers.LayerNormalization(epsilon=1e-12)(x))
    for _ in range(depth):
        x = encoder_layer(x, heads, dropout=_DROPOUT, branch_dropout=_DROPOUT)
    return keras.Model(ids, layers.Dense(tags)(x))


def _classifying(network: Any, optimizer: Any, inputs: Sequence[Input], batch: int, **options: Any) -> Step:
    def function(x: Any, labels: Any) -> list[Any]:
        return [_cross_entropy(labels, network(x, training=True))]

    return Step(function, network.variables, optimizer, inputs, Size(batch), **options)


@_building("mixed_bfloat16")
def bert_base_bf16(small: bool = False) -> Step:
    batch, length, vocabulary, shape = (64, 32, 100, (2, 64, 2)) if small else (32, 256, 30522, (12, 768, 12))
    tokens = Input("tokens", "ids", (length,), "int32", vocabulary=vocabulary)
    tags = Input("tags", "ids", (length,), "int32", vocabulary=16)
    network = _tagger(tokens, tags.vocabulary, *shape)
    optimizer = optimizers.AdamW(1e-3 if small else 2e-5, weight_decay=0.01)
    # XLA draws other masks than TensorFlow, so only means over all tokens agree: the loss, and the gradient
    # of the first offset, which has passed through every layer and which Adam's first momentum holds.
    limits = Limits(0.02, "adam_w/layer_normalization_beta_momentum", 0.5)
    return _classifying(network, optimizer, [tokens, tags], batch, precision="bfloat16", limits=limits)


def _resnet50(small: bool, precision: str, losses: float, update: float) -> Step:
    side, batch = (64, 4) if small else (224, 64)
    image, label = (
        Input("image", "image", (side, side, 3)),
        Input("label", "ids", (), "int32", vocabulary=1000),
    )
    network = keras.applications.ResNet50(weights=None, input_shape=image.shape, classifier_activation=None)
    optimizer = optimizers.SGD(1e-3 * batch / 64, momentum=0.9)
    if precision == "float16":  # The scale starts low enough that no step is skipped.
        optimizer = optimizers.LossScaleOptimizer(optimizer, initial_scale=2.0**10)
    # The first kernel's gradient has passed through every layer.
    limits = Limits(losses, network.trainable_variables[0].path, update)
    options = {"precision": precision, "limits": limits, "gains": RESNET_GAINS}
    return _classifying(network, optimizer, [image, label], batch, **options)


@_building("mixed_float16")
def resnet50_f16(small: bool = False) -> Step:
    return _resnet50(small, "float16", losses=0.01, update=0.6)


@_building("float32")
def resnet50_f32(small: bool = False) -> Step:
    return _resnet50(small, "float32", losses=1e-3, update=0.1)


@_building("float32")
def dlrm_f32(small: bool = False) -> Step:
    model = large.dlrm(rows=50, batch=16) if small else large.dlrm()
    # Variables of one shape share their memory until one is written.
    zeros = {shape: tf.zeros(shape) for shape in set(model.weights.values())}
    weights = {}
    for path, shape in model.weights.items():
        scope, name = path.split("/")
        with keras.name_scope(scope):
            weights[path] = keras.Variable(lambda shape, dtype: zeros[shape], shape, name=name)

    def function(counts: Any, categories: Any, clicked: Any) -> list[Any]:
        [chance] = model.function({path: x.value for path, x in weights.items()}, counts, categories)
        return [ops.mean(ops.binary_crossentropy(ops.cast(clicked, "float32"), chance))]

    inputs = [*model.inputs, Input("clicked", "ids", (1,), "int32", vocabulary=2)]
    # Rows are small, as DLRM's own are, or float32 would round their updates away.
    options = {
        "gains": {"embeddings": 0.003, "kernel": 1.3},
        "limits": Limits(2e-3, "table25/embeddings", 0.2),
    }
    return Step(function, list(weights.values()), optimizers.SGD(0.01), inputs, model.size, "tf32", **options)


@_building("float32")
def sorting(small: bool = False) -> Step:
    """Sorts digits. It returns the loss, and the share of the places that it gets right."""
    length, digits, depth, width, batch, steps = (3, 3, 1, 16, 32, 60) if small else (8, 10, 2, 64, 64, 400)
    unsorted = Input("digits", "ids", (length,), "int32", vocabulary=digits)
    network = _tagger(unsorted, digits, depth, width, heads=width // 16)

    def function(x: Any) -> list[Any]:
        logits, wanted = network(x, training=True), ops.sort(x)
        return [_cross_entropy(wanted, logits), ops.mean(ops.equal(ops.argmax(logits, -1), wanted))]

    peak = 2e-2 if small else 5e-3
    rate = optimizers.schedules.CosineDecay(peak / 10, steps, warmup_target=peak, warmup_steps=steps // 10)
    optimizer = optimizers.AdamW(rate, weight_decay=0.01, global_clipnorm=1.0)
    return Step(
        function, network.variables, optimizer, [unsorted], Size(batch), "float32", recorded_steps=steps
    )
