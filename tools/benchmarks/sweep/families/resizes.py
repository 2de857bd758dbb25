"""Resizes of images and feature maps, with half-pixel centres."""

import math
from functools import partial
from typing import Any

from tools.benchmarks.sweep.case import (
    F32,
    FLOATS,
    U8,
    Case,
    Input,
    Shape,
    named,
)
from tools.benchmarks.sweep.drawing import Draw, draws


@draws(6)
def resize(d: Draw) -> Case:
    side, photo, features = d.size(20, 32, 64), (d.size(480, 720), d.size(640, 1280)), d.size(64, 128, 256)
    method, dtype, image, size, channels = d.in_turn(
        ("bilinear", d.pick(*FLOATS), (side, side), (2 * side, 2 * side), features),
        ("bilinear", F32, photo, (d.size(224, 299, 384),) * 2, 3),
        ("bilinear", F32, (side + 1, side + 1), (8 * side + 1, 8 * side + 1), d.size(19, 21)),
        ("bilinear", d.pick(*FLOATS), (2 * side, 2 * side), (side, side), features),
        ("nearest", d.pick(*FLOATS), (side, side), (2 * side, 2 * side), features),
        ("nearest", d.pick(U8, F32), photo, (2 * photo[0], 2 * photo[1]), d.pick(1, 3)),
    )
    x = (d.to_move(dtype, (math.prod(image) + math.prod(size)) * channels), *image, channels)
    mode = "nearest-exact" if method == "nearest" else method

    def in_torch(torch: Any, x: Any) -> Any:
        return torch.nn.functional.interpolate(x.movedim(-1, 1), size, mode=mode).movedim(1, -1)

    return Case(
        named(method, dtype, x, "to", size),
        [Input(dtype, x)],
        lambda tf, x: tf.cast(tf.image.resize(x, size, method), dtype),
        in_torch,
        exact=method == "nearest",
        reference=partial(_bilinear, size) if method == "bilinear" else None,
    )


def _bilinear(size: Shape, torch: Any, x: Any) -> Any:
    """TensorFlow finds the positions in float32, and those of float64 differ by more than the tolerance."""
    for axis, new in enumerate(size, 1):
        old = x.shape[axis]
        at = (
            ((torch.arange(new, dtype=torch.float32) + 0.5) * (old / new) - 0.5)
            .clamp(0, old - 1)
            .to(x.device)
        )
        low, high = (x.index_select(axis, ends.long()) for ends in (at.floor(), at.ceil()))
        x = torch.lerp(low, high, at.frac().to(x.dtype).view(-1, *[1] * (3 - axis)))
    return x
