"""What each node is sure to come after. Sets are the bits of an integer, since a step has thousands."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import TypeVar

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode
from tfbridge.bridge.graph.nodes import CONTROL
from tfbridge.translate import Ref

T = TypeVar("T")

ADDITIONS = ("AssignAddVariableOp", "AssignSubVariableOp")
SKIP = "RngReadAndSkip"
_BLIND = (
    kinds.INPUTS | kinds.REFERENCE_VARIABLES | {"Assert", "VarHandleOp", "TruncatedNormal", "Multinomial"}
)
"""Stateful ops that neither see nor change a resource variable."""


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def members(bits: int, of: Sequence[T]) -> Iterator[T]:
    while bits:
        lowest = bits & -bits
        yield of[lowest.bit_length() - 1]
        bits ^= lowest


def is_write(node: ProtoNode) -> bool:
    return kinds.writes_variable(node.op) and RESOURCE in node.input_types()


def has_writes(graph: ProtoGraph) -> bool:
    return any(is_write(node) or any(map(has_writes, node.bodies)) for node in graph.nodes.values())


def changes_variables(node: ProtoNode) -> bool:
    """Whether it writes one or advances a generator, itself or in its bodies."""
    inner = (each for body in node.bodies for each in body.nodes.values())
    return is_write(node) or node.op == SKIP or any(map(changes_variables, inner))


def is_access(node: ProtoNode) -> bool:
    return node.op in ("ReadVariableOp", "VariableShape") or is_write(node)


def dtype_of(access: ProtoNode) -> int:
    """That of the variables which a node reads or writes."""
    return int(access.get("dtype").type or access.get("T").type)


def is_fence(node: ProtoNode) -> bool:
    """Whether the node may see or change any variable, or let another thread do so, as a py_function may."""
    if node.bodies:
        inner = (each for body in node.bodies for each in body.nodes.values())
        return any(is_access(each) or is_fence(each) for each in inner)
    if node.op in kinds.DATAFLOW or node.op in kinds.CALLS:
        return True
    return node.is_stateful and not (node.op in _BLIND or node.op.startswith("Random") or is_access(node))


class Precedence:
    def __init__(self, graph: ProtoGraph, accesses: Iterable[ProtoNode]) -> None:
        self.bit = {node.name: 1 << number for number, node in enumerate(accesses)}
        self.accesses: dict[str, int] = {}
        """For each node, the accesses that it comes after or is."""
        self.fences: dict[str, int] = {}
        """For each node, the fences that it comes after, back to where its loop or branch starts."""
        self.fence_list: list[Ref] = []
        """Each is a node's control output, or the output of a Switch."""
        self._fence_bits: dict[Ref, int] = {}
        self._graph = graph
        self.fence_names = {node.name for node in graph.nodes.values() if is_fence(node)}
        for node in graph.ordered():
            earlier = union(self.accesses[name] for name in graph.forward_sources(node))
            self.accesses[node.name] = earlier | self.bit.get(node.name, 0)
            edges = [*node.inputs, *(Ref(name, CONTROL) for name in node.controls)]
            self.fences[node.name] = 0 if node.op in kinds.DATAFLOW else union(map(self._behind, edges))

    def _behind(self, edge: Ref) -> int:
        if edge.node not in self.fence_names:
            return self.fences[edge.node]
        if self._graph.nodes[edge.node].op not in kinds.SWITCHES:
            edge = Ref(edge.node, CONTROL)
        if edge not in self._fence_bits:
            self._fence_bits[edge] = 1 << len(self.fence_list)
            self.fence_list.append(edge)
        return self.fences[edge.node] | self._fence_bits[edge]

    def fences_after(self, accesses: int) -> int:
        return union(bit for edge, bit in self._fence_bits.items() if self.accesses[edge.node] & accesses)
