"""A short campaign of random graphs. `--seeds` makes it longer."""

import pytest

from test.fuzz.campaign import LEAST_SHARE, MOST_UNDECIDED, Summary, describe, run_seeds
from test.fuzz.seeds import seeds_featuring, way_in

pytest.importorskip("tensorflow")

from test.fuzz.drawing import ops_without_generator

TRIES_FOR_A_MISSED_OP = 4


def test_every_registered_op_has_a_generator():
    assert ops_without_generator() == []


def test_random_graphs_match_tensorflow(request, monkeypatch):
    # Whether oneDNN is on by default depends on the CPU, and decides which steps a seed may draw.
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    count, records = request.config.getoption("seeds"), []

    def seeds():
        yield from range(count)
        for op in Summary(records).missed:
            # Grappler removes some ops, such as StopGradient, from any graph that it sees.
            later = (seed for seed in seeds_featuring(op) if seed >= count and way_in(seed) == "bundle")
            for _, seed in zip(range(TRIES_FOR_A_MISSED_OP), later):
                if op in Summary(records).missed:
                    yield seed

    for record in run_seeds(seeds()):
        records.append(record)
    summary = Summary(records)
    print(summary)
    assert not summary.failures, "\n".join(map(describe, summary.failures))
    assert summary.missed == []
    assert summary.share > LEAST_SHARE
    assert summary.undecided <= MOST_UNDECIDED
