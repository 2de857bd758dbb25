"""Reads slices straight from where their elements come from."""

import bisect
import itertools

from tfbridge.ir import Broadcast, Concat, Node, Slice, Value
from tfbridge.passes.engine.driver import Rewriter, rewrites


@rewrites(Slice)
def shorten_slices(b: Rewriter, node: Node) -> Value | None:
    assert isinstance(node.op, Slice)
    (x,), picked = node.inputs, _ranges(node.op)
    if picked == [range(size) for size in x.shape]:
        return x
    match x.op:
        case Slice() as inner:
            return b.slice(x.inputs[0], list(map(_compose, _ranges(inner), picked)))
        case Broadcast():
            (source,) = x.inputs
            kept = [range(1) if size == 1 else indices for size, indices in zip(source.shape, picked)]
            return b.broadcast(b.slice(source, kept), node.shape)
        case Concat(axis):
            return _slice_parts(b, x, axis, picked)
    return None


def _slice_parts(b: Rewriter, whole: Node, axis: int, picked: list[range]) -> Value | None:
    offsets, along = b.remember(_offsets, whole, axis), picked[axis]
    first, last = (bisect.bisect_right(offsets, index) - 1 for index in (along[0], along[-1]))
    if first != last and (along.step != 1 or last - first + 1 == len(whole.inputs)):
        return None
    pieces = []
    for number in range(first, last + 1):
        start, stop = offsets[number], offsets[number + 1]
        inside = along if first == last else range(max(along.start, start), min(along.stop, stop))
        picked[axis] = range(inside.start - start, inside.stop - start, inside.step)
        pieces.append(b.slice(whole.inputs[number], picked))
    return b.concat(pieces, axis)


def _offsets(whole: Node, axis: int) -> list[int]:
    return [0, *itertools.accumulate(part.shape[axis] for part in whole.inputs)]


def _ranges(op: Slice) -> list[range]:
    return [range(start, start + step * n, step) for start, step, n in zip(op.starts, op.steps, op.shape)]


def _compose(inner: range, outer: range) -> range:
    start, step = inner[outer.start], inner.step * outer.step
    return range(start, start + step * len(outer), step)
