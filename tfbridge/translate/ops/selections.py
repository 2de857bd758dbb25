"""Ops that keep some of their input's elements, as many as the data decides."""

import math

import numpy as np

from tfbridge.ir import ArgSort, Array, Bitcast, Builder, Combine, DType, Fn, Gather, Scan, Scatter, Value
from tfbridge.ir.types import BOOL, BOOLS, DTYPES, F16, HALVES, I16, I32, I64, INTEGERS, REALS, U64
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops import _counting as c
from tfbridge.translate.ops._shared import host_ints, normalize_axis, require_rank
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import bound

MOST_WHERE_RANK = 8
MOST_COMPARED_PAIRS = 1 << 20
"""Up to here, comparing all pairs takes one short kernel, and sorting several."""
SLOTS_EACH, HASHING_ROUNDS = 4, 4
"""Each round squares the share of values without a slot, so that four leave about one in 10**14."""
MOST_HASHED = 1 << 26
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


@translates("Where", dtypes=DTYPES - {F16})
def where(b: Translation, input: Value) -> Value:
    if not 1 <= input.rank <= MOST_WHERE_RANK:
        raise Mismatch(f"input must have a rank from 1 to {MOST_WHERE_RANK}, but has rank {input.rank}")
    chosen = b.apply(Fn.NE, b.filled(input, 0), 0)
    positions, size = c.chosen_positions(b, b.reshape(chosen, [chosen.size]))
    indices = c.side_by_side(b, c.coordinates(b, positions, chosen.shape))
    return b.padded(b.cast(indices, I64), (size, input.rank))


def _first_equals(b: Builder, x: Value) -> Value:
    """For each element of a matrix, the first position in its row that equals it. A NaN equals no other."""
    rows, length = x.shape
    if rows * length * length <= MOST_COMPARED_PAIRS:
        same = b.apply(Fn.EQ, b.reshape(x, (rows, length, 1)), b.reshape(x, (rows, 1, length)))
        positions = b.select(same, b.iota(same.shape, 2), b.iota(same.shape, 1))
        return b.reduce(Combine.MIN, positions, [2], keep_dims=False)
    order = b.emit(ArgSort(length), x)
    ranked = b.emit(Gather(1), x, order)
    is_new = b.apply(
        Fn.OR, b.apply(Fn.NE, ranked, c.previous(b, ranked, 0)), b.apply(Fn.EQ, b.iota(x.shape, 1), 0)
    )
    runs = b.sub(b.emit(Scan(Combine.SUM, 1), b.cast(is_new, I32)), 1)
    nothing = b.full(x.shape, 0, I32)
    firsts = b.emit(Scatter(None, 1), nothing, b.select(is_new, runs, -1), order)
    return b.emit(Scatter(None, 1), nothing, order, b.emit(Gather(1), firsts, runs))


def _first_equal_columns(b: Builder, x: Value) -> Value:
    """For each column of a matrix, the first that equals it."""
    rows, length = x.shape
    if not x.size:
        return b.full([length], 0, I32)
    firsts = _first_equals(b, b.cast(x, I32) if x.dtype == BOOL else x)
    while rows > 1:
        rows = -(-rows // 2)
        pairs = b.reshape(c.fitted(b, firsts, (2 * rows,)), (rows, 2, length))
        pairs = b.cast(pairs, I32 if length * length < 2**31 else I64)
        high, low = (b.slice_axis(pairs, 1, range(at, at + 1)) for at in (0, 1))
        firsts = _first_equals(b, b.reshape(b.add(b.mul(high, length), low), (rows, length)))
    return b.reshape(firsts, [length])


def _first_equals_by_hashing(b: Translation, x: Value, real: Value, shortcut: str) -> Value:
    """For a vector of integers. The first to hash to a slot takes it, and its unequal rivals try again."""
    bits, own = (SLOTS_EACH * x.size - 1).bit_length(), b.iota(x.shape, 0)
    mixed, firsts = b.cast(b.cast(x, I64), U64), b.select(real, -1, own)
    for _ in range(HASHING_ROUNDS):
        mixed = b.mul(b.apply(Fn.XOR, mixed, b.apply(Fn.SHIFT_RIGHT, mixed, 29)), _GOLDEN_RATIO)
        waits = b.apply(Fn.LT, firsts, 0)
        slots = b.select(waits, b.cast(b.apply(Fn.SHIFT_RIGHT, mixed, 64 - bits), I32), -1)
        takers = c.rows_at(
            b, c.scattered(b, Combine.MIN, b.full([1 << bits], x.size, I32), slots, own), slots
        )
        firsts = b.select(c.both(b, waits, b.apply(Fn.EQ, c.rows_at(b, x, takers), x)), takers, firsts)
    b.abandon_if(shortcut, b.apply(Fn.LT, c.total(b, Combine.MIN, firsts), 0))
    return firsts


def _unique(b: Translation, x: Value, axis: int, out_idx: DType, with_counts: bool) -> list[Value]:
    shape, plain, length = c.shape_of(b, x), b.filled(x, 0), bound(x.shape[axis])
    others = [each for each in range(x.rank) if each != axis]
    matrix = b.reshape(
        b.transpose(plain, [*others, axis]), (math.prod(plain.shape[i] for i in others), length)
    )
    own, real = b.iota([length], 0), c.within(b, shape[axis])
    shortcut = b.shortcut()
    if shortcut and x.rank == 1 and x.dtype in INTEGERS and c.QUICKLY_SORTED < length <= MOST_HASHED:
        firsts = _first_equals_by_hashing(b, plain, real, shortcut)
    elif x.rank == 1 and x.dtype in HALVES:
        # TensorFlow hashes these by their bits, and so tells the two zeros apart.
        firsts = _first_equal_columns(b, b.emit(Bitcast(I16), matrix))
        firsts = b.select(b.apply(Fn.NE, plain, plain), own, firsts)
    else:
        firsts = _first_equal_columns(b, matrix)
    is_first = c.both(b, real, b.apply(Fn.EQ, firsts, own))
    positions, size = c.chosen_positions(b, is_first)
    places = c.rows_at(b, c.sum_before(b, b.cast(is_first, I32)), firsts)
    kept = b.transpose(
        c.rows_at(b, b.transpose(plain, [axis, *others]), positions), np.argsort([axis, *others])
    )
    results = [
        b.padded(kept, (*shape[:axis], size, *shape[axis + 1 :])),
        b.padded(b.cast(places, out_idx), [shape[axis]]),
    ]
    if with_counts:
        counts = c.tally(b, b.select(real, places, -1), bound(size))
        results.append(b.padded(b.cast(counts, out_idx), [size]))
    return results


@translates("Unique", "UniqueWithCounts", dtypes=REALS | BOOLS)
def unique(b: Translation, x: Value, *, out_idx: DType, node: TFNode) -> list[Value]:
    require_rank("x", x, 1)
    return _unique(b, x, 0, out_idx, "Counts" in node.op)


@translates("UniqueV2", "UniqueWithCountsV2", dtypes=REALS | BOOLS, host_inputs=("axis",))
def unique_v2(b: Translation, x: Value, axis: Array, *, out_idx: DType, node: TFNode) -> list[Value]:
    axes = host_ints("axis", axis)
    if len(axes) > 1:
        raise Mismatch(f"axis may hold at most one value, but holds {len(axes)}")
    if not axes:
        require_rank("without an axis, x", x, 1)
    return _unique(b, x, normalize_axis(axes[0], x.rank) if axes else 0, out_idx, "Counts" in node.op)
