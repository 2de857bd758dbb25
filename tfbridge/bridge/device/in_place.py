"""Hands a cluster the variables that it would have read and assigned, so that it writes them in place."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.contexts import Contexts
from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode, types_attr
from tfbridge.bridge.normalize.writes.handles import possible_aliases, shape_of, variable_of
from tfbridge.translate import Ref

UPDATES = "_tfbridge_updates"
"""Pairs of a cluster's result and the input that it is written to. The node gives only its other results."""

_READS = kinds.VARIABLE_READS - kinds.REFERENCE_VARIABLES
_WRITE_NOTHING = _READS | kinds.INPUTS | kinds.DATAFLOW | {"Assert", kinds.ENCAPSULATE}


def updates_of(node: NodeDef) -> dict[int, int]:
    pairs = node.attr[UPDATES].list.i if UPDATES in node.attr else []
    return dict(zip(pairs[::2], pairs[1::2]))


@dataclass(frozen=True)
class _Update:
    result: int
    port: int
    read: ProtoNode
    assign: ProtoNode
    earlier_reads: list[str]
    """Those that the assignment waited for, and the cluster did not."""


class _Order:
    """Which of the nodes with effects each node comes after. Sets are the bits of an integer."""

    def __init__(self, graph: ProtoGraph) -> None:
        nodes = graph.ordered()
        self._marked = [node for node in nodes if node.is_stateful or node.op in kinds.CALLS]
        self.bit = {node.name: 1 << number for number, node in enumerate(self._marked)}
        self.before: dict[str, int] = {}
        for node in nodes:
            sources = graph.forward_sources(node)
            self.before[node.name] = reduce(or_, (self.before[n] | self.bit.get(n, 0) for n in sources), 0)
        self.contexts = Contexts(graph)

    def members(self, bits: int) -> list[ProtoNode]:
        found = []
        while bits:
            found.append(self._marked[bits.bit_length() - 1])
            bits ^= self.bit[found[-1].name]
        return found


def write_in_place(graph: ProtoGraph, fixed_shapes: bool = False) -> None:
    """`fixed_shapes` vouches that no assignment changes a variable's shape, whatever the graph says."""
    assigns = defaultdict(list)
    for node in graph.having(("AssignVariableOp",)):
        maker = graph.nodes[graph.origin(node.inputs[1]).node]
        if maker.op == kinds.ENCAPSULATE and maker.device == node.device:
            assigns[maker.name].append(node)
    if assigns:
        order = _Order(graph)
        found = {
            name: _updates(graph, order, graph.nodes[name], each, fixed_shapes)
            for name, each in assigns.items()
        }
        moves: dict[Ref, Ref] = {}
        for name, updates in found.items():
            moves |= _absorb(graph, graph.nodes[name], updates) if updates else {}
        for node in list(graph.nodes.values()):
            graph.add(replace(node, inputs=tuple(moves.get(ref, ref) for ref in node.inputs)))


def _updates(
    graph: ProtoGraph, order: _Order, cluster: ProtoNode, assigns: list[ProtoNode], fixed_shapes: bool
) -> list[_Update]:
    """The read is put off until the cluster runs, and the assignment brought forward. Nothing may notice."""
    before, own = order.before[cluster.name], order.bit[cluster.name]
    writers = (node for node in order.members(before) if node.op not in _WRITE_NOTHING)
    maybe_overwritten = reduce(or_, (order.before[node.name] for node in writers), 0)
    reads = {}
    for port, ref in enumerate(cluster.inputs[: len(cluster.attr["Targs"].list.type)]):
        read = graph.nodes[graph.origin(ref).node]
        if read.op == "ReadVariableOp" and not order.bit[read.name] & maybe_overwritten:
            reads[graph.origin(read.inputs[0])] = port, read
    variables = [graph.origin(node.inputs[0]) for node in assigns]
    counts = Counter(variable_of(graph, variable) for variable in variables)
    doubtful = possible_aliases(graph, counts).keys() | {each for each, count in counts.items() if count > 1}
    assigned_once = {v: node for v, node in zip(variables, assigns) if variable_of(graph, v) not in doubtful}
    siblings = reduce(or_, (order.bit[node.name] for node in assigned_once.values()), 0)
    updates: dict[int, _Update] = {}
    for variable, assign in assigned_once.items():
        shape = shape_of(graph, variable_of(graph, variable))
        between = order.members(order.before[assign.name] & ~before & ~own & ~siblings)
        if (
            variable in reads
            and (fixed_shapes or (shape is not None and None not in shape))
            and order.contexts.of(assign.name) == order.contexts.of(cluster.name)
            and all(node.op in _READS and not order.before[node.name] & own for node in between)
        ):
            result = graph.origin(assign.inputs[1]).output
            updates.setdefault(result, _Update(result, *reads[variable], assign, [n.name for n in between]))
    return list(updates.values())


def _absorb(graph: ProtoGraph, cluster: ProtoNode, updates: list[_Update]) -> dict[Ref, Ref]:
    """Returns where each of the cluster's old outputs now is."""
    inputs, controls = list(cluster.inputs), list(cluster.controls)
    arguments, results = (list(cluster.attr[name].list.type) for name in ("Targs", "Tout"))
    absorbed = {update.assign.name for update in updates}
    used = {ref for node in graph.nodes.values() if node.name not in absorbed for ref in node.inputs}
    moves = {}
    for update in updates:
        # The read stays, without its data: it gives TensorFlow's own error for a variable that has no value.
        controls += [inputs[update.port].node, *update.earlier_reads]
        inputs[update.port], arguments[update.port] = update.read.inputs[0], RESOURCE
        assign, result = graph.nodes[update.assign.name], Ref(cluster.name, update.result)
        waits = [*assign.sources, cluster.name]
        if result in used:
            name, dtype = graph.fresh(f"{assign.name}/value"), assign.attr["dtype"]
            value = assign.derive(
                name, "ReadVariableOp", assign.inputs[0], controls=[cluster.name], dtype=dtype
            )
            moves[result] = graph.add(value)
            waits.append(name)
        graph.add(assign.derive(assign.name, "NoOp", controls=waits))
    written = {update.result for update in updates}
    kept = [position for position in range(len(results)) if position not in written]
    attr = {
        "Targs": types_attr(arguments),
        "Tout": types_attr(results[position] for position in kept),
        UPDATES: AttrValue(list={"i": [n for update in updates for n in (update.result, update.port)]}),
    }
    graph.add(replace(cluster, inputs=tuple(inputs), controls=tuple(controls), attr={**cluster.attr, **attr}))
    return moves | {Ref(cluster.name, old): Ref(cluster.name, new) for new, old in enumerate(kept)}
