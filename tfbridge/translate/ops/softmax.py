"""Softmax over the last axis, and the cross-entropies built on it."""

import math

from tfbridge.ir import Builder, Combine, Fn, Value
from tfbridge.ir.types import FLOATS
from tfbridge.translate.broadcasting import require_broadcast
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._indices import require_in_range
from tfbridge.translate.ops._numerics import widen
from tfbridge.translate.ops._shared import require_min_rank, require_rank
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import is_padded
from tfbridge.translate.sizes.size import formula_of


def _terms(b: Builder, logits: Value) -> tuple[Value, Value, Value]:
    """x - max(x), its exponential, and the sum of that. Attention is recognised by this spelling."""
    require_min_rank("logits", logits, 1)
    x = widen(b, logits)
    shifted = b.sub(x, b.reduce(Combine.MAX, x, [-1]))
    exponentials = b.apply(Fn.EXP, shifted)
    return shifted, exponentials, b.reduce(Combine.SUM, exponentials, [-1])


@translates("Softmax", dtypes=FLOATS)
def softmax(b: Translation, logits: Value) -> Value:
    if is_padded(*logits.shape[-1:]) and formula_of(logits.shape[-1]).least > 0:
        # One mask in place of three keeps attention's spelling.
        return b.zeroed(softmax(b, b.filled(logits, -math.inf, [-1])), -1, logits.shape[-1])
    _, exponentials, total = _terms(b, logits)
    return b.cast(b.div(exponentials, total), logits.dtype)


@translates("LogSoftmax", dtypes=FLOATS)
def log_softmax(b: Builder, logits: Value) -> Value:
    shifted, _, total = _terms(b, logits)
    return b.cast(b.sub(shifted, b.apply(Fn.LOG, total)), logits.dtype)


def _cross_entropy(b: Builder, features: Value, labels: Value) -> list[Value]:
    """The loss of each row, and its gradient. Labels are weights, or true at the one right class."""
    shifted, exponentials, total = _terms(b, features)
    surprise, weights = b.sub(b.apply(Fn.LOG, total), shifted), b.cast(labels, shifted.dtype)
    terms = b.mul(weights, surprise) if labels.dtype in FLOATS else b.select(labels, surprise, 0)
    loss = b.reduce(Combine.SUM, terms, [-1], keep_dims=False)
    return [b.cast(x, features.dtype) for x in (loss, b.sub(b.div(exponentials, total), weights))]


@translates("SoftmaxCrossEntropyWithLogits", dtypes=FLOATS)
def dense_cross_entropy(b: Builder, features: Value, labels: Value) -> list[Value]:
    shape = require_broadcast(features=features, labels=labels)
    if len(shape) != 2:
        raise Mismatch(f"features and labels must broadcast to rank 2, but give rank {len(shape)}")
    return _cross_entropy(b, b.broadcast(features, shape), labels)


@translates("SparseSoftmaxCrossEntropyWithLogits", dtypes=FLOATS)
def sparse_cross_entropy(b: Translation, features: Value, labels: Value) -> list[Value]:
    require_rank("features", features, 2)
    require_rank("labels", labels, 1)
    rows, classes = features.shape
    if labels.size != rows:
        raise Mismatch(f"each row needs one label, but dimension 0 differs: {rows} vs {labels.size}")
    if classes < 1:
        raise Mismatch("there must be at least one class, but dimension 1 of features is 0")
    require_in_range(b, labels, classes, "the classes in dimension 1 of features", "label")
    is_label = b.apply(Fn.EQ, b.iota(features.shape, 1, labels.dtype), b.reshape(labels, (rows, 1)))
    return _cross_entropy(b, features, is_label)
