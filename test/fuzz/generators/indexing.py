"""Ops that read or write at positions which a tensor gives."""

import numpy as np

from test.fuzz.generators.registry import generates
from tfbridge.ir.types import F32, I32, I64, U8


def _few(g, least_rank=0):
    return tuple(min(size, 4) for size in g.shape(g.between(least_rank, 2)))


def _rows(g, sizes, policy):
    """Indices that each pick one place among axes of these sizes, or miss it if the policy lets them."""
    slack = int(policy == "IGNORE")
    outer = _few(g, 1)
    columns = [g.arrays.integers(-slack, max(size, 1) + slack, outer) for size in sizes]
    return np.stack(columns, -1).astype(g.pick([I32, I64]))


def _policy(g):
    return g.pick(["", "", "ERROR", "IGNORE"])


@generates("Gather")
def gather(g, op):
    x = g.operand(least_rank=1)
    g.emit(op, x, g.indices(_few(g), x.shape[0]))


@generates("GatherV2", weight=3)
def gather_v2(g, op):
    x = g.operand(least_rank=1)
    axis = g.axis(x.rank)
    batch_dims = g.between(0, axis % x.rank) * g.chance(0.5)
    indices = g.indices(x.shape[:batch_dims] + _few(g), x.shape[axis])
    g.emit(op, x, indices, g.ints(axis), batch_dims=batch_dims)


@generates("GatherNd")
def gather_nd(g, op):
    x, policy = g.operand(least_rank=1), _policy(g)
    g.emit(op, x, g.leaf(_rows(g, x.shape[: g.between(1, x.rank)], policy)), bad_indices_policy=policy)


@generates("TensorScatterMax TensorScatterMin TensorScatterSub")
@generates("ScatterNd TensorScatterAdd TensorScatterUpdate")
def scatter(g, op):
    x, policy = g.operand(least_rank=1), _policy(g)
    depth = g.between(1, x.rank)
    rows = g.leaf(_rows(g, x.shape[:depth], policy))
    updates = g.like(x.dtype, rows.shape[:-1] + x.shape[depth:])
    inputs = (rows, updates, g.ints(x.shape, rows.dtype)) if op == "ScatterNd" else (x, rows, updates)
    g.emit(op, *inputs, bad_indices_policy=policy)


@generates("UnsortedSegmentSum")
def segment_sum(g, op):
    x, count = g.operand(least_rank=1), g.size()
    ids = np.asarray(g.arrays.integers(-1, count, x.shape[: g.between(1, x.rank)]), g.pick([I32, I64]))
    g.emit(op, x, g.leaf(ids), g.ints(count))


@generates("DynamicStitch")
def stitch(g, op):
    x = g.operand(least_rank=1)
    parts = [x, *(g.like(x.dtype, (g.size(), *x.shape[1:])) for _ in range(g.between(0, 2)))]
    total = sum(part.shape[0] for part in parts)
    places = g.arrays.permutation(total) % max(total - g.between(0, 2), 1)
    pieces = np.split(places, np.cumsum([part.shape[0] for part in parts])[:-1])
    g.emit(op, [g.ints(piece, I32) for piece in pieces], parts)


@generates("InvertPermutation")
def invert_permutation(g, op):
    g.emit(op, g.feed(g.arrays.permutation(g.size()).astype(g.pick([I32, I64]))))


@generates("OneHot")
def one_hot(g, op):
    dtype, depth = g.dtype(), g.size()
    indices = g.operand(dtypes={I32, I64, U8})
    values = g.like(dtype, ()), g.like(dtype, ())
    g.emit(op, indices, g.ints(depth, I32), *values, axis=g.between(-1, indices.rank))


@generates("InTopKV2")
def in_top_k(g, op):
    x, dtype = g.operand(rank=2, dtypes={F32}), g.dtype()
    targets = g.indices(x.shape[:1], x.shape[1] + 1, dtype)
    g.emit(op, x, targets, g.leaf(np.asarray(g.between(0, 3), dtype)))


@generates("TopKV2")
def top_k(g, op):
    x = g.operand(least_rank=1)
    g.emit(op, x, g.ints(g.between(0, x.shape[-1]), I32), index_type=g.pick([I32, I32, I64]))
