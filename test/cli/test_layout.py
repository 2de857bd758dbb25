import itertools
import random

import pytest

from tfbridge.cli.graph_page.layout import Card, Rectangle, lay_out


def overlap(a, b):
    return a.left < b.right and b.left < a.right and a.top < b.bottom and b.top < a.bottom


def random_graph(seed, cycles):
    rng = random.Random(seed)
    frames = [None, Rectangle(300, 0), None, Rectangle(10, 0), Rectangle(10, 0), None]
    cards = [Card(rng.randint(30, 300), rng.randint(20, 70), frame=f) for f in frames for _ in range(7)]
    for number, card in enumerate(cards):
        others = [other for other in (cards if cycles else cards[:number]) if other is not card]
        card.sources = rng.sample(others, min(len(others), rng.randint(0, 3)))
    return cards, list(filter(None, frames))


@pytest.mark.parametrize("cycles", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_nothing_covers_anything_else(seed, cycles):
    cards, frames = random_graph(seed, cycles)
    routes = lay_out(cards)
    assert [(r.source, r.target) for r in routes] == [(s, card) for card in cards for s in card.sources]
    assert cycles or all(route.source.bottom < route.target.top for route in routes)
    assert not any(overlap(a, b) for shapes in (cards, frames) for a, b in itertools.combinations(shapes, 2))
    for card, frame in itertools.product(cards, frames):
        assert overlap(card, frame) == (card.frame is frame)
    for route in routes:
        for (x, start), (_, end) in zip(route.points[::2], route.points[1::2]):
            line = Rectangle(0, abs(end - start), x, min(start, end))
            assert not any(overlap(line, card) for card in cards if card not in (route.source, route.target))


def test_a_mask_that_every_layer_reads_takes_one_lane():
    mask, layers = Card(100, 30), [Card(100, 30) for _ in range(3000)]
    for before, layer in zip([Card(100, 30), *layers], layers):
        layer.sources = [mask] if layer is layers[0] else [before, mask]
    routes = lay_out([mask, *layers])
    assert max(len(route.points) for route in routes) == 6
    across = [x for route in routes for x, _ in route.points]
    assert max(across) - min(across) < 150


def test_an_empty_graph_has_no_routes():
    assert lay_out([]) == []
