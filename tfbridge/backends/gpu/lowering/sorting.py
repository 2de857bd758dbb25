"""Lowers ArgSort to maxima, gathers, and sorts of one tile.

Each element is packed with its position into one integer, so that no two are equal and none has to be moved.
"""

import math

import numpy as np

from tfbridge.backends.gpu.lowering.merge_sort import largest_of_rows, sorted_rows
from tfbridge.ir import ArgSort, Bitcast, Builder, Combine, Fn, Gather, Graph, Node, Value
from tfbridge.ir.types import DTYPE_BY_NAME, FLOATS, I32, I64, SIGNED, U32
from tfbridge.passes.engine.rebuild import Copies, rebuild
from tfbridge.passes.simplify.rules import simplify

MOST_PICKED = 8
"""Up to this many are picked from a short row one by one, as maxima."""
SHORT_ROW = 2048
LEAST_GROUP = 4
BUSY_ELEMENTS = 1 << 20
"""With fewer, short rows are sorted whole in less time than narrowing them takes to launch."""


def expand_sort(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ArgSort) for node in graph.nodes):
        return graph
    return simplify(rebuild(graph, _lower))


def _lower(b: Builder, node: Node, copies: Copies) -> Value | None:
    if not isinstance(node.op, ArgSort) or not node.size:
        return None
    x = copies[node.inputs[0]]
    rows = b.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
    return b.reshape(_largest(b, rows, node.op.count), node.shape)


def _largest(b: Builder, x: Value, count: int) -> Value:
    """The positions of each row's `count` largest elements, in order."""
    length = x.shape[1]
    group = 1 << round(math.log2(length / count) / 2)
    is_quick = length <= SHORT_ROW and (count <= MOST_PICKED or x.size < BUSY_ELEMENTS)
    if group >= LEAST_GROUP and not is_quick:
        return _largest_by_groups(b, x, count, group)
    if x.dtype.itemsize == 8:
        return _largest_by_halves(b, x, count)
    packed, span = _packed(b, x)
    if count <= MOST_PICKED and count < length:
        chosen = _picked(b, packed, count)
    else:
        chosen = largest_of_rows(b, packed, count)
    return b.cast(b.sub(span - 1, b.apply(Fn.AND, chosen, span - 1)), I32)


def _largest_by_groups(b: Builder, x: Value, count: int, group: int) -> Value:
    """The largest elements all lie in the `count` groups of neighbours whose maxima are largest."""
    (rows, length), lowest = x.shape, Combine.MAX.identity(x.dtype)
    groups = -(-length // group)
    padded = b.pad(x, (0, 0), (0, groups * group - length), lowest)
    maxima = b.reduce(Combine.MAX, b.reshape(padded, (rows, groups, group)), [2], keep_dims=False)
    # Back in their own order, so that ties still go to the earlier element.
    best = b.apply(Fn.NEG, sorted_rows(b, b.apply(Fn.NEG, _largest(b, maxima, count))))
    spread = b.broadcast(b.reshape(best, (rows, count, 1)), (rows, count, group))
    members = b.emit(Gather(1), b.reshape(padded, (rows, groups, group)), spread)
    chosen = _largest(b, b.reshape(members, (rows, count * group)), count)
    first = b.mul(b.emit(Gather(1), best, b.div(chosen, group)), group)
    return b.add(first, b.apply(Fn.AND, chosen, group - 1))


def _largest_by_halves(b: Builder, x: Value, count: int) -> Value:
    """64 bits leave no room for a position. Ties keep their order, so the low half can be sorted first."""
    keys = _signed_keys(b, x)
    low = b.apply(Fn.AND, keys, 2**32 - 1)
    high = b.cast(b.div(b.sub(keys, low), 2**32), I32)
    by_low = _largest(b, b.cast(low, U32), x.shape[1])
    return b.emit(Gather(1), by_low, _largest(b, b.emit(Gather(1), high, by_low), count))


def _signed_keys(b: Builder, x: Value) -> Value:
    """Signed integers of the same width and in the same order, with every NaN on top and both zeros alike."""
    if x.dtype in SIGNED:
        return x
    dtype = DTYPE_BY_NAME[f"int{8 * x.dtype.itemsize}"]
    bits, limits = b.emit(Bitcast(dtype), x), np.iinfo(dtype)
    if x.dtype not in FLOATS:
        return b.apply(Fn.XOR, bits, int(limits.min))
    magnitude = b.apply(Fn.AND, bits, int(limits.max))
    keys = b.select(b.apply(Fn.LT, bits, 0), b.apply(Fn.NEG, magnitude), magnitude)
    return b.select(b.apply(Fn.NE, x, x), int(limits.max), keys)


def _packed(b: Builder, x: Value) -> tuple[Value, int]:
    """Each key times a span, plus a number below the span that falls with its position."""
    narrow_span = 2 ** (32 - 8 * x.dtype.itemsize)
    dtype, span = (I32, narrow_span) if x.shape[1] <= narrow_span else (I64, 2**32)
    falling = b.sub(span - 1, b.iota(x.shape, 1, dtype))
    return b.apply(Fn.OR, b.mul(b.cast(_signed_keys(b, x), dtype), span), falling), span


def _picked(b: Builder, packed: Value, count: int) -> Value:
    picks = [b.reduce(Combine.MAX, packed, [1])]
    while len(picks) < count:
        rest = b.select(b.apply(Fn.LT, packed, picks[-1]), packed, Combine.MAX.identity(packed.dtype))
        picks.append(b.reduce(Combine.MAX, rest, [1]))
    return b.concat(picks, 1)
