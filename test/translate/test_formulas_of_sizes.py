"""Arithmetic on sizes that only a call knows agrees with arithmetic on integers. Needs no TensorFlow."""

import itertools
import operator
import random

import numpy as np
import pytest

from tfbridge.translate.sizes import NeedsExact, larger, smaller
from tfbridge.translate.sizes.formulas import Formula, Symbol
from tfbridge.translate.sizes.size import Ledger, formula_of

SYMBOLS = Symbol("m", 1, 6), Symbol("n", 0, 7, is_counted=True)
POINTS = list(itertools.product(range(1, 7), range(8)))


def sizes():
    ledger = Ledger()
    ledger.causes.update((symbol, symbol.name) for symbol in SYMBOLS)
    return ledger, *(ledger.size(Formula.of(symbol)) for symbol in SYMBOLS)


def at(formula, point):
    return formula.value(dict(zip(SYMBOLS, point)).__getitem__)


def drawn(rng, depth):
    if not depth:
        number = rng.randint(-4, 6)
        return rng.choice([lambda m, n: m, lambda m, n: n, lambda m, n: number])
    left, right = drawn(rng, depth - 1), drawn(rng, rng.randrange(depth))
    join = rng.choice(
        [operator.add, operator.sub, operator.mul, smaller, larger, operator.floordiv, operator.mod]
    )
    if join in (operator.floordiv, operator.mod):
        right = rng.choice([lambda m, n: 2, lambda m, n: 3, lambda m, n: m])
    return lambda m, n: join(left(m, n), right(m, n))


def test_a_formula_has_the_integers_value_and_encloses_it():
    for seed in range(300):
        function = drawn(random.Random(seed), 4)
        formula = formula_of(function(*sizes()[1:]))
        for point in POINTS:
            assert formula.least <= at(formula, point) == function(*point) <= formula.most, (seed, point)


@pytest.mark.parametrize("compare", [operator.lt, operator.ge, operator.eq, operator.ne])
def test_a_comparison_is_right_wherever_its_guards_hold(compare):
    ledger, m, n = sizes()
    answer = compare(2 * m + 1, n + 2)
    guards = [*ledger.host_guards, *ledger.device_guards]
    admitted = [point for point in POINTS if all(at(guard, point) >= 0 for guard in guards)]
    assert admitted
    assert all(compare(2 * x + 1, y + 2) == answer for x, y in admitted)


def test_equal_sizes_have_one_form():
    _, m, n = sizes()
    assert formula_of(-(-m // 2)) == formula_of((m + 1) // 2)
    assert formula_of((m + 1) // 2 // 2) == formula_of((m + 1) // 4)
    assert formula_of((m + 1) * (n + 2) * 6 // (3 * m + 3)) == formula_of(2 * n + 4)


@pytest.mark.parametrize("read", [int, float, range, hash, np.int32, np.zeros, lambda size: 1 / size])
def test_reading_a_size_asks_for_it_to_be_exact(read):
    with pytest.raises(NeedsExact) as raised:
        read(sizes()[1] + 1)
    assert raised.value.causes == {"m"}
