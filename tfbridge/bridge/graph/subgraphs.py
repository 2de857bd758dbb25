"""Turns normalised graphs into the subgraphs that translators take."""

from collections.abc import Iterable, Mapping, Sequence

from tfbridge.bridge.graph import kinds, scopes
from tfbridge.bridge.graph.graph import STRING, VARIANT, ProtoGraph, ProtoNode
from tfbridge.bridge.graph.library import body_attrs
from tfbridge.bridge.graph.nodes import to_array, to_attrs, to_dtype, to_shape
from tfbridge.bridge.graph.positions import is_at_position
from tfbridge.translate import Port, Ref, Subgraph, TFNode
from tfbridge.translate.host_values import AT_POSITION


def passes_list_on(node: ProtoNode) -> bool:
    return node.op == "Identity" and node.attr["T"].type == VARIANT


def is_untranslated(node: ProtoNode) -> bool:
    """Whether a cluster may hold the node although no translator sees it."""
    is_message = node.op == "Const" and node.attr["dtype"].type == STRING
    return node.op == "NoOp" or is_message or passes_list_on(node)


def to_plain(node: ProtoNode, nodes: Mapping[str, ProtoNode]) -> TFNode:
    """The node for a translator: bodies as subgraphs, an Assert's constant strings as its message."""
    attrs, inputs = to_attrs(node), node.inputs
    if node.bodies:
        bodies = tuple(map(to_subgraph, node.bodies))
        attrs |= {"branches": bodies} if node.op in kinds.CASES else dict(zip(body_attrs(node), bodies))
    elif node.op == "Assert":
        parts, types, kept = [""], [], [inputs[0]]
        for ref, enum in zip(inputs[1:], node.input_types()[1:]):
            if enum == STRING and (source := nodes[ref.node]).op == "Const":
                parts[-1] += f" [{' '.join(to_array(source.attr['value'].tensor).flat)}]"
            else:
                parts[-1] += " "
                parts.append("")
                types.append(to_dtype(enum))
                kept.append(ref)
        attrs, inputs = attrs | {"message": tuple(parts), "T": tuple(types)}, tuple(kept)
    elif is_at_position(node, nodes):
        attrs[AT_POSITION] = True
    return TFNode(node.name, node.op, inputs, attrs)


def to_subgraph(graph: ProtoGraph, weights: Sequence[str] = ()) -> Subgraph:
    """The graph's arguments become the inputs, except for those named in `weights`."""
    lists: dict[Ref, Ref] = {}
    names = _plain_names(graph)

    def resolved(refs: Iterable[Ref]) -> tuple[Ref, ...]:
        return tuple(lists.get(ref) or Ref(names.get(ref.node, ref.node), ref.output) for ref in refs)

    arguments = set(graph.arguments)
    nodes = []
    for node in graph.ordered():
        if passes_list_on(node):
            lists[Ref(node.name)] = resolved(node.inputs)[0]
        elif node.name not in arguments and not is_untranslated(node):
            plain = to_plain(node, graph.nodes)
            nodes.append(
                TFNode(names.get(node.name, node.name), node.op, resolved(plain.inputs), plain.attrs)
            )
    ports = {name: _to_port(graph.nodes[name]) for name in graph.arguments}
    weight_ports = tuple(ports.pop(name) for name in weights)
    return Subgraph(tuple(ports.values()), tuple(nodes), resolved(graph.results), weight_ports)


def _plain_names(graph: ProtoGraph) -> dict[str, str]:
    """Errors and profiles name nodes as the user does, wherever that leaves the names distinct."""
    taken, arguments, names = set(graph.nodes), set(graph.arguments), {}
    for name in graph.nodes:
        if name not in arguments and (plain := scopes.plain_name(name)) not in taken:
            taken.add(plain)
            names[name] = plain
    return names


def _to_port(node: ProtoNode) -> Port:
    shape = to_shape(node.attr["shape"].shape) if "shape" in node.attr else None
    return Port(node.name, to_dtype(node.attr["dtype"].type), shape)
