"""Finds the tensors at which a refused model could be cut, so that `export` takes what lies between them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph
from tfbridge.translate import Ref


class RunnablePart(NamedTuple):
    inputs: list[Ref]
    """Results of refused nodes, and the graph's own arguments."""
    outputs: list[Ref]


def runnable_parts(
    graph: ProtoGraph, refused: Collection[str], weights: Collection[str]
) -> Iterator[RunnablePart]:
    """The stretches between refused nodes. Those with more weights come first, then the longer ones."""
    stage: dict[str, int] = {}
    for node in graph.ordered():
        latest = max((stage.get(ref.node, 0) for ref in node.inputs), default=0)
        stage[node.name] = latest + (node.name in refused)
    data = ProtoGraph.of(replace(node, controls=()) for node in graph.nodes.values())
    starts = {*refused, *graph.arguments} - set(weights)
    varying = _varying(data, starts)
    work = [n for n in data.nodes.values() if n.name not in refused and kinds.is_compute(n.op)]
    sizes = Counter(stage[node.name] for node in work if node.name in varying)
    reads = Counter(stage[n.name] for n in work for ref in n.inputs if data.origin(ref).node in weights)

    leaving = [ref for n in data.nodes.values() for ref in n.inputs if stage[n.name] > stage[ref.node]]
    outputs: dict[int, list[Ref]] = defaultdict(list)
    for ref in dict.fromkeys([*graph.results, *leaving]):
        origin = data.nodes[data.origin(ref).node]
        if origin.name in varying and origin.name not in refused and kinds.is_compute(origin.op):
            outputs[stage[ref.node]].append(ref)
    for chosen in sorted(outputs, key=lambda each: (reads[each], sizes[each], each), reverse=True):
        inside = data.ancestors((ref.node for ref in outputs[chosen]), stop=lambda node: node.name in refused)
        read = (
            ref for n in data.nodes.values() if n.name in inside and n.name not in refused for ref in n.inputs
        )
        yield RunnablePart([ref for ref in dict.fromkeys(read) if ref.node in starts], outputs[chosen])


def _varying(graph: ProtoGraph, starts: set[str]) -> set[str]:
    """The nodes whose values depend on `starts`."""
    found = set(starts)
    for node in graph.ordered():
        if not found.isdisjoint(node.sources):
            found.add(node.name)
    return found
