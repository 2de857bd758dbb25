"""Raises the Switch and Merge nodes of a lowered condition back to an If or a Case."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.contexts import Contexts, Outcome
from tfbridge.bridge.graph.graph import BOOL, ProtoGraph, ProtoNode, alias, placeholder, type_attr, types_attr
from tfbridge.bridge.normalize.writes.precedence import changes_variables, is_access
from tfbridge.translate import Ref


def raise_conditions(graph: ProtoGraph, keep: Container[str]) -> bool:
    """Raise the innermost conditions, and say whether there were any. Pruning removes what they replace."""
    if not graph.having(kinds.MERGES) or graph.having(kinds.HAS_VALUE):
        return False
    contexts = Contexts(graph)
    indexed = {ref.node for node in graph.nodes.values() for ref in node.inputs if ref.output}
    writing = {
        each.predicate
        for node in filter(changes_variables, graph.nodes.values())
        for each in contexts.of(node.name).guard
    }
    # Merges with as many Merges before them cannot depend on each other, so one node may stand for them.
    # A write must not be copied, so there only the Merges of its own predicate count.
    stages = {each: _stages(graph, contexts, each) for each in [None, *writing]}
    groups = defaultdict(list)
    for node in graph.ordered():
        outcomes = contexts.joins.get(node.name)
        if outcomes and node.op == "Merge" and len(outcomes) == outcomes[0].ways and node.name not in indexed:
            stage = stages.get(outcomes[0].predicate, stages[None])[node.name]
            groups[outcomes[0].predicate, contexts.of(node.name), stage].append(node)
    blocked = {key[:2] for key, merges in groups.items() if any(merge.name in keep for merge in merges)}
    for condition in {key[:2] for key in groups}:
        parts = [merges for key, merges in groups.items() if key[:2] == condition]
        if condition[0] in writing and not _is_closed(graph, contexts, parts):
            blocked.add(condition)
    raised = [_raise(graph, contexts, merges) for key, merges in groups.items() if key[:2] not in blocked]
    for node in (node for nodes in raised for node in nodes):
        graph.add(node)
    return any(raised)


def _stages(graph: ProtoGraph, contexts: Contexts, predicate: Ref | None) -> dict[str, int]:
    """For each node, the most Merges on a path up to it: those of one predicate, or of any."""
    stages: dict[str, int] = {}
    for node in graph.ordered():
        outcomes = contexts.joins.get(node.name)
        counts = outcomes is not None and predicate in (None, outcomes[0].predicate)
        stages[node.name] = max((stages[name] for name in graph.forward_sources(node)), default=0) + counts
    return stages


def _is_closed(graph: ProtoGraph, contexts: Contexts, parts: list[list[ProtoNode]]) -> bool:
    """Whether these Merges are the only way out of their branches, and no two parts share an effect."""
    outcomes, names = set(contexts.joins[parts[0][0].name]), {merge.name for part in parts for merge in part}
    inside = {name for name in graph.nodes if not outcomes.isdisjoint(contexts.of(name).guard)}
    exits = {
        n.name for n in graph.nodes.values() if n.name not in inside and not inside.isdisjoint(n.sources)
    }
    effects = [
        name
        for part in parts
        for name, node in graph.ancestors(
            (source for merge in part for source in merge.sources), lambda node: node.name not in inside
        ).items()
        if name in inside and (is_access(node) or changes_variables(node))
    ]
    return exits <= names and inside.isdisjoint(graph.targets) and len(set(effects)) == len(effects)


class _Branches:
    """Copies branches out of the graph, and gathers what they take from outside."""

    def __init__(self, graph: ProtoGraph, contexts: Contexts) -> None:
        self.graph, self.contexts = graph, contexts
        self.arguments: dict[Ref, ProtoNode] = {}
        self.controls: list[str] = []
        self.switches: list[ProtoNode] = []

    def copy(
        self, outcome: Outcome, results: list[Ref], types: list[int], waits: list[str]
    ) -> ProtoGraph | None:
        def is_outside(name: str) -> bool:
            return outcome not in self.contexts.of(name).guard

        def bind(ref: Ref, enum: int) -> Ref:
            if not is_outside(ref.node):
                return ref
            source = self.graph.nodes[ref.node]
            if source.op in kinds.SWITCHES and self.contexts.outcome(ref) == outcome:
                ref = source.inputs[0]
                self.controls += source.controls
                self.switches.append(source)
            if ref not in self.arguments:
                self.arguments[ref] = placeholder(self.graph.fresh(f"{ref.node}/argument"), enum)
            return Ref(self.arguments[ref].name)

        roots = [*(ref.node for ref in results), *waits]
        found = self.graph.ancestors(roots, lambda node: is_outside(node.name))
        inside = [node for node in found.values() if not is_outside(node.name)]
        # An op with other effects must not be copied, and one that is not known has no types to bind.
        if any(node.op in kinds.DATAFLOW or not _is_copyable(node) for node in inside):
            return None
        body = ProtoGraph({}, [n.name for n in inside if n.op == "Assert" or n.bodies or n.name in waits])
        for node in reversed(inside):
            self.controls += filter(is_outside, node.controls)
            controls = tuple(name for name in node.controls if not is_outside(name))
            body.add(
                replace(node, inputs=tuple(map(bind, node.inputs, node.input_types())), controls=controls)
            )
        body.results = list(map(bind, results, types))
        return body


def _is_copyable(node: ProtoNode) -> bool:
    is_known = node.op == "Assert" or is_access(node) or changes_variables(node)
    return is_known or bool(node.bodies) or not node.is_stateful


def _raise(graph: ProtoGraph, contexts: Contexts, merges: list[ProtoNode]) -> list[ProtoNode]:
    """The nodes that replace a group of Merges; none if a branch cannot be lifted out."""
    outcomes = sorted(contexts.joins[merges[0].name])
    types = [merge.attr["T"].type for merge in merges]
    # A Merge waits for its control inputs, dead or alive. That is how it awaits the effects of a branch.
    awaited = {name: contexts.of(name).guard for merge in merges for name in merge.controls}
    outer = {name for name, guard in awaited.items() if guard.isdisjoint(outcomes)}
    if not all(awaited[name] <= contexts.of(merges[0].name).guard for name in outer):
        return []
    branches, bodies = _Branches(graph, contexts), []
    for outcome in outcomes:
        results = [merge.inputs[contexts.joins[merge.name].index(outcome)] for merge in merges]
        waits = [name for name, guard in awaited.items() if outcome in guard]
        if (body := branches.copy(outcome, results, types, waits)) is None:
            return []
        bodies.append(body)
    for body in bodies:
        body.arguments = [body.add(argument).node for argument in branches.arguments.values()]
    attr = {
        "Tin": types_attr(each.attr["dtype"].type for each in branches.arguments.values()),
        "Tout": types_attr(types),
    }
    # A Switch's own predicate input, unlike its origin, waits for all that the condition waited for.
    switch = branches.switches[0]
    op = "Case" if switch.op == "_SwitchN" else "If"
    if op == "If":
        attr["Tcond"] = type_attr(BOOL)
        bodies.reverse()
    name = graph.fresh(f"{merges[0].name}/{op}")
    controls = [*branches.controls, *(each.inputs[1].node for each in branches.switches)]
    node = (
        merges[0]
        .provisional()
        .derive(name, op, switch.inputs[1], *branches.arguments, controls=controls, **attr)
    )
    outputs = [
        alias(merge, merge.name, [Ref(name, i)], [types[i]], (c for c in merge.controls if c in outer))
        for i, merge in enumerate(merges)
    ]
    return [replace(node, bodies=tuple(bodies)), *outputs]
