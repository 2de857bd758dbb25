import itertools
import random

import pytest

from tfbridge.cli.graph_page.layout import Rectangle, Tile, lay_out


def overlap(a, b):
    return a.left < b.right and b.left < a.right and a.top < b.bottom and b.top < a.bottom


def random_graph(seed, cycles):
    rng = random.Random(seed)
    frames = [None, Rectangle(300, 0), None, Rectangle(10, 0), Rectangle(10, 0), None]
    tiles = [Tile(rng.randint(30, 300), rng.randint(20, 70), frame=f) for f in frames for _ in range(7)]
    for number, tile in enumerate(tiles):
        others = [other for other in (tiles if cycles else tiles[:number]) if other is not tile]
        tile.sources = rng.sample(others, min(len(others), rng.randint(0, 3)))
    return tiles, list(filter(None, frames))


@pytest.mark.parametrize("cycles", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_nothing_covers_anything_else(seed, cycles):
    tiles, frames = random_graph(seed, cycles)
    routes = lay_out(tiles)
    assert [(r.source, r.target) for r in routes] == [(s, tile) for tile in tiles for s in tile.sources]
    assert cycles or all(route.source.bottom < route.target.top for route in routes)
    assert not any(overlap(a, b) for shapes in (tiles, frames) for a, b in itertools.combinations(shapes, 2))
    for tile, frame in itertools.product(tiles, frames):
        assert overlap(tile, frame) == (tile.frame is frame)
    for route in routes:
        for (x, start), (_, end) in zip(route.points[::2], route.points[1::2]):
            line = Rectangle(0, abs(end - start), x, min(start, end))
            assert not any(overlap(line, tile) for tile in tiles if tile not in (route.source, route.target))


def test_a_mask_that_every_layer_reads_takes_one_lane():
    mask, layers = Tile(100, 30), [Tile(100, 30) for _ in range(3000)]
    for before, layer in zip([Tile(100, 30), *layers], layers):
        layer.sources = [mask] if layer is layers[0] else [before, mask]
    routes = lay_out([mask, *layers])
    assert max(len(route.points) for route in routes) == 6
    across = [x for route in routes for x, _ in route.points]
    assert max(across) - min(across) < 150


def test_an_empty_graph_has_no_routes():
    assert lay_out([]) == []
