"""The answers that models are held to."""

import math

import numpy as np
import pytest

from tools.models.comparison import Answer, limit, relative_error


def test_samples_meet_every_index_of_each_axis():
    for indices in np.indices((8, 128, 768)):
        samples = Answer.of(indices).samples
        assert samples.size <= 32_768
        assert set(samples) == set(range(indices.max() + 1))


def test_a_nan_counts_even_where_no_sample_is_taken():
    output = np.ones(100_000)
    answers = [Answer.of(output)]
    output[1] = np.nan
    assert relative_error([output], answers) == math.inf


def test_the_worst_output_counts_and_shapes_must_match():
    answers = [Answer.of(np.full(4, 1000.0)), Answer.of(np.ones(4))]
    assert relative_error([np.full(4, 1000.0), np.full(4, 1.5)], answers) == 0.5
    with pytest.raises(ValueError, match=r"\(2, 2\)"):
        relative_error([np.ones(4), np.ones((2, 2))], answers)


def test_the_limit_is_the_tolerance_or_twice_tensorflows_own_error():
    assert limit("float32", {"float32": 1e-6, "tf32": 1.0}) == 1e-5
    assert limit("tf32", {"float32": 1e-6, "tf32": 3e-3}) == 6e-3
