"""Finds the variables that a graph changes each time that it runs, as a training step does.

Such a variable is an ordinary input of its cluster. As a weight it would be uploaded just as often, and
holding its tensor would make TensorFlow copy it for every update.
"""

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.contexts import Contexts
from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode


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
