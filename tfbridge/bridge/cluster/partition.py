"""Groups the vertices of a DAG, by colour, into few groups that leave it acyclic. It knows nothing of ops."""

from collections import defaultdict
from collections.abc import Sequence

from tfbridge.passes.analysis.components import components

Edges = Sequence[Sequence[int]]
Colours = Sequence[int | None]


def partition(sources: Edges, colours: Colours, useful: Sequence[bool]) -> list[list[int]]:
    """Return groups of one colour each, in topological order. Vertices without a colour stay out.

    A sweep forwards puts each vertex in the earliest group that can take it. A sweep backwards then moves
    each connected piece to the latest, so that work on weights alone joins the group that uses it.
    Pieces with no useful vertex stay out. With one colour, no two groups can be merged.
    """
    colours = list(colours)
    pieces = [piece for group in _sweep(sources, colours) for piece in _pieces(group, sources)]
    pieces += [[vertex] for vertex, colour in enumerate(colours) if colour is None]
    piece_of = {vertex: number for number, piece in enumerate(pieces) for vertex in piece}
    users: list[list[int]] = [[] for _ in pieces]
    for vertex, own in piece_of.items():
        for source in sources[vertex]:
            if piece_of[source] != own:
                users[piece_of[source]].append(own)
    piece_colours = [colours[piece[0]] for piece in pieces]
    is_useful = [any(useful[vertex] for vertex in piece) for piece in pieces]
    while True:
        groups = _sweep(users, piece_colours)
        joined = [part for group in groups for part in _pieces(group, users)]
        idle = [number for part in joined if not any(is_useful[n] for n in part) for number in part]
        if not idle:
            return [sorted(v for number in group for v in pieces[number]) for group in reversed(groups)]
        for number in idle:
            piece_colours[number] = None


def _sweep(sources: Edges, colours: Colours) -> list[list[int]]:
    """A topological sort that stays with one colour for as long as it can, the highest colour first."""
    users: list[list[int]] = [[] for _ in sources]
    for vertex, each in enumerate(sources):
        for source in each:
            users[source].append(vertex)
    waiting = list(map(len, sources))
    ready: dict[int | None, list[int]] = defaultdict(list)
    for vertex, count in enumerate(waiting):
        if not count:
            ready[colours[vertex]].append(vertex)
    groups = []
    while ready:
        colour = None if None in ready else max(each for each in ready if each is not None)
        for vertex in ready[colour]:
            for user in users[vertex]:
                waiting[user] -= 1
                if not waiting[user]:
                    ready[colours[user]].append(user)
        group = ready.pop(colour)
        if colour is not None:
            groups.append(group)
    if any(waiting):
        raise ValueError("The graph has a cycle.")
    return groups


def _pieces(group: Sequence[int], edges: Edges) -> list[list[int]]:
    """The connected parts of a group."""
    return components(group, ((vertex, other) for vertex in group for other in edges[vertex]))
