"""Lowers ArgSort to comparisons, selects, views and reductions."""

import numpy as np

from tfbridge.ir import ArgSort, Bitcast, Builder, Combine, Fn, Graph, Node, Value
from tfbridge.ir.types import F64, FLOATS, I32, I64, accumulator
from tfbridge.passes.engine.rebuild import Copies, rebuild
from tfbridge.passes.simplify.rules import simplify

COUNTING_LIMIT = 512
"""Rows up to this length are sorted in two quadratic reductions, longer ones in about log(n)^2 / 2 steps."""


def expand_sort(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ArgSort) for node in graph.nodes):
        return graph
    return simplify(rebuild(graph, _lower))


def _lower(b: Builder, node: Node, copies: Copies) -> Value | None:
    if not isinstance(node.op, ArgSort) or not node.size:
        return None
    length = node.shape[-1]
    keys = _integer_keys(b, b.reshape(copies[node.inputs[0]], (node.size // length, length)))
    return b.reshape((_count_ranks if length <= COUNTING_LIMIT else _bitonic_sort)(b, keys), node.shape)


def _integer_keys(b: Builder, x: Value) -> Value:
    """Integers in the order of `x`, with every NaN on top and both zeros alike."""
    if x.dtype not in FLOATS:
        return x
    x, dtype = b.cast(x, accumulator(x.dtype)), I64 if x.dtype == F64 else I32
    bits, top = b.emit(Bitcast(dtype), x), int(np.iinfo(dtype).max)
    magnitude = b.apply(Fn.AND, bits, top)
    keys = b.select(b.apply(Fn.LT, bits, 0), b.apply(Fn.NEG, magnitude), magnitude)
    return b.select(b.apply(Fn.NE, x, x), top, keys)


def _precedes(b: Builder, key: Value, position: Value, other_key: Value, other_position: Value) -> Value:
    wins_tie = b.apply(Fn.AND, b.apply(Fn.EQ, key, other_key), b.apply(Fn.LT, position, other_position))
    return b.apply(Fn.OR, b.apply(Fn.GT, key, other_key), wins_tie)


def _count_ranks(b: Builder, keys: Value) -> Value:
    rows, length = keys.shape
    pairs = rows, length, length
    own, other = b.iota(pairs, 1), b.iota(pairs, 2)
    ahead = _precedes(b, b.reshape(keys, (rows, 1, length)), other, b.reshape(keys, (rows, length, 1)), own)
    ranks = b.reshape(b.reduce(Combine.SUM, b.cast(ahead, I32), [2]), (rows, 1, length))
    return b.reduce(Combine.SUM, b.select(b.apply(Fn.EQ, ranks, own), other, 0), [2])


def _bitonic_sort(b: Builder, keys: Value) -> Value:
    rows, length = keys.shape
    levels = (length - 1).bit_length()
    shape = rows, 1 << levels
    keys = b.pad(keys, (0, 0), (0, shape[1] - length), int(np.iinfo(keys.dtype).min))
    positions = b.iota(shape, 1)
    for level in range(levels):
        for step in reversed(range(level + 1)):
            keys, positions = _exchange(b, keys, positions, 1 << step, mirrored=step == level)
    return b.slice_axis(b.reshape(positions, shape), 1, range(length))


def _exchange(b: Builder, keys: Value, positions: Value, half: int, mirrored: bool) -> tuple[Value, Value]:
    """Orders each element with its partner in the other half of its block."""
    blocks = keys.size // (2 * half), 2, half
    partners = [range(blocks[0]), range(1, -1, -1), range(half)[:: -1 if mirrored else 1]]
    keys, positions = b.reshape(keys, blocks), b.reshape(positions, blocks)
    other_keys, other_positions = b.slice(keys, partners), b.slice(positions, partners)
    in_first_half = b.apply(Fn.EQ, b.iota(blocks, 1), 0)
    stays = b.apply(Fn.EQ, _precedes(b, keys, positions, other_keys, other_positions), in_first_half)
    return b.select(stays, keys, other_keys), b.select(stays, positions, other_positions)
