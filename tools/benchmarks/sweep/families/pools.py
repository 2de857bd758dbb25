"""Max and average pools with SAME padding."""

from typing import Any

from tools.benchmarks.sweep.case import (
    BF16,
    F32,
    FLOATS,
    Case,
    Input,
    named,
    with_gradients,
)
from tools.benchmarks.sweep.drawing import Draw, draws


def _pool(d: Draw, op: str, rank: int, window: int, stride: int, gradients: bool = False) -> Case:
    dtype = d.pick(*FLOATS) if rank == 2 else d.pick(BF16, F32)
    side, channels = d.size(28, 35, 56, 112, 147) if rank == 2 else d.size(16, 32), d.size(24, 64, 192)
    x = (d.to_move(dtype, (3 if gradients else 1.5) * side**rank * channels), *[side] * rank, channels)
    pooled = -(-side // stride)
    before = max((pooled - 1) * stride + window - side, 0) // 2
    options = {"count_include_pad": False} if op == "avg" else {}

    def in_torch(torch: Any, x: Any) -> Any:
        pool = getattr(torch.nn.functional, f"{op}_pool{rank}d")
        return pool(x.movedim(-1, 1), window, stride, before, ceil_mode=True, **options).movedim(1, -1)

    case = Case(
        named(f"{op}_pool", dtype, x, window, f"s{stride}"),
        [Input(dtype, x)],
        lambda tf, x: getattr(tf.nn, f"{op}_pool{rank}d")(x, window, stride, "SAME"),
        in_torch,
        exact=op == "max",
        reference=lambda torch, x: in_torch(torch, x.movedim(-1, 1).contiguous().movedim(1, -1)),
    )
    return with_gradients(case, (x[0], *[pooled] * rank, channels)) if gradients else case


@draws(6)
def forward(d: Draw) -> Case:
    either = d.pick("max", "avg")
    kinds = (
        ("max", 2, 3, 2),
        (either, 2, 2, 2),
        ("avg", 2, 3, 1),
        ("max", 2, d.pick(5, 9), 1),
        ("avg", 2, 3, 2),
    )
    return _pool(d, *d.in_turn(*kinds, (either, 3, 2, 2)))


@draws(3)
def backward(d: Draw) -> Case:
    return _pool(
        d, *d.in_turn(("max", 2, 3, 2), ("max", 2, 2, 2), ("avg", 2, 3, d.pick(1, 2))), gradients=True
    )
