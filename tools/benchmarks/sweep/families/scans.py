"""Running sums and products."""

from tools.benchmarks.sweep.case import F32, F64, HALVES, I32, I64, Case, Input, Shape, named, with_gradients
from tools.benchmarks.sweep.drawing import Draw, draws


def scan(op: str, dtype: str, shape: Shape, axis: int) -> Case:
    return Case(
        named(op, dtype, shape, "over", axis),
        [Input(dtype, shape, 1.0, 0.01) if op == "cumprod" else Input(dtype, shape)],
        lambda tf, x: getattr(tf.math, op)(x, axis),
        lambda torch, x: getattr(torch, op)(x, axis, dtype=x.dtype),
    )


@draws(5)
def cumsum(d: Draw) -> Case:
    dtype = d.pick(F32, F32, F32, I32, I64, F64, *HALVES)
    few, short, medium = d.size(1, 4, 30), d.size(8, 24, 50), d.size(500, 2048, 32000)
    steps, width = d.size(256, 1000, 4096), d.size(64, 200)
    shape, axis = d.in_turn(
        ((few, d.to_move(dtype, 2 * few)), 1),
        ((d.to_move(dtype, 2 * short), short), 1),
        ((d.to_move(dtype, 2 * medium), medium), 1),
        ((d.to_move(dtype, 2 * steps * width), steps, width), 1),
        ((d.to_move(dtype, 32 * width), 16 * width), 0),
    )
    return scan("cumsum", dtype, shape, axis)


@draws(1)
def cumprod(d: Draw) -> Case:
    samples = d.size(64, 128, 192)
    return scan("cumprod", F32, (d.to_move(F32, 2 * samples), samples), 1)


@draws(1)
def backward(d: Draw) -> Case:
    length = d.size(100, 1024, 8000)
    shape = (d.to_move(F32, 4 * length), length)
    return with_gradients(scan("cumsum", F32, shape, 1), shape)
