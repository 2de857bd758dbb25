"""Gathers of rows, columns and single elements."""

import math

from tools.benchmarks.sweep.case import C64, F32, FLOATS, I32, I64, Case, Input, Shape, named, with_gradients
from tools.benchmarks.sweep.drawing import Draw, draws


def _lookup(d: Draw, dtype: str, width: int) -> tuple[Case, Shape]:
    rows, count = d.size(30522, 50257) * max(256 // width, 1), d.to_move(dtype, 2 * width + 2)
    pattern = d.pick("random", "skewed")
    case = Case(
        named("rows", dtype, (rows, width), count, pattern),
        [Input(dtype, (rows, width)), Input(I32, (count,), below=rows, pattern=pattern)],
        lambda tf, table, ids: tf.nn.embedding_lookup(table, ids),
        lambda torch, table, ids: torch.nn.functional.embedding(ids, table),
        exact=True,
    )
    return case, (count, width)


@draws(3)
def rows(d: Draw) -> Case:
    return _lookup(d, d.pick(*FLOATS), d.size(*d.in_turn((1, 3, 8), (16, 50, 128), (300, 768, 2048))))[0]


@draws(1)
def backward(d: Draw) -> Case:
    return with_gradients(*_lookup(d, F32, d.size(64, 128, 768)))


@draws(1)
def bags(d: Draw) -> Case:
    dtype, rows, width, bag = d.pick(*FLOATS), d.size(200000, 1000000), d.size(32, 64, 128), d.size(8, 20, 50)
    ids = (d.to_move(dtype, bag * width), bag)
    return Case(
        named("bags", dtype, (rows, width), ids),
        [Input(dtype, (rows, width)), Input(I32, ids, below=rows)],
        lambda tf, table, ids: tf.reduce_sum(tf.gather(table, ids), 1),
        lambda torch, table, ids: torch.nn.functional.embedding_bag(ids, table, mode="sum"),
    )


@draws(1)
def columns(d: Draw) -> Case:
    dtype, width, count = d.pick(*FLOATS, I64), d.size(729, 1000, 4096), d.size(351, 512)
    shape = (d.to_move(dtype, width + count), width)
    return Case(
        named("columns", dtype, shape, count),
        [Input(dtype, shape), Input(I32, (count,), below=width)],
        lambda tf, x, ids: tf.gather(x, ids, axis=1),
        lambda torch, x, ids: x.index_select(1, ids),
        exact=True,
    )


@draws(2)
def in_each_sample(d: Draw) -> Case:
    dtype, length = d.pick(*FLOATS), d.size(196, 1024, 5000)
    inner = d.in_turn((), (d.size(3, 64, 384),))
    shape = (d.to_move(dtype, 3 * length * math.prod(inner)), length, *inner)
    return Case(
        named("batched", dtype, shape),
        [Input(dtype, shape), Input(I32, shape[:2], below=length)],
        lambda tf, x, ids: tf.gather(x, ids, batch_dims=1),
        lambda torch, x, ids: x.gather(1, ids[..., None].expand(shape) if inner else ids),
        exact=True,
    )


@draws(1)
def points(d: Draw) -> Case:
    dtype, side, channels = d.pick(*FLOATS, C64), d.size(256, 500), d.size(4, 32, 80)
    count = d.to_move(dtype, 2 * channels + 2)
    return Case(
        named("gather_nd", dtype, (side, side, channels), count),
        [Input(dtype, (side, side, channels)), Input(I32, (count, 2), below=side)],
        lambda tf, x, ids: tf.gather_nd(x, ids),
        lambda torch, x, ids: x[ids[:, 0], ids[:, 1]],
        exact=True,
    )
