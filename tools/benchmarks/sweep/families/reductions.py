"""Reductions and ArgMax over any axes."""

import math
from typing import Any

from tools.benchmarks.sweep.case import (
    C64,
    F16,
    F32,
    F64,
    FLOATS,
    I32,
    Case,
    Input,
    Shape,
    named,
    with_gradients,
)
from tools.benchmarks.sweep.drawing import Draw, draws

_IN_TORCH = {"mean": "mean", "max": "amax", "min": "amin", "logsumexp": "logsumexp"}


def reduction(op: str, dtype: str, shape: Shape, axes: Shape) -> Case:
    def in_torch(torch: Any, x: Any) -> Any:
        return x.sum(axes, dtype=x.dtype) if op == "sum" else getattr(torch, _IN_TORCH[op])(x, axes)

    return Case(
        named(op, dtype, shape, "over", axes),
        # With a mean of zero a sum cancels, and with any other a long one overflows in float16.
        [Input(dtype, shape, mean=0.0 if dtype == F16 and op == "sum" else 0.5)],
        lambda tf, x: getattr(tf, f"reduce_{op}")(x, axes),
        in_torch,
        exact=op in ("max", "min"),
    )


def position(op: str, dtype: str, shape: Shape, axis: int) -> Case:
    return Case(
        named(op, dtype, shape, "over", axis),
        [Input(dtype, shape)],
        lambda tf, x: getattr(tf, op)(x, axis),
        lambda torch, x: getattr(torch, op)(x, axis),
        exact=True,
    )


def _aspect(d: Draw, dtype: str, passes: int = 1) -> tuple[Shape, Shape]:
    def rest(*sizes: int) -> int:
        return d.to_move(dtype, passes * math.prod(sizes))

    few, short, medium = d.size(2, 8, 33, 100), d.size(3, 10, 21, 64), d.size(300, 768, 1000, 4099)
    side, channels = d.size(7, 28, 57), d.size(24, 64, 256)
    return d.in_turn(
        ((few, rest(few)), (1,)),
        ((rest(short), short), (1,)),
        ((rest(medium), medium), (1,)),
        ((rest(short), short), (0,)),
        ((rest(medium), medium), (0,)),
        ((rest(short, medium), short, medium), (1,)),
        ((few, rest(few)), (0,)),
        ((rest(side, side, channels), side, side, channels), (1, 2)),
        ((rest(side, side, channels), channels, side, side), (0, 2, 3)),
        ((rest(medium), medium), (0, 1)),
    )


@draws(10)
def reduce(d: Draw) -> Case:
    op = d.pick("sum", "sum", "mean", "mean", "max", "min")
    dtype = d.pick(
        *FLOATS, *FLOATS, F32, F64, C64 if op in ("sum", "mean") else I32, F32 if op == "mean" else I32
    )
    return reduction(op, dtype, *_aspect(d, dtype))


@draws(6)
def argmax(d: Draw) -> Case:
    dtype = d.pick(*FLOATS, F32, I32)
    shape, (axis,) = _aspect(d, dtype)
    return position(d.pick("argmax", "argmax", "argmin"), dtype, shape, axis)


@draws(3)
def backward(d: Draw) -> Case:
    shape, axes = _aspect(d, F32, passes=2)
    case = reduction(d.pick("max", "logsumexp", "mean"), F32, shape, axes)
    return with_gradients(case, tuple(size for axis, size in enumerate(shape) if axis not in axes))
