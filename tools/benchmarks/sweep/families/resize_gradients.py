"""Resizes with their gradients. The scales are powers of two, so every position is exact in float32."""

from typing import Any

from tools.benchmarks.sweep.case import F32, FLOATS, Case, Input, named, with_gradients
from tools.benchmarks.sweep.drawing import Draw, draws


@draws(4)
def resize_gradient(d: Draw) -> Case:
    side, features = d.size(20, 32, 64), d.size(64, 128, 256)
    method, dtype, old, new, channels = d.in_turn(
        ("bilinear", d.pick(*FLOATS), side, 2 * side, features),
        ("bilinear", F32, side, d.pick(4, 8) * side, d.size(19, 21)),
        ("bilinear", d.pick(*FLOATS), 2 * side, side, features),
        ("nearest", d.pick(*FLOATS), side, 2 * side, features),
    )
    batch = d.to_move(dtype, 2 * (old**2 + new**2) * channels)
    x, mode = (batch, old, old, channels), "nearest-exact" if method == "nearest" else method

    def in_torch(torch: Any, x: Any) -> Any:
        return torch.nn.functional.interpolate(x.movedim(-1, 1), (new, new), mode=mode).movedim(1, -1)

    case = Case(
        named(method, dtype, x, "to", new),
        [Input(dtype, x)],
        lambda tf, x: tf.cast(tf.image.resize(x, (new, new), method), dtype),
        in_torch,
    )
    return with_gradients(case, (batch, new, new, channels))
