"""Which values translation must know, since the IR's shapes or the path through a loop depend on them."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from tfbridge.translate.nodes import Subgraph, TFNode
from tfbridge.translate.registry import REGISTRY

AT_POSITION = "at_position"
"""An attribute that the bridge adds: the node's `positions` do not change the size of its result."""


def branches_of(node: TFNode) -> tuple[Subgraph, ...]:
    if "then_branch" in node.attrs:
        return node.attrs["then_branch"], node.attrs["else_branch"]
    return tuple(node.attrs.get("branches", ()))


def needed_inputs(node: TFNode, needed_outputs: Collection[int] = ()) -> set[int]:
    """The inputs whose values are needed to translate a node and to know `needed_outputs`."""
    if "body" in node.attrs:
        needed = needed_ports(node.attrs["cond"], [0]).union(needed_outputs)
        while more := needed_ports(node.attrs["body"], needed) - needed:
            needed |= more
        return needed
    if branches := branches_of(node):
        return {0}.union(port + 1 for branch in branches for port in needed_ports(branch, needed_outputs))
    registration = REGISTRY[node.op]
    on_host = set(registration.host_inputs) - set(registration.positions if AT_POSITION in node.attrs else ())
    return {
        position
        for position, name in enumerate(registration.input_names(len(node.inputs)))
        if name in on_host or (needed_outputs and name not in registration.shape_inputs)
    }


def needed_ports(subgraph: Subgraph, needed_outputs: Iterable[int] = ()) -> set[int]:
    """As `needed_inputs`, for a subgraph's inputs and then its weights."""
    needed: dict[str, set[int]] = defaultdict(set)
    for number in needed_outputs:
        needed[subgraph.outputs[number].node].add(subgraph.outputs[number].output)
    for node in reversed(subgraph.nodes):
        for position in needed_inputs(node, needed.get(node.name, ())):
            needed[node.inputs[position].node].add(node.inputs[position].output)
    return {i for i, port in enumerate(subgraph.inputs + subgraph.weights) if port.name in needed}
