"""Finds the variables that a graph changes each time that it runs, as a training step does.

Such a variable is an ordinary input of its cluster. As a weight it would be uploaded just as often, and
holding its tensor would make TensorFlow copy it for every update.
"""

from collections import defaultdict
from collections.abc import Sequence

import tensorflow as tf

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.contexts import Contexts
from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode
from tfbridge.bridge.normalize.writes.handles import handles_of, variable_of
from tfbridge.bridge.normalize.writes.precedence import is_write
from tfbridge.bridge.op_names import DEVICE
from tfbridge.translate import Ref


def is_resident(access: ProtoNode) -> bool:
    """Whether the variable that a node reads or writes lives in the backend's memory."""
    return bool(tf.DeviceSpec.from_string(access.device).device_type == DEVICE)


def updated_reads(graph: ProtoGraph) -> set[str]:
    """The reads of the variables that the graph writes, unless a condition guards the write."""
    writes = [node for node in graph.nodes.values() if kinds.writes_variable(node.op)]
    if not writes:
        return set()
    contexts = Contexts(graph)

    def always_runs(node: ProtoNode) -> bool:
        return all(graph.nodes[each.predicate.node].op == "LoopCond" for each in contexts.of(node.name).guard)

    handles = {
        graph.origin(ref, kinds.FORWARDS)
        for node in filter(always_runs, writes)
        for ref, enum in zip(node.inputs, node.input_types())
        if enum == RESOURCE
    }
    reads = graph.having(("ReadVariableOp",))
    return {read.name for read in reads if graph.origin(read.inputs[0], kinds.FORWARDS) in handles}


def sole_assignments(graph: ProtoGraph) -> dict[Ref, Ref]:
    """By the value that is assigned, each variable whose only write is one AssignVariableOp."""
    writes = defaultdict(list)
    for node in filter(is_write, graph.nodes.values()):
        for handle in handles_of(node):
            writes[variable_of(graph, handle)].append(node)
    return {
        nodes[0].inputs[1]: variable
        for variable, nodes in writes.items()
        if [node.op for node in nodes] == ["AssignVariableOp"]
    }


def replaced_args(
    graph: ProtoGraph, assignments: dict[Ref, Ref], args: Sequence[Ref], results: Sequence[Ref]
) -> dict[int, int]:
    """By position, the results of a cluster that become a variable's value, and the args that held it."""
    reads = defaultdict(list)
    for position, ref in enumerate(args):
        if (read := graph.nodes[graph.origin(ref).node]).op == "ReadVariableOp":
            reads[variable_of(graph, read.inputs[0])].append(position)
    return {
        position: reads[assignments[ref]][0]
        for position, ref in enumerate(results)
        if ref in assignments and len(reads[assignments[ref]]) == 1
    }
