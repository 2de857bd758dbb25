"""Updates of rows and of single elements."""

from typing import Any

from tools.benchmarks.sweep.case import (
    F16,
    F32,
    F64,
    FLOATS,
    I32,
    Case,
    Input,
    named,
    with_gradients,
)
from tools.benchmarks.sweep.drawing import Draw, draws


@draws(6)
def scatter(d: Draw) -> Case:
    op, width = d.in_turn("update", "add"), d.size(*d.in_turn((1, 4), (32, 100), (512, 1024)))
    dtype = d.pick(*FLOATS, I32) if op == "update" else d.pick(F32, F32, F16, F64)
    rows = max(d.to_move(dtype, 3 * width + 2), 3)
    count, pattern = max(rows // d.pick(2, 8), 2), "distinct" if op == "update" else "random"
    return Case(
        named(op, dtype, (rows, width), count),
        [
            Input(dtype, (rows, width)),
            Input(I32, (count,), below=rows, pattern=pattern),
            Input(dtype, (count, width)),
        ],
        lambda tf, x, ids, new: getattr(tf, f"tensor_scatter_nd_{op}")(x, ids[:, None], new),
        lambda torch, x, ids, new: (x.index_copy if op == "update" else x.index_add)(0, ids, new),
        exact=op == "update",
    )


@draws(2)
def onto_grid(d: Draw) -> Case:
    side, channels, gradients = d.size(200, 432), d.size(3, 16, 64), d.in_turn(False, True)
    count, grid = d.to_move(F32, 3 * channels + 2), (side, side, channels)

    def in_torch(torch: Any, points: Any, ids: Any) -> Any:
        cells = points.new_zeros(side * side, channels)
        return cells.index_add_(0, ids[:, 0] * side + ids[:, 1], points).view(grid)

    case = Case(
        named("scatter_nd", F32, grid, count),
        [Input(F32, (count, channels)), Input(I32, (count, 2), below=side)],
        lambda tf, points, ids: tf.scatter_nd(ids, points, grid),
        in_torch,
    )
    return with_gradients(case, grid) if gradients else case
