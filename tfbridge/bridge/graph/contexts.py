"""When each node runs: in which loop frame, and on which outcomes of the Switch nodes before it."""

from collections.abc import Sequence
from typing import NamedTuple

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode
from tfbridge.translate import Ref


class Outcome(NamedTuple):
    """A predicate took one of its `ways` values, in a frame that is `depth` deep."""

    predicate: Ref
    taken: int
    ways: int
    depth: int


class Context(NamedTuple):
    """Nodes with equal contexts are live together, so they may become one node."""

    frames: tuple[str, ...] = ()
    guard: frozenset[Outcome] = frozenset()


ROOT = Context()


class Contexts:
    def __init__(self, graph: ProtoGraph) -> None:
        self._graph = graph
        self._contexts: dict[str, Context] = {}
        self.joins: dict[str, list[Outcome]] = {}
        """For each Merge that closes a condition, the outcome that each of its inputs stands for."""
        for node in graph.ordered() if graph.having(kinds.DATAFLOW) else ():
            self._contexts[node.name] = self._derive(node)

    def of(self, name: str) -> Context:
        return self._contexts.get(name, ROOT)

    def outcome(self, ref: Ref) -> Outcome:
        """What an output of a Switch stands for."""
        switch = self._graph.nodes[ref.node]
        ways = switch.get("num_outs").i or 2
        return Outcome(self._graph.origin(switch.inputs[1]), ref.output, ways, len(self.of(ref.node).frames))

    def of_value(self, ref: Ref) -> Context:
        context = self.of(ref.node)
        if self._graph.nodes[ref.node].op in kinds.SWITCHES:
            return Context(context.frames, context.guard | {self.outcome(ref)})
        return context

    def _derive(self, node: ProtoNode) -> Context:
        if node.op in kinds.MERGES:
            return self._merge(node)
        frames, guard = _all_of([*map(self.of_value, node.inputs), *map(self.of, node.controls)])
        if node.op in kinds.ENTERS:
            return Context((*frames, node.attr["frame_name"].s.decode(errors="replace")), guard)
        if node.op in kinds.EXITS:
            return Context(frames[:-1], frozenset(each for each in guard if each.depth < len(frames)))
        return Context(frames, guard)

    def _merge(self, node: ProtoNode) -> Context:
        inputs = [self.of_value(ref) for ref in node.inputs if ref.node in self._contexts]
        if len(set(inputs)) <= 1:
            return _all_of(inputs)
        frames, shared = inputs[0].frames, frozenset.intersection(*(each.guard for each in inputs))
        own = [outcome for each in inputs for outcome in each.guard - shared]
        one_each = all(len(each.guard - shared) == 1 for each in inputs)
        if one_each and set(own) == {own[0]._replace(taken=way) for way in range(own[0].ways)}:
            self.joins[node.name] = own
            return Context(frames, shared)
        # Nothing more is known of when this Merge is live, so it becomes a predicate of its own.
        return Context(frames, shared | {Outcome(Ref(node.name, 1), 0, 0, len(frames))})


def _all_of(contexts: Sequence[Context]) -> Context:
    if len(set(contexts)) <= 1:
        return contexts[0] if contexts else ROOT
    frames = max((context.frames for context in contexts), key=len)
    return Context(frames, frozenset().union(*(context.guard for context in contexts)))
