"""Cuts the work on weights into pieces that share no weight."""

from collections.abc import Sequence
from typing import NamedTuple

from tfbridge.ir import Graph, Value
from tfbridge.passes.analysis.components import components


class Piece(NamedTuple):
    graph: Graph
    weights: list[int]
    outputs: list[int]
    """The positions that its weights and outputs have in the whole graph."""


def weight_sources(graph: Graph) -> list[tuple[int, ...]]:
    """For each output, the positions of the weights that it depends on."""
    found: dict[Value, frozenset[int]] = {weight: frozenset([i]) for i, weight in enumerate(graph.weights)}
    for node in graph.nodes:
        if node not in found:
            found[node] = frozenset().union(*(found[value] for value in node.inputs))
    return [tuple(sorted(found[output])) for output in graph.outputs]


def independent_pieces(graph: Graph) -> list[Piece]:
    """`graph` has no inputs. The outputs that depend on no weight are one piece."""
    sources, order = weight_sources(graph), {node: i for i, node in enumerate(graph.nodes)}
    pieces = []
    for outputs in _groups(sources):
        weights = sorted({position for output in outputs for position in sources[output]})
        results = [graph.outputs[output] for output in outputs]
        nodes = sorted(_ancestors(results), key=order.__getitem__)
        pieces.append(Piece(Graph(nodes, [], results, [graph.weights[i] for i in weights]), weights, outputs))
    return pieces


def _groups(sources: Sequence[tuple[int, ...]]) -> list[list[int]]:
    first_reader: dict[int, int] = {}
    edges = [
        (output, first_reader.setdefault(position, output))
        for output, positions in enumerate(sources)
        for position in positions or (-1,)
    ]
    return components(range(len(sources)), edges)


def _ancestors(values: Sequence[Value]) -> set[Value]:
    found, pending = set(values), list(values)
    while pending:
        new = set(pending.pop().inputs) - found
        found |= new
        pending += new
    return found
