"""Moves an activation back in front of the MaxPoolWithArgmax that Grappler has moved it behind.

Grappler points the readers of both outputs at the activation, so those of the indices get the values.
"""

from dataclasses import replace

from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode
from tfbridge.translate import Ref

_POOL = "MaxPoolWithArgmax"


def restore_pools(graph: ProtoGraph) -> None:
    if not graph.having((_POOL,)):
        return
    restored: dict[Ref, Ref] = {}
    for node in list(graph.nodes.values()):
        inputs = list(node.inputs)
        for port in graph.mistyped_inputs(node):
            if inputs[port] not in restored and (chain := _back_to_pool(graph, inputs[port])):
                restored[inputs[port]] = _with_pool_last(graph, *chain)
            if pool := restored.get(inputs[port]):
                inputs[port] = Ref(pool.node, 1)
                graph.add(replace(node, inputs=tuple(inputs)))
    graph.redirect(restored)


def _back_to_pool(graph: ProtoGraph, ref: Ref) -> list[ProtoNode]:
    """The pool and the activations from there to `ref`, or nothing."""
    chain = [graph.nodes[ref.node]]
    while chain[0].op != _POOL and len(chain[0].inputs) == 1:
        chain.insert(0, graph.nodes[chain[0].inputs[0].node])
    return chain if chain[0].op == _POOL and len(chain) > 1 else []


def _with_pool_last(graph: ProtoGraph, pool: ProtoNode, *activations: ProtoNode) -> Ref:
    """The order matters to the indices, since an activation may make values equal."""
    (value,) = pool.inputs
    for node in *activations, pool:
        attr = {key: each for key, each in node.attr.items() if key != "_output_shapes"}
        value = graph.add(replace(node, name=graph.fresh(node.name), inputs=(value,), attr=attr))
    return value
