"""Lifts clusters out of a graph, and wires one node in the place of each."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tfbridge.bridge.cluster import encapsulate
from tfbridge.bridge.cluster.updates import replaced_args, sole_assignments, updated_reads
from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, alias
from tfbridge.bridge.graph.nodes import CONTROL
from tfbridge.bridge.graph.shapes import port_for
from tfbridge.bridge.graph.subgraphs import to_subgraph
from tfbridge.runtime.options import Options
from tfbridge.translate import Ref, Subgraph

_ANCHOR_PREFIX = "ConstantFoldingCtrl/"
_SAME_BUFFER = ("Identity", "Enter")


@dataclass(frozen=True)
class Extracted:
    """A cluster as a graph of its own. The refs name tensors of the normalised graph."""

    name: str
    members: list[ProtoNode]
    graph: ProtoGraph
    args: list[Ref]
    weights: list[Ref]
    controls: list[str]
    updates: dict[int, str]
    """As `Subgraph.updates`."""

    def subgraph(self) -> Subgraph:
        return replace(to_subgraph(self.graph, self.graph.arguments[len(self.args) :]), updates=self.updates)


def extract(graph: ProtoGraph, groups: list[list[ProtoNode]]) -> tuple[list[Extracted], set[str]]:
    """The clusters, and the members of theirs that TensorFlow also keeps because they cost it nothing."""
    home = {node.name: number for number, members in enumerate(groups) for node in members}
    # A constant, or an input passed straight through, need not cross to the device and back.
    trivial: set[str] = set()
    for node in (node for members in groups for node in members):
        sources = (ref.node for ref in node.inputs)
        if node.op in ("Const", "Identity") and all(
            n in trivial or home.get(n) != home[node.name] for n in sources
        ):
            trivial.add(node.name)

    wanted = [ref for n in graph.nodes.values() for ref in n.inputs if home.get(ref.node) != home.get(n.name)]
    wanted += graph.results
    for name in sorted(graph.fetched):
        wanted += [Ref(name, i) for i in range(len(graph.nodes[name].output_types()) if name in home else 0)]
    results: list[dict[Ref, None]] = [{} for _ in groups]
    shared: set[str] = set()
    for ref in wanted:
        if ref.node in trivial and ref.node not in shared:
            shared.add(ref.node)
            wanted += graph.nodes[ref.node].inputs
        elif ref.node in home and ref.node not in trivial:
            results[home[ref.node]][ref] = None
    clusters = [_without_idle(graph, members, trivial) for members in groups]
    updated, assignments = updated_reads(graph), sole_assignments(graph)
    return [_lift(graph, *pair, updated, assignments) for pair in zip(clusters, results)], shared


def _without_idle(graph: ProtoGraph, members: list[ProtoNode], trivial: set[str]) -> list[ProtoNode]:
    """Keep only the ordering of trivial members that no other member reads."""
    read: set[str] = set()
    kept = []
    for node in reversed(members):
        # Only a data edge says which way a Switch must have gone.
        is_pivot = any(graph.nodes[ref.node].op in kinds.SWITCHES for ref in node.inputs)
        if node.name in trivial and node.name not in read and not is_pivot:
            node = node.derive(node.name, "NoOp", controls=node.sources)
        read.update(ref.node for ref in node.inputs)
        kept.append(node)
    return kept[::-1]


def _lift(
    graph: ProtoGraph,
    members: list[ProtoNode],
    results: Iterable[Ref],
    updated: set[str],
    assignments: dict[Ref, Ref],
) -> Extracted:
    """Small constants are copied in. Every other tensor from outside becomes an argument or a weight."""
    names = {node.name for node in members}
    inside = ProtoGraph.of(members)
    stand_ins: dict[Ref, Ref] = {}
    args: list[Ref] = []
    weights: list[Ref] = []
    controls = [name for node in members for name in node.controls if name not in names]
    for ref, dtype in _entering(members, names).items():
        source = graph.nodes[ref.node]
        if kinds.is_small_constant(source):
            stand_ins[ref] = inside.add(replace(source, name=inside.fresh(source.name), controls=()))
            # The copy waits for nothing, so the cluster must wait for the original.
            controls += [source.name] if source.controls else []
        else:
            name = inside.fresh(f"{ref.node}_{ref.output}" if ref.output else ref.node)
            stand_ins[ref] = inside.add(port_for(graph, ref, name, dtype))
            (weights if _is_steady_weight(graph, ref, updated) else args).append(ref)

    for node in members:
        inputs = tuple(stand_ins.get(ref, ref) for ref in node.inputs)
        inside.add(replace(node, inputs=inputs, controls=tuple(c for c in node.controls if c in names)))
    inside.arguments = [stand_ins[ref].node for ref in args + weights]
    inside.results = list(results)
    inside.targets = _unread(members, inside.results)

    # A data edge already orders the cluster after its source.
    read = {ref.node for ref in args + weights}
    controls = [name for name in dict.fromkeys(controls) if name not in read]
    replaced = replaced_args(graph, assignments, args, inside.results)
    updates = {result: inside.arguments[arg] for result, arg in replaced.items()}
    return Extracted(graph.fresh("tfbridge_cluster"), members, inside, args, weights, controls, updates)


def _entering(members: list[ProtoNode], names: set[str]) -> dict[Ref, int]:
    """The tensors that the members read from outside, with their dtypes, in the order of first use."""
    readers = (node for node in members if any(ref.node not in names for ref in node.inputs))
    typed = (pair for node in readers for pair in zip(node.inputs, node.input_types()))
    return {ref: dtype for ref, dtype in typed if ref.node not in names}


def _is_steady_weight(graph: ProtoGraph, ref: Ref, updated: set[str]) -> bool:
    origin = graph.nodes[graph.origin(ref, _SAME_BUFFER).node]
    return kinds.is_weight(origin) and origin.name not in updated


def _unread(members: list[ProtoNode], results: list[Ref]) -> list[str]:
    """The members that nothing inside waits for. They must still run, since they may fail."""
    used = {name for node in members for name in node.sources} | {ref.node for ref in results}
    return [node.name for node in members if node.name not in used]


def substitute(
    source: ProtoGraph, clusters: list[Extracted], shared: set[str], options: Options
) -> ProtoGraph:
    """The graph with an encapsulate node for each cluster."""
    graph = source.copy()
    targets = set(graph.targets)
    moves: dict[Ref, Ref] = {}
    for cluster in clusters:
        attr = encapsulate.encode(cluster.graph, len(cluster.weights), options, cluster.updates)
        inputs = (*cluster.args, *cluster.weights)
        graph.add(
            ProtoNode(
                cluster.name, encapsulate.OP, inputs, tuple(cluster.controls), attr, cluster.members[0].device
            )
        )
        moves |= {ref: Ref(cluster.name, number) for number, ref in enumerate(cluster.graph.results)}
        for node in cluster.members:
            if node.name in shared:
                continue
            moves[Ref(node.name, CONTROL)] = Ref(cluster.name, CONTROL)
            del graph.nodes[node.name]
            if node.name in targets:
                types = node.output_types() if node.name in graph.fetched else []
                outputs = [Ref(node.name, number) for number in range(len(types))]
                graph.add(alias(node, node.name, outputs, types, [] if outputs else [cluster.name]))
    for ref in dict.fromkeys(source.origin(ref, _SAME_BUFFER) for each in clusters for ref in each.weights):
        _read_without_copy(graph, graph.nodes[ref.node])
    graph.redirect(moves | _rename_anchors(graph))
    graph.prune()
    return graph


def _rename_anchors(graph: ProtoGraph) -> dict[Ref, Ref]:
    """Grappler hangs a branch's constants on an Identity of the Switch, which it finds again by name.

    Once a cluster has taken one of the pair, its next round folds the Switch anew, makes the other Identity
    wait for itself, and may crash on that cycle.
    """
    moves: dict[Ref, Ref] = {}
    for node in graph.having(("Identity",)):
        if node.name.startswith(_ANCHOR_PREFIX) and node.name not in graph.targets:
            name = graph.fresh(f"anchor/{node.name}")
            graph.add(replace(node, name=name))
            moves |= graph.supplant(node, [Ref(name)], node.output_types(), name)
    return moves


def _read_without_copy(graph: ProtoGraph, read: ProtoNode) -> None:
    """After a sparse access TensorFlow copies a variable on every read, which looks like a new weight."""
    if read.op == "ReadVariableOp" and all(
        graph.nodes.get(c, read).op != "DisableCopyOnRead" for c in read.controls
    ):
        name = graph.fresh(f"{read.name}/DisableCopyOnRead")
        graph.add(read.derive(name, "DisableCopyOnRead", *read.inputs, controls=read.controls))
        graph.add(replace(read, controls=(name,)))
