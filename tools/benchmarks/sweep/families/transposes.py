"""Transposes, and other moves of whole arrays."""

import math

from tools.benchmarks.sweep.case import C64, F64, FLOATS, I32, U8, Case, Input, named
from tools.benchmarks.sweep.drawing import Draw, draws


@draws(10)
def transpose(d: Draw) -> Case:
    dtype, side = d.pick(*FLOATS, *FLOATS, F64, C64, U8, I32), d.size(28, 57, 112, 224)
    inner, perm = d.in_turn(
        ((d.size(1000, 4097, 8192),), (1, 0)),
        ((d.size(2, 3, 5, 12),), (1, 0)),
        ((side, side, d.size(3, 4, 24)), (0, 3, 1, 2)),
        ((d.size(3, 17, 96), side, side), (0, 2, 3, 1)),
        ((d.size(197, 512), d.size(8, 12), d.size(40, 64, 128)), (0, 2, 1, 3)),
        ((d.size(8, 13, 49), d.size(7, 16, 33)), (0, 2, 1)),
        ((d.size(100, 400), d.size(80, 257)), d.pick((1, 0, 2), (2, 1, 0), (1, 2, 0))),
        ((d.size(8, 16), 7, d.size(8, 16), 7, d.size(3, 96)), (0, 1, 3, 2, 4, 5)),
        (
            (d.size(9, 16), d.size(10, 24), d.size(12, 31), d.size(8, 20)),
            d.pick((4, 2, 0, 3, 1), (3, 0, 4, 1, 2)),
        ),
        ((d.size(16, 32), side, side, d.size(2, 8)), (0, 4, 1, 2, 3)),
    )
    shape = (max(d.to_move(dtype, 2 * math.prod(inner)), 2), *inner)
    return Case(
        named("transpose", dtype, shape, "to", perm),
        [Input(dtype, shape)],
        lambda tf, x: tf.transpose(x, perm),
        lambda torch, x: x.permute(perm).contiguous(),
        exact=True,
    )


@draws(1)
def concat(d: Draw) -> Case:
    dtype, widths = d.pick(*FLOATS), (d.size(13, 64), d.size(3, 128), d.size(32, 100))
    rows = d.to_move(dtype, 2 * sum(widths))
    return Case(
        named("concat", dtype, rows, widths),
        [Input(dtype, (rows, width)) for width in widths],
        lambda tf, *parts: tf.concat(parts, -1),
        lambda torch, *parts: torch.cat(parts, -1),
        exact=True,
    )


@draws(1)
def roll(d: Draw) -> Case:
    dtype, side, channels = d.pick(*FLOATS), d.size(28, 56), d.size(96, 192)
    shape = (d.to_move(dtype, 2 * side**2 * channels), side, side, channels)
    return Case(
        named("roll", dtype, shape),
        [Input(dtype, shape)],
        lambda tf, x: tf.roll(x, (-3, -3), (1, 2)),
        lambda torch, x: torch.roll(x, (-3, -3), (1, 2)),
        exact=True,
    )
