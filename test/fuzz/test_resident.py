"""A short campaign of random graphs on the device BRIDGE. `--seeds` makes it longer."""

import pytest

from test.fuzz.campaign import LEAST_SHARE, Summary, describe
from test.fuzz.resident import run_seeds

pytest.importorskip("tensorflow")


def test_random_graphs_match_tensorflow_on_the_device(request, monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    summary = Summary(run_seeds(range(request.config.getoption("seeds") // 3)))
    assert not summary.failures, "\n".join(map(describe, summary.failures))
    assert summary.share > LEAST_SHARE and {record["way"] for record in summary.matched} == {"resident"}
