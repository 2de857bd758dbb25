import pytest

from test.support.kernels import check_graph, on_both_devices
from test.support.random_graphs import random_graph

SHARDS = 12


@on_both_devices
@pytest.mark.parametrize("shard", range(SHARDS))
def test_random_graphs_equal_the_unoptimised_ir(backend, shard, request):
    for seed in range(shard, request.config.getoption("seeds"), SHARDS):
        graph, inputs = random_graph(seed, scale=8 if backend == "GPU" and seed % 2 else 1)
        try:
            check_graph(backend, graph, inputs, choices=[seed // 2 % 3 and seed])
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
