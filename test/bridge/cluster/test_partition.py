import itertools
import random

import pytest

from tfbridge.bridge.cluster.partition import partition


def random_dag(seed, palette):
    rng = random.Random(seed)
    size = rng.randint(2, 40)
    sources = [rng.sample(range(i), min(i, rng.randint(0, 3))) for i in range(size)]
    return sources, [rng.choice(palette) for _ in range(size)], [rng.random() < 0.7 for _ in range(size)]


def has_cycle(sources, groups):
    leader = {vertex: group[0] for group in groups for vertex in group}
    waits = {leader.get(vertex, vertex): set() for vertex in range(len(sources))}
    for vertex, each in enumerate(sources):
        own = leader.get(vertex, vertex)
        waits[own] |= {leader.get(source, source) for source in each} - {own}
    while free := {vertex for vertex, each in waits.items() if not each}:
        waits = {vertex: each - free for vertex, each in waits.items() if each}
    return bool(waits)


@pytest.mark.parametrize("palette", [(0, 0, 0, None), (0, 0, 1, 2, None)])
def test_groups_are_of_one_colour_hold_every_useful_vertex_and_make_no_cycle(palette):
    for seed in range(400):
        sources, colours, useful = random_dag(seed, palette)
        groups = partition(sources, colours, useful)
        grouped = [vertex for group in groups for vertex in group]
        assert len(grouped) == len(set(grouped))
        assert {v for v, colour in enumerate(colours) if colour is not None and useful[v]} <= set(grouped)
        for group in groups:
            assert {colours[vertex] for vertex in group} in ({0}, {1}, {2})
            assert any(useful[vertex] for vertex in group)
        assert not has_cycle(sources, groups), seed


def test_no_two_groups_of_a_one_colour_graph_could_be_merged():
    for seed in range(400):
        sources, colours, useful = random_dag(seed, (0, 0, 0, None))
        groups = partition(sources, colours, useful)
        for first, second in itertools.combinations(groups, 2):
            others = [group for group in groups if group not in (first, second)]
            assert has_cycle(sources, [first + second, *others]), seed


def test_work_that_only_a_later_group_uses_moves_there():
    assert partition([[], [0], [], [1, 2]], [0, None, 0, 0], [True] * 4) == [[0], [2, 3]]


def test_a_cycle_is_refused():
    with pytest.raises(ValueError, match="cycle"):
        partition([[1], [0]], [0, 0], [True, True])
