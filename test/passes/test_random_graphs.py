"""`--seeds N` makes these longer."""

from dataclasses import replace

from test.support.numbers import assert_close
from test.support.random_graphs import random_graph
from tfbridge.ir import evaluate, format_graph
from tfbridge.passes import optimize, split_weight_work


def test_the_pipeline_keeps_the_numbers(pytestconfig):
    for seed in range(pytestconfig.getoption("seeds")):
        graph, arrays = random_graph(seed)
        expected = evaluate(graph, arrays)
        count = seed % 3 or len(arrays)  # The inputs after these become weights.
        graph = replace(graph, inputs=graph.inputs[:count], weights=graph.inputs[count:])
        inputs, weights = arrays[:count], arrays[count:]
        try:
            prepare, main = split_weight_work(optimize(graph))
            results = evaluate(main, inputs, [*weights, *evaluate(prepare, [], weights)])
            for pair in zip(results, expected, strict=True):
                assert_close(*pair)
        except Exception as error:
            raise AssertionError(f"seed {seed}:\n{format_graph(graph)}") from error


def test_a_seed_gives_one_graph():
    (first, first_arrays), (second, second_arrays) = random_graph(7, scale=4), random_graph(7, scale=4)
    assert format_graph(first) == format_graph(second)
    for pair in zip(first_arrays, second_arrays, strict=True):
        assert_close(*pair, tolerance=0)
