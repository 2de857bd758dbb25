"""Which values translation must know, since the IR's shapes depend on them.

A loop's trip count and a condition's predicate are among them only where a shape depends on those.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from tfbridge.translate.nodes import ForeignType, Port, Ref, Subgraph, TFNode
from tfbridge.translate.registry import REGISTRY

AT_POSITION = "at_position"
"""An attribute that the bridge adds: the node's `positions` do not change the size of its result."""
MOST_COUNTING_ELEMENTS = 16
"""A loop is not unrolled for the values of a larger tensor."""

_FORWARDS = frozenset({"Identity", "Snapshot", "StopGradient"})
_FILL_VARIANTS = frozenset({"OptionalFromValue", "TensorListPushBack", "TensorListSetItem"})


def branches_of(node: TFNode) -> tuple[Subgraph, ...]:
    if "then_branch" in node.attrs:
        return node.attrs["then_branch"], node.attrs["else_branch"]
    return tuple(node.attrs.get("branches", ()))


def needed_inputs(node: TFNode, needed_outputs: Collection[int] = ()) -> set[int]:
    """The inputs whose values are needed to translate a node and to know `needed_outputs`."""
    return _Needs().inputs(node, needed_outputs)


def needed_ports(subgraph: Subgraph, needed_outputs: Iterable[int] = ()) -> set[int]:
    """As `needed_inputs`, for a subgraph's inputs and then its weights."""
    return _Needs().ports(subgraph, needed_outputs)


def loops_to_unroll(subgraph: Subgraph) -> set[TFNode]:
    """The loops in which a needed value changes from turn to turn, and whose turns can be known."""
    needs = _Needs()
    if any("body" in node.attrs or branches_of(node) for node in subgraph.nodes):
        needs.ports(subgraph, ())
    return needs.unrolled


def invariants(body: Subgraph) -> frozenset[int]:
    """The positions of the variables that a loop's body hands on as they came."""
    return frozenset(at for at, port in enumerate(_handed_on(body)) if port == at)


def _handed_on(subgraph: Subgraph) -> list[int | None]:
    """For each output, the port that it is, if any."""
    ports = {Ref(port.name): at for at, port in enumerate(subgraph.inputs + subgraph.weights)}
    for node in subgraph.nodes:
        for output, position in _forwarded(node).items():
            if position < len(node.inputs) and node.inputs[position] in ports:
                ports[Ref(node.name, output)] = ports[node.inputs[position]]
    return [ports.get(ref) for ref in subgraph.outputs]


def _forwarded(node: TFNode) -> dict[int, int]:
    """By output, the input that it is."""
    if "body" in node.attrs:
        return {at: at for at in invariants(node.attrs["body"])}
    if branches := branches_of(node):
        choices = enumerate(zip(*map(_handed_on, branches)))
        return {at: each[0] + 1 for at, each in choices if each[0] is not None and len(set(each)) == 1}
    if node.op == "IdentityN":
        return {at: at for at in range(len(node.inputs))}
    return {0: 0} if node.op in _FORWARDS else {}


def _gives_variant(node: TFNode, output: int) -> bool:
    types = node.attrs.get("T" if "body" in node.attrs else "Tout")
    if isinstance(types, tuple):
        return output < len(types) and isinstance(types[output], ForeignType)
    return node.op in _FILL_VARIANTS


def _can_count(port: Port) -> bool:
    if isinstance(port.dtype, ForeignType):
        return True
    size = math.prod(math.inf if size is None else size for size in port.shape or ())
    return port.dtype.kind in "biu" and size <= MOST_COUNTING_ELEMENTS


class _Needs:
    """`changing` are the positions of what differs from turn to turn of a loop that is not unrolled.

    No signature can hold what follows from them, so nothing is needed for its sake.
    """

    def __init__(self) -> None:
        self.unrolled: set[TFNode] = set()

    def ports(self, subgraph: Subgraph, outputs: Iterable[int], changing: Collection[int] = ()) -> set[int]:
        ports = subgraph.inputs + subgraph.weights
        changes = _following_from(subgraph, {Ref(ports[at].name) for at in changing})
        needed: dict[str, set[int]] = defaultdict(set)

        def need(refs: Iterable[Ref]) -> None:
            for ref in refs:
                if not changes(ref):
                    needed[ref.node].add(ref.output)

        need(subgraph.outputs[number] for number in outputs)
        for node in reversed(subgraph.nodes):
            own = [at for at, ref in enumerate(node.inputs) if changes(ref)] if changing else []
            need(node.inputs[at] for at in self.inputs(node, needed.get(node.name, ()), own))
        return {at for at, port in enumerate(ports) if port.name in needed}

    def inputs(self, node: TFNode, outputs: Collection[int], changing: Collection[int] = ()) -> set[int]:
        if "body" in node.attrs:
            return self._of_loop(node, outputs, changing)
        if branches := branches_of(node):
            inside, same = [at - 1 for at in changing if at], _forwarded(node)
            chooses = any(at not in same and not _gives_variant(node, at) for at in outputs)
            ports = (port + 1 for branch in branches for port in self.ports(branch, outputs, inside))
            return {*ports, 0} if chooses else set(ports)
        registration = REGISTRY[node.op]
        on_host = set(registration.host_inputs) - set(
            registration.positions if AT_POSITION in node.attrs else ()
        )
        return {
            position
            for position, name in enumerate(registration.input_names(len(node.inputs)))
            if name in on_host or (outputs and name not in registration.shape_inputs)
        }

    def _of_loop(self, node: TFNode, outputs: Collection[int], changing: Collection[int]) -> set[int]:
        cond, body = node.attrs["cond"], node.attrs["body"]
        ports = body.inputs + body.weights
        moving = {at for at, port in enumerate(ports) if not isinstance(port.dtype, ForeignType)}
        moving -= invariants(body)
        trial = _Needs()
        needed = trial._through_turns(body, trial.ports(cond, ()).union(outputs), ())
        if not moving.isdisjoint(needed):
            needed = trial._through_turns(body, needed | trial.ports(cond, [0]), ())
            if needed.isdisjoint(changing) and all(_can_count(ports[at]) for at in needed):
                self.unrolled |= trial.unrolled | {node}
                return needed
        elif not changing:
            self.unrolled |= trial.unrolled
            return needed
        moving.update(changing)
        return self._through_turns(body, self.ports(cond, (), moving).union(outputs), moving) - moving

    def _through_turns(self, body: Subgraph, needed: set[int], changing: Collection[int]) -> set[int]:
        needed = needed.difference(changing)
        while more := self.ports(body, needed, changing) - needed:
            needed |= more
        return needed


def _following_from(subgraph: Subgraph, sources: set[Ref]) -> Callable[[Ref], bool]:
    """Whether a tensor's elements depend on those of `sources`. A list may hold others beside such."""
    readers: dict[str, TFNode] = {}

    def follows(ref: Ref) -> bool:
        if (node := readers.get(ref.node)) is None:
            return ref in sources
        position = _forwarded(node).get(ref.output)
        return not _gives_variant(node, ref.output) if position is None else follows(node.inputs[position])

    for node in subgraph.nodes if sources else ():
        registration = REGISTRY[node.op]
        operands = zip(registration.input_names(len(node.inputs)), node.inputs)
        if any(name not in registration.shape_inputs and follows(ref) for name, ref in operands):
            readers[node.name] = node
    return follows
