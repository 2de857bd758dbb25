"""A short campaign of functions that are called with changing shapes and counts."""

import pytest

from test.fuzz.sequences.campaign import Campaign

pytest.importorskip("tensorflow")

from test.fuzz.sequences.steps import STEPS

LEAST_PADDED_SHARE = 0.8
"""A first call, a call that fails and many with a size of 0 are exact."""


def test_changing_shapes_match_tensorflow_with_poisoned_padding(request, tmp_path):
    seeds = range(max(len(STEPS), request.config.getoption("seeds") // 3))
    outcomes = list(Campaign(most_steps=2, record=tmp_path).run(seeds))
    assert not [(x.seed, x.steps, x.fault) for x in outcomes if x.fault]
    assert len(outcomes) >= 0.95 * len(seeds)
    assert sum(x.padded_calls for x in outcomes) >= LEAST_PADDED_SHARE * sum(
        x.answered_calls for x in outcomes
    )

    kept = [x.seed for x in outcomes if x.steps[0] in ("attend", "where")][:2]
    replayed = list(Campaign(replay=tmp_path).run(kept))
    assert [(x.seed, x.fault) for x in replayed] == [(seed, "") for seed in kept]
    assert all(x.padded_calls for x in replayed)
