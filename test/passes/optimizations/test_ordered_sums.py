"""With `deterministic`, no element gets two atomic additions of floats."""

import numpy as np
import pytest

from test.support.clusters import bundle, constant
from test.support.numbers import assert_close, f32
from test.support.rewrites import check_pass
from tfbridge.ir import Combine, Scatter
from tfbridge.passes.optimizations.ordered_sums import order_sums

IDS = np.random.default_rng(0).integers(-1, 7, (37, 3), np.int32)


@pytest.fixture
def most_additions(monkeypatch):
    """For each Scatter that NumPy evaluates, the most updates that one element got."""
    found, evaluate = [], Scatter.evaluate

    def counting(op, x, indices, updates):
        found.append(evaluate(op, np.zeros(x.shape), indices, np.ones(indices.shape)).max())
        return evaluate(op, x, indices, updates)

    monkeypatch.setattr(Scatter, "evaluate", counting)
    return found


@pytest.mark.parametrize("ids", [IDS, IDS[:, :1]], ids=["elements", "rows"])
def test_each_element_gets_one_addition(ids, most_additions):
    def scatter(b, x, ids, updates):
        return b.emit(Scatter(Combine.SUM, 0), x, b.broadcast(ids, updates.shape), updates)

    check_pass(scatter, f32[6, 3], ids, f32[37, 3], step=order_sums)
    ordered, original = most_additions
    assert ordered == 1 < original


def test_integers_add_in_any_order():
    check_pass(lambda b, x: b.emit(Scatter(Combine.SUM, 0), x, x, x), IDS, step=order_sums, ops=...)


def segment_sum(ids, **options):
    nodes = [
        constant("ids", ids),
        constant("count", 7),
        ("sum", "UnsortedSegmentSum", ["x", "ids", "count"], {}),
    ]
    return bundle(nodes, ["x"], **options)


def test_the_option_orders_the_sums(most_additions):
    for deterministic in True, False:
        segment_sum(IDS[:, 0], backend="CPU", deterministic=deterministic)(np.ones((37, 3), "f"))
    assert most_additions[0] == 1 < most_additions[1]


@pytest.mark.gpu
def test_the_bits_of_a_crowded_sum_repeat():
    rng = np.random.default_rng(1)
    x, ids = rng.normal(size=(50_000, 8)).astype("f"), rng.integers(0, 7, 50_000, np.int32)
    model = segment_sum(ids, backend="GPU", deterministic=True)
    assert len({model(x).tobytes() for _ in range(10)}) == 1
    assert_close(model(x), np.stack([x[ids == i].sum(0, "d") for i in range(7)]).astype("f"), None)
