"""Finds the index arithmetic inside a text or lookup front end.

Tokenising alternates between string ops, which stay with TensorFlow, and a few integer ops that the bridge
could run. As clusters, each of those would cross PCIe twice for no work.
"""

from tensorflow.core.framework import types_pb2

from tfbridge.bridge.cluster.marking import Marks
from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import STRING, ProtoGraph, ProtoNode
from tfbridge.bridge.graph.host_values import sizing_nodes

REASON = "it only prepares indices inside a text or lookup front end, which stays with TensorFlow"

_REAL = {types_pb2.DT_HALF, types_pb2.DT_BFLOAT16, types_pb2.DT_FLOAT, types_pb2.DT_DOUBLE}
_REAL |= {types_pb2.DT_COMPLEX64, types_pb2.DT_COMPLEX128}
_NO_ARITHMETIC = frozenset(
    {"Cast", "ExpandDims", "Fill", "OnesLike", "Reshape", "Squeeze", "StridedSlice", "ZerosLike"}
    | {"Bincount", "DenseBincount", "RaggedTensorToTensor", "SparseToDense"}
)


def _is_text_or_lookup(node: ProtoNode) -> bool:
    is_one = node.op.startswith(("LookupTable", "Bucketize")) or STRING in [
        *node.input_types(),
        *node.output_types(),
    ]
    # These take a string only as a message.
    return is_one and kinds.is_compute(node.op) and node.op not in ("Assert", "PrintV2", "StringFormat")


def _is_model_work(node: ProtoNode, marks: Marks) -> bool:
    # On Grappler's second visit, the model is a cluster already.
    if node.op == kinds.ENCAPSULATE:
        return True
    is_arithmetic = kinds.is_compute(node.op) and node.op not in _NO_ARITHMETIC
    return node.name in marks and is_arithmetic and not _REAL.isdisjoint(node.output_types())


def bookkeeping(graph: ProtoGraph, marks: Marks) -> list[str]:
    """The nodes ahead of the model's arithmetic that a front end's own ops wait for."""
    text = {name for name in [*marks.reasons, *marks.translated] if _is_text_or_lookup(graph.nodes[name])}
    if not text:
        return []
    model: set[str] = set()
    for node in graph.ordered():
        sources = [ref.node for ref in node.inputs]
        if _is_model_work(node, marks) or not model.isdisjoint(sources):
            model.add(node.name)
        elif not text.isdisjoint(sources):
            text.add(node.name)
    front = graph.ancestors(name for name in model if _is_model_work(graph.nodes[name], marks)).keys() - model
    if text.isdisjoint(front):
        return []
    # A cluster would end at each op that stays. Sizes that the text decides reach the model best as shapes.
    ends = [name for name in front if name in marks.reasons and kinds.is_compute(graph.nodes[name].op)]
    ends += sizing_nodes(graph, marks.translated) & text & front
    ahead = graph.ancestors(ends, stop=lambda node: node.name in model)
    return [name for name in ahead if name in marks.translated and name not in model]
