"""What the picture shows. A box for each op would bury a real model, so there is one for each kernel."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tfbridge.cli.models import Model
from tfbridge.cli.models.base import Dataflow, Placed, PlacedCluster
from tfbridge.cli.terminal import format_bytes, plural
from tfbridge.translate import Subgraph, TFNode

_READS_NO_DATA = ("Shape", "ShapeN", "Size", "Rank")


@dataclass(eq=False)
class Box:
    kind: str
    """A kernel's kind, or "input", "output" or "fallback"."""
    title: str
    ops: dict[str, str] = field(default_factory=dict)
    """The type of each of its TF nodes, by name."""
    caption: str = ""
    facts: list[str] = field(default_factory=list)
    cluster: str | None = None
    sources: dict["Box", None] = field(default_factory=dict)


def make_boxes(model: Model, placed: Placed, input_types: Mapping[str, str]) -> list[Box]:
    dataflow = model.dataflow()
    inputs = [Box("input", name, caption=type) for name, type in input_types.items()]
    inner_ops = {inner.name: inner.op for node in dataflow.nodes for inner in _inner_nodes(node)}
    work = [box for cluster in placed.clusters for box in _cluster_boxes(cluster, inner_ops)]
    for each in placed.fallbacks:
        crossing = f"{format_bytes(each.bytes_crossing)} over PCIe"
        facts = [f"TensorFlow runs it: {each.reason}.", f"It sends {crossing} in each call."]
        work.append(Box("fallback", "TensorFlow", {each.node: each.op}, crossing, facts))
    outputs = [Box("output", name) for name in model.output_names]
    _connect(dataflow, inputs, work, outputs)
    return [*inputs, *work, *outputs]


def _bodies(node: TFNode) -> Iterator[Subgraph]:
    for value in node.attrs.values():
        for each in value if isinstance(value, tuple) else [value]:
            if isinstance(each, Subgraph):
                yield each


def _inner_nodes(node: TFNode) -> Iterator[TFNode]:
    for body in _bodies(node):
        for inner in body.nodes:
            yield inner
            yield from _inner_nodes(inner)


def _cluster_boxes(cluster: PlacedCluster, inner_ops: Mapping[str, str]) -> list[Box]:
    """The steps of an unrolled loop share their boxes."""
    plan = cluster.plan
    if plan is None or not plan.kernels:
        facts = [f"No plan: {cluster.problem}" if cluster.problem else "It launches no kernel."]
        return [Box("unplanned", "no kernel", cluster.ops, facts=facts, cluster=cluster.name)]
    types = {name: op for name, op in inner_ops.items() if op not in ("Const", "Identity")} | cluster.ops
    positions: dict[tuple[str, tuple[str, ...]], list[int]] = {}
    for position, kernel in enumerate(plan.kernels):
        positions.setdefault((kernel.kind, kernel.tf_nodes), []).append(position)
    box_of: dict[int, Box] = {}
    for (kind, tf_nodes), launches in positions.items():
        moved = format_bytes(sum(plan.kernels[position].bytes_moved for position in launches))
        operations = sum(plan.kernels[position].operations for position in launches)
        title = f"{launches[0] + 1}. {kind}" + (f" x{len(launches)}" if len(launches) > 1 else "")
        box = Box(kind, title, {n: types[n] for n in tf_nodes if n in types}, moved, cluster=cluster.name)
        box.facts.append(f"In {cluster.name}. It moves {moved}.")
        box.facts += [f"Its products take {plural(operations, 'operation')}."] if operations else []
        box.facts += [f"It runs in {x.kind} {x.tf_node}." for x in plan.kernels[launches[0]].within]
        box_of |= dict.fromkeys(launches, box)
    for position, kernel in enumerate(plan.kernels):
        box_of[position].sources |= {
            box_of[s]: None for s in kernel.sources if box_of[s] is not box_of[position]
        }
    first_with = {kernel.tf_nodes[0]: box_of[p] for p, kernel in enumerate(plan.kernels) if kernel.tf_nodes}
    for refusal in dict.fromkeys(plan.refusals):
        if len(refusal.tf_nodes) == 2 and (later := first_with.get(refusal.tf_nodes[1])):
            later.facts.append(f"Not fused with the kernel of {refusal.tf_nodes[0]}: {refusal.reason}.")
    return list(dict.fromkeys(box_of.values()))


def _connect(dataflow: Dataflow, inputs: list[Box], work: list[Box], outputs: list[Box]) -> None:
    """Add the edges that enter and leave clusters. Those inside one follow the kernels' own buffers."""
    holders: dict[str, list[Box]] = {}
    for box in work:
        for name in box.ops:
            holders.setdefault(name, []).append(box)
    origins = {name: _Origin([box]) for name, box in zip(dataflow.inputs, inputs)}
    _follow([node for node in dataflow.nodes if node.name not in origins], origins, holders)
    for box, ref in zip(outputs, dataflow.outputs):
        box.sources |= dict.fromkeys(origins[ref.node].makers if ref.node in origins else ())


@dataclass(frozen=True)
class _Origin:
    """Where the value of a TF node comes from."""

    makers: list[Box]
    entering: list[Box] = field(default_factory=list)
    """The boxes outside its cluster that the node reads."""


def _follow(nodes: Sequence[TFNode], origins: dict[str, _Origin], holders: Mapping[str, list[Box]]) -> None:
    for node in nodes:
        read = [origins.get(ref.node, _Origin([])) for ref in node.inputs]
        for body in _bodies(node):
            # A condition's branches take all of its inputs but the first.
            ports = reversed(body.inputs + body.weights)
            _follow(body.nodes, {port.name: origin for port, origin in zip(ports, reversed(read))}, holders)
        own = holders.get(node.name, [])
        inner = [box for each in _inner_nodes(node) for box in holders.get(each.name, ())]
        if not own and not inner:
            if node.op not in _READS_NO_DATA:
                makers = dict.fromkeys(box for origin in read for box in origin.makers)
                entering = dict.fromkeys(box for origin in read for box in origin.entering)
                origins[node.name] = _Origin(list(makers), list(entering))
            continue
        # Several kernels hold a node if each works out its value for itself.
        reached = [_enter(box, read) for box in own]
        origins[node.name] = _Origin((own or inner)[-1:], reached[-1] if own else [])


def _enter(box: Box, read: Sequence[_Origin]) -> list[Box]:
    """Link a box to what one of its nodes reads from outside the cluster."""
    entering: dict[Box, None] = {}
    for origin in read:
        inside = [m for m in origin.makers if box.cluster is not None and m.cluster == box.cluster]
        entering |= {maker: None for maker in origin.makers if maker not in inside}
        if inside and not any(maker is box or maker in box.sources for maker in inside):
            # No buffer links the two kernels, so the value is a view of what entered.
            entering |= dict.fromkeys(origin.entering)
    box.sources |= entering
    return list(entering)
