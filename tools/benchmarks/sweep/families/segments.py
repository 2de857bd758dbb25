"""Sums by segment, as graph networks and histograms use them."""

from typing import Any

from tools.benchmarks.sweep.case import (
    F32,
    F64,
    HALVES,
    I32,
    Case,
    Input,
    Shape,
    named,
    with_gradients,
)
from tools.benchmarks.sweep.drawing import Draw, draws


def segment_sum(dtype: str, shape: Shape, segments: int, pattern: Any = "random") -> Case:
    return Case(
        named("segment_sum", dtype, shape, segments, pattern),
        [Input(dtype, shape), Input(I32, shape[:1], below=segments, pattern=pattern)],
        lambda tf, x, ids: tf.math.unsorted_segment_sum(x, ids, segments),
        lambda torch, x, ids: x.new_zeros(segments, *shape[1:]).index_add_(0, ids, x),
    )


@draws(6)
def sums(d: Draw) -> Case:
    dtype, width, members, pattern = d.in_turn(
        (F32, d.size(64, 128, 300), d.size(8, 30), "random"),
        (F32, d.size(16, 64, 256), d.size(20, 500), "sorted"),
        (d.pick(F32, F64), d.size(3, 32), d.size(10, 50), "skewed"),
        (I32, 1, d.size(1000, 20000), "random"),
        (d.pick(*HALVES), d.size(64, 256), d.size(4, 8), d.pick("random", "sorted")),
        (F32, d.size(32, 100), d.size(2000, 5000), "random"),
    )
    rows = d.to_move(dtype, 2 * width)
    return segment_sum(dtype, (rows, width), max(rows // members, 2), pattern)


@draws(2)
def messages(d: Draw) -> Case:
    width, gradients = d.size(32, 64, 128), d.in_turn(False, True)
    edges = d.to_move(F32, 2 * width)
    nodes = max(edges // d.size(6, 15, 40), 2)

    def in_tensorflow(tf: Any, x: Any, weights: Any, sources: Any, targets: Any) -> Any:
        return tf.math.unsorted_segment_sum(tf.gather(x, sources) * weights, targets, nodes)

    def in_torch(torch: Any, x: Any, weights: Any, sources: Any, targets: Any) -> Any:
        return torch.zeros_like(x).index_add_(0, targets, x.index_select(0, sources) * weights)

    inputs = [Input(F32, (nodes, width)), Input(F32, (edges, 1)), *[Input(I32, (edges,), below=nodes)] * 2]
    case = Case(named("messages", F32, (nodes, width), edges), inputs, in_tensorflow, in_torch)
    return with_gradients(case, (nodes, width), 2) if gradients else case
