"""Searches in sorted rows, elements of a given rank, running log-sums, and scatters that combine."""

from typing import Any

from tools.benchmarks.sweep.case import F32, I32, Case, Input, named
from tools.benchmarks.sweep.drawing import Draw, draws


@draws(2)
def sorted_rows(d: Draw) -> Case:
    side, length = d.in_turn("left", "right"), d.size(64, 200, 1000)
    shape = (d.to_move(I32, 12 * length), length)
    return Case(
        named("search", side, I32, shape),
        [Input(I32, shape, below=10_000, pattern="sorted"), Input(I32, shape, below=10_000)],
        lambda tf, rows, values: tf.searchsorted(rows, values, side),
        lambda torch, rows, values: torch.searchsorted(rows, values, side=side),
    )


@draws(1)
def buckets(d: Draw) -> Case:
    count, shape = d.size(8, 32, 100), (d.to_move(F32, 4),)
    boundaries = [(number - count // 2) / 16 for number in range(count)]
    return Case(
        named("bucketize", F32, shape, "into", count),
        [Input(F32, shape)],
        lambda tf, x: tf.raw_ops.Bucketize(input=x, boundaries=boundaries),
        lambda torch, x: torch.bucketize(x, x.new_tensor(boundaries), right=True),
    )


@draws(2)
def ranks(d: Draw) -> Case:
    length = d.size(100, 1000, 4096)
    name, *spellings = d.in_turn(
        (
            "median",
            lambda tf, x: tf.raw_ops.NthElement(input=x, n=length // 2),
            lambda _, x: x.kthvalue(length // 2 + 1).values,
        ),
        ("approx_top_5", lambda tf, x: tf.math.approx_max_k(x, 5)[0], lambda _, x: x.topk(5).values),
    )
    shape = (d.to_move(F32, 8 * length), length)
    return Case(named(name, F32, shape), [Input(F32, shape)], *spellings, exact=True)


@draws(2)
def running_log_sum(d: Draw) -> Case:
    length = d.in_turn(d.size(50, 200), d.size(4096, 32000))
    shape = (d.to_move(F32, 4 * length), length)
    return Case(
        named("logcumsumexp", F32, shape),
        [Input(F32, shape)],
        lambda tf, x: tf.math.cumulative_logsumexp(x, 1),
        lambda _, x: x.logcumsumexp(1),
    )


@draws(3)
def scatter(d: Draw) -> Case:
    name, width = d.in_turn("max", "min", "sub"), d.size(16, 128)
    count = d.to_move(F32, 4 * width)
    rows = max(count // 4, 1)

    def in_torch(_: Any, x: Any, places: Any, updates: Any) -> Any:
        if name == "sub":
            return x.index_add(0, places[:, 0], updates, alpha=-1)
        return x.index_reduce(0, places[:, 0], updates, f"a{name}")

    return Case(
        named("scatter", name, F32, (count, width)),
        [Input(F32, (rows, width)), Input(I32, (count, 1), below=rows), Input(F32, (count, width))],
        lambda tf, *inputs: getattr(tf, f"tensor_scatter_nd_{name}")(*inputs),
        in_torch,
    )
