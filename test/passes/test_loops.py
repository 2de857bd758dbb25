"""The passes on loops and branches."""

import numpy as np
import pytest

from test.support.control import random_nest
from test.support.numbers import assert_close, draw, f32
from tfbridge.ir import evaluate, verify
from tfbridge.passes import optimize, split_weight_work


@pytest.mark.parametrize("seed", range(40))
def test_random_nests_keep_their_meaning(seed):
    graph = random_nest(seed)
    prepare, main = split_weight_work(optimize(graph))
    verify(main)
    *tables, weight = draw([f32[4, 3]] * 3, seed)
    for count in range(4):
        inputs = [*tables, np.int32(count)]
        actual = evaluate(main, inputs, [weight, *evaluate(prepare, [], [weight])])
        for ours, expected in zip(actual, evaluate(graph, inputs, [weight]), strict=True):
            assert_close(ours, expected)
