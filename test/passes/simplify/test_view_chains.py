import random

import numpy as np
import pytest

from test.support.numbers import f32
from test.support.rewrites import check_pass
from tfbridge.ir import Broadcast, Reshape, TensorType, Transpose
from tfbridge.ir.types import I64
from tfbridge.passes.analysis.rearrangement import Rearrangement, common_dimensions
from tfbridge.passes.simplify.view_chains import emit_chain

R, T, B = (lambda *numbers, op=op: op(numbers) for op in (Reshape, Transpose, Broadcast))


def test_common_dimensions():
    assert common_dimensions((6, 4), (2, 12)) == (2, 3, 4)
    assert common_dimensions((1, 5, 1), (5,)) == (5,)
    assert common_dimensions((2, 3), (3, 2)) is None


@pytest.mark.parametrize(
    ("shape", "chain", "ops"),
    [
        ((2, 3, 4), [T(1, 2, 0), T(2, 0, 1)], ""),
        ((3, 3, 3), [T(1, 2, 0), T(1, 2, 0)], "Transpose"),
        ((2, 3, 4), [R(6, 4), R(24), R(4, 6)], "Reshape"),
        ((1, 3, 1, 4), [T(1, 0, 3, 2)], "Reshape"),
        ((2, 3, 4), [R(6, 4), T(1, 0), R(4, 2, 3)], "Transpose"),
        ((1, 6, 4), [R(2, 3, 4), T(2, 0, 1), R(1, 4, 6)], "Transpose"),
        ((6, 4), [R(2, 3, 4), T(1, 0, 2), R(3, 8), R(3, 2, 4), T(1, 0, 2), R(6, 4)], ""),
        ((3, 1), [B(3, 5), T(1, 0)], "Reshape Broadcast"),
        ((1, 3, 1), [B(2, 3, 1), B(2, 3, 4)], "Broadcast"),
        ((3, 1, 4), [R(1, 3, 1, 4), B(1, 3, 5, 4), R(15, 4)], "Broadcast Reshape"),
        ((2, 3), [T(1, 0), R(2, 3), T(1, 0)], ...),
        ((2, 3), [T(1, 0), R(2, 3), T(1, 0), T(1, 0), R(3, 2), T(1, 0)], ""),
    ],
)
def test_a_chain_becomes_the_shortest(shape, chain, ops):
    check_pass(lambda b, x: emit_chain(b, x, chain), f32[shape], ops=ops, tolerance=0)


def random_view(rng, shape):
    kind = rng.choice("RRTTB")
    if kind == "T":
        return T(*rng.sample(range(len(shape)), len(shape)))
    if kind == "B":
        return B(*(rng.choice((1, 2, 3)) if size == 1 else size for size in shape))
    left, sizes = int(np.prod(shape)), []
    for _ in range(rng.randint(0, 4)):
        sizes.append(rng.choice([n for n in (1, 2, 3, 4, 6) if left % n == 0]))
        left //= sizes[-1]
    return R(*sizes, left)


def test_the_shortest_chain_does_the_same_in_at_most_four_steps(pytestconfig):
    described = 0
    for seed in range(seeds := 10 * pytestconfig.getoption("seeds")):
        rng = random.Random(seed)
        shape = tuple(rng.choice((1, 1, 2, 2, 3, 4)) for _ in range(rng.randint(0, 4)))
        expected = actual = np.arange(np.prod(shape)).reshape(shape)
        chain = []
        for _ in range(rng.randint(1, 5)):
            chain.append(random_view(rng, expected.shape))
            expected = chain[-1].evaluate(expected)
        if whole := Rearrangement.of(shape, chain):
            described += 1
            shortest = whole.shortest_chain()
            for op in shortest:
                op.infer(TensorType(I64, actual.shape))
                actual = op.evaluate(actual)
            assert len(shortest) <= 4
            np.testing.assert_array_equal(actual, expected, f"seed {seed}", strict=True)
    assert described > 0.9 * seeds
