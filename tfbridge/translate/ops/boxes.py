"""Non-maximum suppression: keeping the best of the boxes that overlap."""

from collections.abc import Sequence

import numpy as np

from tfbridge.ir import ArgSort, Array, Bitcast, Builder, Combine, Fn, Gather, Operand, Suppress, Value
from tfbridge.ir.types import F16, F32, I32
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops import _counting as c
from tfbridge.translate.ops._indices import take
from tfbridge.translate.ops._numerics import clip, finite_range
from tfbridge.translate.ops._shared import host_int, require_rank
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import bound, bounds

_DTYPES = frozenset({F16, F32})
_MOST_EXACT = 2**24
"""Float32 holds every integer up to this."""


def _scalar(b: Translation, name: str, x: Value, like: Value) -> Value:
    """As float32, after TensorFlow's rounding to the boxes' type."""
    require_rank(name, x, 0)
    return b.cast(b.cast(b.plain(x), like.dtype), F32)


def _most_overlap(b: Translation, iou_threshold: Value, like: Value) -> Value:
    most = _scalar(b, "iou_threshold", iou_threshold, like)
    fits = c.both(b, b.apply(Fn.GE, most, 0), b.apply(Fn.LE, most, 1))
    b.require(fits, "iou_threshold must be in [0, 1], but is ", most)
    return most


def _with_four_corners(b: Translation, boxes: Value) -> Value:
    c.require_equal(f"dimension {boxes.rank - 1} of boxes must be 4", b.size_of(boxes, boxes.rank - 1), 4)
    return c.fitted(b, b.plain(boxes), (*bounds(boxes.shape[:-1]), 4))


def _suppress(
    b: Builder, boxes: Value, scores: Value, size: int, count: int, rules: Sequence[Operand]
) -> list[Value]:
    """The positions taken, then -1, and their scores. A box's corners may come in either order."""
    if not scores.size or not count:
        return [b.full((*scores.shape[:2], count), start, dtype) for start, dtype in ((-1, I32), (0, F32))]
    first, second = (b.slice_axis(b.cast(boxes, F32), 2, range(at, at + 2)) for at in (0, 2))
    # A NaN counts only in the first corner, as with C++'s min and max.
    lower, upper = (b.select(b.apply(fn, second, first), second, first) for fn in (Fn.LT, Fn.GT))
    # This only saves the kernel a walk through the padding, whose scores do not pass.
    rules = [*rules, b.constant(size, F32) if bound(size) <= _MOST_EXACT else np.inf]
    numbers = c.side_by_side(b, [x if isinstance(x, Value) else b.constant(x, F32) for x in rules])
    result = b.emit(Suppress(count), b.concat([lower, upper], 2), b.cast(scores, F32), numbers)
    positions, bits = (
        b.reshape(b.slice_axis(result, 2, range(at, at + 1)), (*scores.shape[:2], count)) for at in (0, 1)
    )
    return [positions, b.emit(Bitcast(F32), bits)]


def _select(
    b: Translation,
    boxes: Value,
    scores: Value,
    max_output_size: Array,
    rules: Sequence[Operand],
    pads: bool = False,
) -> list[Value]:
    """The positions taken, their scores, and their number."""
    require_rank("boxes", boxes, 2)
    require_rank("scores", scores, 1)
    limit, size = c.size_in("max_output_size", max_output_size), b.size_of(boxes, 0)
    corners = b.reshape(_with_four_corners(b, boxes), (1, bound(size), 4))
    row = b.select(c.within(b, size), c.matched(b, "scores", scores, "boxes", [size]), -np.inf)
    most = min(bound(limit), row.size)
    positions, kept = (
        b.reshape(x, [most])
        for x in _suppress(b, corners, b.reshape(row, (1, 1, row.size)), size, most, rules)
    )
    is_taken = c.both(b, b.apply(Fn.GE, positions, 0), c.within(b, limit, most))
    count = c.total(b, Combine.SUM, b.cast(is_taken, I32))
    length = limit if pads else b.counted(count, most=most)
    results = (b.select(is_taken, x, 0) for x in (positions, b.cast(kept, scores.dtype)))
    return [*(b.padded(c.fitted(b, x, (bound(length),)), [length]) for x in results), count]


def _hard_rules(b: Translation, boxes: Value, iou_threshold: Value, score_threshold: Value) -> list[Operand]:
    return [
        _scalar(b, "score_threshold", score_threshold, boxes),
        _most_overlap(b, iou_threshold, boxes),
        0,
        0,
    ]


@translates("NonMaxSuppressionV2", dtypes=_DTYPES, host_inputs=("max_output_size",))
def non_max_suppression_v2(
    b: Translation, boxes: Value, scores: Value, max_output_size: Array, iou_threshold: Value
) -> Value:
    lowest = b.constant(finite_range(boxes.dtype)[0], boxes.dtype)
    return non_max_suppression_v3(b, boxes, scores, max_output_size, iou_threshold, lowest)


@translates("NonMaxSuppressionV3", dtypes=_DTYPES, host_inputs=("max_output_size",))
def non_max_suppression_v3(
    b: Translation,
    boxes: Value,
    scores: Value,
    max_output_size: Array,
    iou_threshold: Value,
    score_threshold: Value,
) -> Value:
    rules = _hard_rules(b, boxes, iou_threshold, score_threshold)
    return _select(b, boxes, scores, max_output_size, rules)[0]


@translates("NonMaxSuppressionV4", dtypes=_DTYPES, host_inputs=("max_output_size",))
def non_max_suppression_v4(
    b: Translation,
    boxes: Value,
    scores: Value,
    max_output_size: Array,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_to_max_output_size: bool,
) -> list[Value]:
    rules = _hard_rules(b, boxes, iou_threshold, score_threshold)
    return _select(b, boxes, scores, max_output_size, rules, pad_to_max_output_size)[::2]


@translates("NonMaxSuppressionV5", dtypes=_DTYPES, host_inputs=("max_output_size",))
def non_max_suppression_v5(
    b: Translation,
    boxes: Value,
    scores: Value,
    max_output_size: Array,
    iou_threshold: Value,
    score_threshold: Value,
    soft_nms_sigma: Value,
    *,
    pad_to_max_output_size: bool,
) -> list[Value]:
    floor, *hard = _hard_rules(b, boxes, iou_threshold, score_threshold)
    sigma = _scalar(b, "soft_nms_sigma", soft_nms_sigma, boxes)
    b.require(b.apply(Fn.GE, sigma, 0), "soft_nms_sigma cannot be negative, but is ", sigma)
    soft = b.constant(np.inf, F32), b.div(-0.5, sigma), b.constant(np.nan, F32)
    rules = [floor, *(b.select(b.apply(Fn.GT, sigma, 0), *pair) for pair in zip(soft, hard))]
    return _select(b, boxes, scores, max_output_size, rules, pad_to_max_output_size)


def _positive(name: str, array: Array) -> int:
    if (count := host_int(name, array)) < 1:
        raise Mismatch(f"{name} must be positive, but is {count}")
    return int(count)


@translates("CombinedNonMaxSuppression", host_inputs=("max_output_size_per_class", "max_total_size"))
def combined_non_max_suppression(
    b: Translation,
    boxes: Value,
    scores: Value,
    max_output_size_per_class: Array,
    max_total_size: Array,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Value]:
    require_rank("boxes", boxes, 4)
    require_rank("scores", scores, 3)
    images, size = c.shape_of(b, boxes)[:2]
    classes, kinds = int(scores.shape[2]), int(boxes.shape[2])
    if kinds not in (1, classes):
        raise Mismatch(f"dimension 2 of boxes must be 1 or the number of classes, {classes}, but is {kinds}")
    each, length = (
        _positive("max_output_size_per_class", max_output_size_per_class),
        _positive("max_total_size", max_total_size),
    )
    length = min(length, each * classes) if pad_per_class else length
    rules = [*_hard_rules(b, boxes, iou_threshold, score_threshold)[:3], 1]
    batch, count = bound(images), min(each, bound(size))

    corners = b.transpose(_with_four_corners(b, boxes), (0, 2, 1, 3))
    rows = b.transpose(c.matched(b, "scores", scores, "boxes", [images, size]), (0, 2, 1))
    rows = b.select(c.real_places(b, [images, 1, size]), rows, -np.inf)
    positions, kept = _suppress(
        b,
        c.as_rows(b, corners, 2),
        b.reshape(rows, (batch * kinds, classes // max(kinds, 1), bound(size))),
        size,
        count,
        rules,
    )
    positions, kept = (b.reshape(x, (batch, classes, count)) for x in (positions, kept))
    is_taken = b.apply(Fn.GE, positions, 0)
    valid = b.apply(Fn.MIN, b.reduce(Combine.SUM, b.cast(is_taken, I32), [1, 2], keep_dims=False), length)

    # TensorFlow's unused slots hold a score and a class of -1, and take part in the ranking.
    kept = b.select(is_taken, kept, b.select(c.within(b, size, count), b.constant(-1, F32), -np.inf))
    labels = b.select(is_taken, b.iota(kept.shape, 1), -1)
    sources = b.add(b.mul(labels, bound(size) * (kinds > 1)), positions)
    slots, best = (batch, classes * count), min(length, classes * count)
    order = b.emit(ArgSort(best), b.reshape(kept, slots))
    kept, labels, sources = (b.emit(Gather(1), b.reshape(x, slots), order) for x in (kept, labels, sources))
    chosen = b.full((batch, best, 4), 0, F32)
    if chosen.size:
        chosen = take(b, b.reshape(corners, (batch, kinds * bound(size), 4)), sources, 1, batch_dims=1)
        chosen = b.select(c.for_rows(b, b.apply(Fn.GE, labels, 0), chosen), chosen, 0)
    shown = b.apply(Fn.LT, b.iota((batch, best), 1), c.for_rows(b, valid, kept))
    results = [clip(b, chosen, 0, 1) if clip_boxes else chosen, kept, b.cast(labels, F32)]
    results = [c.fitted(b, b.select(c.for_rows(b, shown, x), x, 0), (batch, length)) for x in results]
    return [b.padded(x, (images, *x.shape[1:])) for x in (*results, valid)]
