"""Finds the outputs of a graph that does not name them."""

import re
from collections import defaultdict

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, VARIANT, ProtoGraph, ProtoNode

_UPKEEP_SCOPE = re.compile(r"(^|/)(gradients|gradient_tape|save|Initializer|report_uninitialized\w*)(_\d+)?/")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients|gradient_tape)(_\d+)?/")
_UPKEEP_OPS = re.compile(r"Assign|Apply|Summary|Save|Restore|Initialized|Assert|Dataset|Enqueue|QueueSize")


def likely_outputs(graph: ProtoGraph) -> list[str]:
    """What the model computes from its inputs and reads no further, leaving out training and saving."""
    upkeep: set[str] = set()
    backward: set[str] = set()
    for node in graph.ordered():
        sources = [ref.node for ref in node.inputs]
        is_upkeep = _UPKEEP_SCOPE.search(node.name) or _UPKEEP_OPS.search(node.op) or not node.output_types()
        if is_upkeep or not backward.isdisjoint(sources):
            upkeep.add(node.name)
            if _GRADIENT_SCOPE.search(node.name) or not backward.isdisjoint(sources):
                backward.add(node.name)
    working = [node for node in graph.nodes.values() if node.name not in upkeep]
    live = _fed_by_inputs(working)
    updates = [node for node in graph.nodes.values() if node.op.startswith("Assign")]
    read = {ref.node for node in [*working, *updates] for ref in node.inputs}
    ends = [
        node
        for node in working
        if node.name not in read
        and node.op not in kinds.INPUTS | kinds.DATAFLOW - kinds.MERGES - kinds.EXITS
        and not {RESOURCE, VARIANT} & set(node.output_types())
        and not _is_pivot(node, graph)
    ]
    ends = [node for node in ends if node.name in live] or [n for n in ends if kinds.is_compute(n.op)]
    ends = [node for node in ends if node.op not in kinds.EXITS] or ends
    return [node.name for node in ends]


def _fed_by_inputs(nodes: list[ProtoNode]) -> set[str]:
    """Not one sweep in order: a loop's result may depend on the inputs only through a back edge."""
    readers = defaultdict(list)
    for node in nodes:
        for ref in node.inputs:
            readers[ref.node].append(node.name)
    pending = [
        n.name for n in nodes if n.op in kinds.INPUTS or n.op.startswith(("IteratorGet", "QueueDequeue"))
    ]
    reached: set[str] = set()
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += readers[name]
    return reached


def _is_pivot(node: ProtoNode, graph: ProtoGraph) -> bool:
    """Whether the node only marks a branch of a condition, and is dead when the other one is taken."""
    return node.op == "Identity" and graph.nodes[node.inputs[0].node].op in kinds.SWITCHES
