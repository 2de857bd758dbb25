"""A batch is cut only where its parts give the whole's results."""

import numpy as np
import pytest

from test.support.kernels import build, dot
from test.support.numbers import assert_close, f32
from test.support.random_graphs import random_graph
from tfbridge.ir import Combine, Convolution, Geometry, Scan, evaluate
from tfbridge.passes import batch_part, optimize


def by_parts(part, arrays):
    count = len(part.cut_inputs)
    pieces = [np.split(x, part.count) if cut else [x] * part.count for x, cut in zip(arrays, part.cut_inputs)]
    results = [evaluate(part.graph, inputs, arrays[count:]) for inputs in zip(*pieces)]
    return [np.concatenate(each) for each in zip(*results)]


def assert_same(graph, part, arrays):
    count = len(graph.inputs)
    for found, wanted in zip(
        by_parts(part, arrays), evaluate(graph, arrays[:count], arrays[count:]), strict=True
    ):
        assert_close(found, wanted)


def test_a_network_is_cut_through_its_reshapes_and_products():
    def network(b, x, scale, filters, w):
        y = b.emit(Convolution(Geometry((1, 1), (1, 1), (1, 1), (1, 1))), x, filters)
        y = b.reshape(dot(b, b.reshape(y, (8 * 9, 4)), w), (8, 9, 4))
        return b.mul(b.sub(y, b.reduce(Combine.MAX, y, [1])), scale)

    graph, arrays = build(network, f32[8, 3, 3, 2], f32[4], f32[3, 3, 2, 4], f32[4, 4], weights=2)
    part = batch_part(optimize(graph), 4)
    assert part.cut_inputs == (True, False) and part.graph.inputs[0].shape == (2, 3, 3, 2)
    assert_same(graph, part, arrays)


MIXING = {
    "a mean over the batch": lambda b, x, w: b.sub(x, b.reduce(Combine.SUM, x, [0])),
    "its own transpose": lambda b, x, w: b.add(x, b.transpose(x, (1, 0))),
    "all pairs": lambda b, x, w: dot(b, x, x),
    "a running sum": lambda b, x, w: b.emit(Scan(Combine.SUM, 0), x),
    "a weight for each sample": lambda b, x, w: b.mul(x, w),
    "the sample's number": lambda b, x, w: b.add(x, b.cast(b.iota(x.shape, 0), x.dtype)),
    "a total": lambda b, x, w: b.reduce(Combine.SUM, x, [0]),
}


@pytest.mark.parametrize("name", MIXING)
def test_samples_that_depend_on_each_other_or_on_their_place_stay_together(name):
    graph, _ = build(MIXING[name], f32[4, 4], f32[4, 4], weights=1)
    assert batch_part(optimize(graph), 2) is None


def test_random_graphs_are_cut_rightly_or_not_at_all(request):
    cut = 0
    for seed in range(4 * request.config.getoption("seeds")):
        graph, arrays = random_graph(seed, scale=2)
        if part := batch_part(optimize(graph), 2):
            assert_same(graph, part, arrays)
            cut += any(part.cut_inputs)
    assert cut
