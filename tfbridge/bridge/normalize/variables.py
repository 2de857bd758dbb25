"""Makes every use of a variable a plain read that a cluster can take as a weight."""

from collections.abc import Container
from dataclasses import replace

from tensorflow.core.framework import types_pb2

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import (
    RESOURCE,
    STRING,
    VARIANT,
    ProtoGraph,
    ProtoNode,
    alias,
    constant_attrs,
    type_attr,
)
from tfbridge.bridge.normalize.writes.precedence import has_writes
from tfbridge.translate import Ref

_HARMLESS = kinds.INPUTS | kinds.VARIABLE_READS | {"Assert", kinds.ENCAPSULATE}


def operand_waits(graph: ProtoGraph, node: ProtoNode) -> list[str]:
    """What a read that is split off a node must wait for, beside the node's control edges.

    Grappler drops a control edge from a write where an operand comes after that write anyway.
    """
    waits = []
    for ref, enum in zip(node.inputs, node.input_types()):
        if enum not in (RESOURCE, STRING, VARIANT):
            waits.append(graph.add(alias(node, graph.fresh(f"{node.name}/operand"), [ref], [enum])).node)
        elif enum == VARIANT and graph.nodes[ref.node].op not in kinds.DATAFLOW:
            waits.append(ref.node)
    return waits


def split_gathers(graph: ProtoGraph, keep: Container[str]) -> None:
    """Turn each gather from a variable into a read and a gather, so that the table stays on the device."""
    gathers = graph.having(("ResourceGather", "ResourceGatherNd"))
    is_step = bool(gathers) and has_writes(graph)
    for node in gathers:
        if node.name in keep:
            continue
        node = node.provisional()
        (handle, indices), dtype = node.inputs, node.attr["dtype"]
        name = graph.fresh(f"{node.name}/ReadVariableOp")
        waits = [*node.controls, *(operand_waits(graph, node) if is_step else ())]
        table = graph.add(node.derive(name, "ReadVariableOp", handle, controls=waits, dtype=dtype))
        types = {"Tparams": dtype, "Tindices": node.attr["Tindices"]}
        if node.op == "ResourceGatherNd":
            graph.add(node.derive(node.name, "GatherNd", table, indices, **types))
            continue
        batch_dims = node.get("batch_dims")
        value = constant_attrs(batch_dims.i, types_pb2.DT_INT32)
        axis = graph.add(node.derive(graph.fresh(f"{node.name}/axis"), "Const", controls=[name], **value))
        types["Taxis"] = type_attr(types_pb2.DT_INT32)
        graph.add(node.derive(node.name, "GatherV2", table, indices, axis, batch_dims=batch_dims, **types))


def _has_effects(node: ProtoNode) -> bool:
    if node.bodies:
        return any(_has_effects(inner) for body in node.bodies for inner in body.nodes.values())
    return node.op in kinds.DATAFLOW or (node.is_stateful and node.op not in _HARMLESS)


def _writes_reference(node: ProtoNode) -> bool:
    return node.op.startswith(("Assign", "Apply", "SparseApply", "Scatter")) and node.op != "ScatterNd"


def free_weights(graph: ProtoGraph) -> None:
    """Let a weight be read without waiting for nodes that cannot change it.

    A weight enters its cluster from outside, so one that waited for an Assert would split the model there.
    Its readers wait in its place.
    """
    after_effects: set[str] = set()
    for node in graph.ordered():
        if _has_effects(node) or _writes_reference(node) or not after_effects.isdisjoint(node.sources):
            after_effects.add(node.name)
        if not kinds.is_weight(node):
            continue
        inputs, controls = list(node.inputs), list(node.controls)
        while inputs and (forward := graph.nodes[inputs[0].node]).op == "Identity":
            inputs, controls = list(forward.inputs), [*controls, *forward.controls]
        binding = [c for c in controls if c in after_effects or graph.nodes[c].op == "DisableCopyOnRead"]
        if len(binding) < len(controls):
            early = replace(
                node, name=graph.fresh(f"{node.name}/early"), inputs=tuple(inputs), controls=tuple(binding)
            )
            graph.add(early)
            graph.add(alias(node, node.name, [Ref(early.name)], node.output_types(), controls))
