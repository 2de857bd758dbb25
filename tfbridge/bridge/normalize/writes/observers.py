"""Work no longer waits for a write. Whatever could tell that the write has not happened still must."""

from collections.abc import Container, Sequence
from dataclasses import replace

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, alias
from tfbridge.bridge.normalize.writes.precedence import is_write, members, union
from tfbridge.bridge.normalize.writes.stretches import Stretch, Stretches
from tfbridge.translate import Ref


class Observers:
    """They are fences, the variable's other accesses, and the caller."""

    def __init__(self, source: ProtoGraph, stretches: Stretches) -> None:
        self._source, self._stretches = source, stretches
        self._is_function = not source.fetched or bool(source.having(("_Arg", "_Retval")))
        """A function runs all of its targets. Any other graph may be run for any of them."""
        names = [*stretches.precedence.fence_names, *(() if self._is_function else source.targets)]
        self._views = {stretches.precedence.accesses[name] for name in names}

    def see_all_or_none(self, stretch: Stretch) -> bool:
        """Whether no observer comes between two of the writes."""
        if len(stretch.writes) == 1:
            return True
        own, writes = {*stretch.reads, *stretch.writes}, self._stretches.bits(stretch.writes)
        others = (node for v in stretch.chains for node in self._stretches.accesses[v] if node not in own)
        views = [*self._views, *(self._stretches.precedence.accesses[node.name] for node in others)]
        return all(view & writes in (0, writes) for view in views)

    def make_wait(self, graph: ProtoGraph, commits: Sequence[str], forwarded: Container[str]) -> None:
        """Give each observer a control edge from each of the named writes that it used to come after."""
        source, stretches = self._source, self._stretches
        bit = {name: 1 << number for number, name in enumerate(commits)}
        targets, ends, for_caller = set(source.targets), set(source.targets), union(bit.values())
        if self._is_function:
            ends.difference_update(name for node in source.nodes.values() for name in node.sources)
            for_caller = union(bit[name] for name in commits if name not in targets)
        pending: dict[str, int] = {}
        moves: dict[Ref, Ref] = {}
        for node in source.ordered():
            earlier = union(pending[name] for name in source.forward_sources(node))
            is_fence = node.name in stretches.precedence.fence_names
            pending[node.name] = 0 if is_fence else earlier | bit.get(node.name, 0)
            awaited = earlier if is_fence else 0
            if earlier and node.name not in forwarded and node.name in stretches.precedence.bit:
                same = (each for v in stretches.variables[node.name] for each in stretches.accesses[v])
                if not is_write(node) or is_write(graph.nodes[node.name]):
                    awaited |= earlier & union(bit.get(each.name, 0) for each in same)
            _wait(graph, node.name, list(members(awaited, commits)))
            if node.name in ends and (unseen := list(members(earlier & for_caller & ~awaited, commits))):
                if node.name in bit:
                    _wait(graph, node.name, unseen)
                else:
                    moves |= _hold_back(graph, graph.nodes[node.name], unseen)
        graph.redirect(moves)
        if not source.fetched:
            graph.targets += members(for_caller, commits)


def _wait(graph: ProtoGraph, name: str, writes: list[str]) -> None:
    if writes:
        graph.add(replace(graph.nodes[name], controls=(*graph.nodes[name].controls, *writes)))


def _hold_back(graph: ProtoGraph, target: ProtoNode, writes: list[str]) -> dict[Ref, Ref]:
    """Let the caller wait for the writes, and not the target's own work. Returns the moves for `redirect`."""
    name = graph.fresh(f"{target.name}/{target.op}")
    if target.op in ("_Retval", "_DeviceRetval"):
        held = graph.add(alias(target, name, target.inputs, target.input_types(), writes))
        graph.add(replace(target, inputs=(held,)))
        return {}
    if target.op in kinds.INPUTS or is_write(target):
        _wait(graph, target.name, writes)
        return {}
    graph.add(replace(target, name=name))
    types = target.output_types()
    moves = graph.supplant(target, [Ref(name, number) for number in range(len(types))], types, name)
    _wait(graph, target.name, writes)
    return moves
