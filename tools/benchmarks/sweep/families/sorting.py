"""Sorts and top-k. No sort nears the time of one pass over its data, so their arrays are smaller."""

from tools.benchmarks.sweep.case import BF16, F16, F32, HALVES, I32, Case, Input, Shape, named
from tools.benchmarks.sweep.drawing import Draw, draws


def top_k(dtype: str, shape: Shape, k: int) -> Case:
    return Case(
        named("top", k, dtype, shape),
        [Input(dtype, shape)],
        lambda tf, x: list(tf.math.top_k(x, k)),
        lambda torch, x: torch.topk(x, k),
        exact=True,
        reference=lambda torch, x: [y[..., :k] for y in torch.sort(x, descending=True, stable=True)],
    )


def sort(dtype: str, shape: Shape) -> Case:
    return Case(
        named("sort", dtype, shape),
        [Input(dtype, shape)],
        lambda tf, x: tf.sort(x),
        lambda torch, x: torch.sort(x).values,
        exact=True,
    )


@draws(6)
def select(d: Draw) -> Case:
    dtype = d.pick(F32, F32, *HALVES)
    length, k = d.in_turn(
        (d.size(8, 64, 128), d.size(2, 4, 6)),
        (d.size(1000, 2048), d.size(5, 20)),
        (d.size(32000, 128256), d.size(1, 40, 64)),
        (d.size(500000, 2000000), d.size(10, 200)),
        (d.size(8732, 25200, 90000), d.size(300, 1000, 2000)),
        (d.size(4096, 10000), d.size(16, 32, 128)),
    )
    return top_k(dtype, (d.to_move(dtype, 6 * length), length), min(k, length))


@draws(3)
def values(d: Draw) -> Case:
    dtype = d.pick(F32, F32, F16, I32)
    length = d.size(*d.in_turn((9, 32, 100), (1000, 4096), (50000, 1000000)))
    return sort(dtype, (d.to_move(dtype, 16 * length), length))


@draws(2)
def order(d: Draw) -> Case:
    dtype, length = d.pick(F32, BF16), d.size(*d.in_turn((196, 512, 3000), (32000, 200000)))
    shape = (d.to_move(dtype, 24 * length), length)
    return Case(
        named("argsort", dtype, shape),
        [Input(dtype, shape)],
        lambda tf, x: tf.argsort(x, direction="DESCENDING", stable=True),
        lambda torch, x: torch.argsort(x, descending=True, stable=True),
        exact=True,
    )
