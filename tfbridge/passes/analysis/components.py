"""Finds the connected parts of a graph of any kind."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)


def components(vertices: Iterable[Vertex], edges: Iterable[tuple[Vertex, Vertex]]) -> list[list[Vertex]]:
    """The parts keep the order of `vertices`. An edge to any other vertex is ignored."""
    leader = {vertex: vertex for vertex in vertices}

    def find(vertex: Vertex) -> Vertex:
        while leader[vertex] != vertex:
            leader[vertex] = vertex = leader[leader[vertex]]
        return vertex

    for first, second in edges:
        if first in leader and second in leader:
            leader[find(first)] = find(second)
    parts = defaultdict(list)
    for vertex in leader:
        parts[find(vertex)].append(vertex)
    return list(parts.values())
