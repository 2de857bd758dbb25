"""Moves nodes between a closed graph and the graph around it.

A region is a body or a branch in open form: its nodes read the outer values themselves.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tfbridge.ir import Builder, Case, Constant, Control, Graph, Iota, Node, Result, TensorType, Value, View
from tfbridge.passes.engine.dead_code import remove_dead_code
from tfbridge.passes.engine.rebuild import Copies, rebuild
from tfbridge.passes.simplify.constants import FOLDING_LIMIT


@dataclass(frozen=True)
class Region:
    nodes: Sequence[Node]
    outputs: Sequence[Value]
    ports: Sequence[Value] = ()
    """The Parameters among the nodes that are to be the first inputs."""
    replacements: Mapping[Value, Value] = field(default_factory=dict)
    stored: Callable[[TensorType], TensorType] = lambda type: type
    """The type that a node has in the closed graph."""


def splice(b: Builder, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
    """Copy a graph's nodes into `b`, given its inputs and then its weights, and return its outputs."""
    copies = dict(zip([*graph.inputs, *graph.weights], arguments, strict=True))
    for node in graph.nodes:
        if node not in copies:
            copies[node] = Node(node.op, tuple(copies[x] for x in node.inputs), node.type, node.origins)
            b.nodes.append(copies[node])
    return [copies[value] for value in graph.outputs]


def enclose(regions: Sequence[Region]) -> tuple[list[Graph], list[Value]]:
    """A closed graph for each region, and the outer values that all of them take after their ports."""
    enclosures = [_Enclosure(region) for region in regions]
    operands = list(dict.fromkeys(value for each in enclosures for value in each.captured))
    return [each.graph(operands) for each in enclosures], operands


def emit_case(b: Builder, index: Value, branches: Sequence[Region]) -> list[Value]:
    graphs, operands = enclose(branches)
    return b.control(Case(tuple(graphs)), index, operands)


class _Enclosure:
    def __init__(self, region: Region) -> None:
        self._region, self._inside, self._b = region, set(region.nodes), Builder()
        self._copies: dict[Value, Value] = {}
        self.captured: dict[Value, Value] = {}
        for node in (*region.nodes, *region.outputs):
            self._copy(node)

    def graph(self, operands: Sequence[Value]) -> Graph:
        ports = [self._copies[port] for port in self._region.ports]
        ports += [
            self.captured.get(x) or self._b.parameter("unused", self._region.stored(x.type)) for x in operands
        ]
        return remove_dead_code(self._b.finish(ports, [self._copies[x] for x in self._region.outputs]))

    def _copy(self, value: Value) -> None:
        copies, pending = self._copies, [value]
        while pending:
            node = pending.pop()
            if node in copies:
                continue
            replacement = self._region.replacements.get(node)
            if not replacement and node not in self._inside and not _is_free(node):
                copies[node] = self.captured[node] = self._b.parameter(
                    "outer", self._region.stored(node.type)
                )
            elif missing := [x for x in ([replacement] if replacement else node.inputs) if x not in copies]:
                pending += [node, *reversed(missing)]
            elif replacement:
                copies[node] = copies[replacement]
            else:
                type = self._region.stored(node.type)
                copies[node] = Node(node.op, tuple(copies[x] for x in node.inputs), type, node.origins)
                self._b.nodes.append(copies[node])


def _is_free(node: Node) -> bool:
    """Whether a graph does better to make an outer value itself than to read it."""
    return isinstance(node.op, View | Iota) or (isinstance(node.op, Constant) and node.size <= FOLDING_LIMIT)


Results = Sequence[Value] | Mapping[int, Value]


def rebuild_controls(graph: Graph, build: Callable[[Builder, Node, list[Value]], Results | None]) -> Graph:
    """`build` gets each old While and Case with its new operands. It gives the results, or None to copy."""
    if not has_controls(graph):
        return graph
    results: dict[Node, Results] = {}

    def build_node(b: Builder, node: Node, copies: Copies) -> Value | None:
        if isinstance(node.op, Result) and node.inputs[0] in results:
            return results[node.inputs[0]][node.op.position]
        if isinstance(node.op, Control):
            built = build(b, node, [copies[x] for x in node.inputs])
            if built is not None:
                results[node] = built
                return b.constant(True)
        return None

    return rebuild(graph, build_node)


def has_controls(graph: Graph) -> bool:
    return any(isinstance(node.op, Control) for node in graph.nodes)
