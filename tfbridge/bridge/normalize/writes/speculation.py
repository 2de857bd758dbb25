"""Whether a branch may be computed although it is not taken, and how to keep it from failing then."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import BOOL, ProtoGraph, ProtoNode
from tfbridge.bridge.graph.nodes import PartialShape, to_dtype
from tfbridge.bridge.graph.subgraphs import to_subgraph
from tfbridge.bridge.graph.terms import Speller, Term
from tfbridge.errors import BridgeError, InputError
from tfbridge.ir import Array, Check, Control, Graph, TensorType
from tfbridge.translate import REGISTRY, ForeignType, Ref, host_ports, translate
from tfbridge.translate.driver import Translation

_HARMLESS_INDEX = {
    "GatherV2": (1, 0),
    "ScatterNd": (0, 0),
    "TensorScatterAdd": (1, 0),
    "TensorScatterUpdate": (1, 0),
    "UnsortedSegmentSum": (1, -1),
}
"""By op, which input holds indices, and an index that passes its check."""
_SOME_ROWS = 7919


class Unproven(Exception):
    """The condition must stay with TensorFlow, for this reason."""


def constant_of(graph: ProtoGraph, ref: Ref) -> Array | None:
    """The tensor's value, if it follows from small constants."""
    ref = graph.origin(ref, kinds.FORWARDS)
    part, pending = ProtoGraph({}, results=[ref]), [ref]
    while pending:
        node = graph.nodes[pending.pop().node]
        if node.op not in REGISTRY or node.is_stateful or node.bodies or kinds.is_weight(node):
            return None
        if node.name not in part.nodes:
            inputs = tuple(graph.origin(each, kinds.FORWARDS) for each in node.inputs)
            part.add(replace(node, inputs=inputs, controls=()))
            pending += inputs
    b = Translation()
    return b.known(b.inline(to_subgraph(part), [])[0])


def trial(body: ProtoGraph, shapes: Sequence[PartialShape], value: Callable[[int], Array | None]) -> Graph:
    """The IR of a pure branch that nothing can make fail once `disarm` has seen it. Raises Unproven."""
    for node in body.nodes.values():
        if node.name not in body.arguments and node.op not in REGISTRY:
            raise Unproven(f"tfbridge has no translator for {node.op}")
    subgraph = to_subgraph(body)
    ops = {node.name: node.op for node in subgraph.nodes}
    types = []
    for name, shape in zip(body.arguments, shapes):
        dtype = to_dtype(body.nodes[name].attr["dtype"].type)
        if isinstance(dtype, ForeignType):
            raise Unproven(f"it takes a tensor of type {dtype.name}")
        types.append(TensorType(dtype, tuple(_SOME_ROWS if size is None else size for size in shape or ())))
    try:
        values = {
            position: known for position in host_ports(subgraph) if (known := value(position)) is not None
        }
        graph = translate(subgraph, types, values)
    except (BridgeError, InputError) as error:
        raise Unproven(str(error).partition("\n")[0].removesuffix(".")) from None
    if any(isinstance(node.op, Control) for node in graph.nodes):
        raise Unproven("a loop or a condition inside it could fail, or never end, if it is not taken")
    for check in (node for node in graph.nodes if isinstance(node.op, Check)):
        if ops.get(check.origins[0]) not in ("Assert", *_HARMLESS_INDEX):
            raise Unproven(f"'{check.origins[0]}' could fail in a branch that is not taken")
    if any(_SOME_ROWS in output.shape for output in graph.outputs):
        raise Unproven("the shapes of its results are not known before the run")
    return graph


def disarm(graph: ProtoGraph, node: ProtoNode, taken: Ref) -> None:
    """Make the node's check pass unless `taken` holds."""
    s = Speller(graph, node, [taken.node])
    is_taken, inputs = Term(s, taken, BOOL), list(node.inputs)
    if node.op == "Assert":
        position, harmless = 0, 1
    elif node.op in _HARMLESS_INDEX:
        position, harmless = _HARMLESS_INDEX[node.op]
    else:
        return
    checked = Term(s, inputs[position], node.input_types()[position])
    inputs[position] = s.select(is_taken, checked, checked.like(harmless)).ref
    graph.add(replace(node, inputs=tuple(inputs)))
