"""Tells a slice that only moves with data, as x[i] and x[i:i + 4] do, from one whose size changes with it.

The first needs no value on the host. A wrong guess costs time alone, since the translators take either.
"""

from collections.abc import Mapping

from tfbridge.bridge.graph.graph import ProtoNode
from tfbridge.bridge.graph.nodes import to_array
from tfbridge.translate import Ref

_STRIDED = frozenset({"StridedSlice", "StridedSliceGrad", "TensorStridedSliceUpdate"})
_FIXED = frozenset({"Const", "Rank", "Shape", "ShapeN", "Size"})
_ARITHMETIC = frozenset({"Add", "AddN", "AddV2", "Cast", "Identity", "Mul", "Pack", "Sub"})
_RESHAPES = frozenset({"ExpandDims", "Reshape"})

Nodes = Mapping[str, ProtoNode]


def is_at_position(node: ProtoNode, nodes: Nodes) -> bool:
    """Whether data decides where the node reads or writes, and not how much."""
    if node.op == "Slice":
        begin, size = node.inputs[1:]
        sizes = _entries(nodes, size)
        open_ended = [at for at, each in enumerate(sizes or ()) if each == -1]
        return bool(_data(nodes, begin)) and not any(_data(nodes, begin, at) for at in open_ended)
    if node.op == "Pad":
        # The gradient of a Slice: the amounts before and after are two columns.
        joined = nodes[node.inputs[1].node]
        columns = [_data(nodes, ref) for ref in joined.inputs[:-1]] if joined.op == "ConcatV2" else []
        return len(columns) == 2 and bool(columns[0]) and columns[0] == columns[1]
    return node.op in _STRIDED and _only_moves(node, nodes)


def _only_moves(node: ProtoNode, nodes: Nodes) -> bool:
    begin, end, strides = node.inputs[1:4]
    has_data = False
    for at in range(len(_entries(nodes, strides) or ())):
        open_start, open_stop, shrinks = (
            node.get(f"{mask}_mask").i >> at & 1 for mask in ("begin", "end", "shrink_axis")
        )
        start, stop = _data(nodes, begin, at), _data(nodes, end, at)
        if not shrinks and (set() if open_start else start) != (set() if open_stop else stop):
            return False
        has_data |= bool(start)
    return has_data


def _entries(nodes: Nodes, vector: Ref) -> list[int | None] | None:
    """Those of a constant or of a Pack, with None for one that is not constant."""
    node = nodes[vector.node]
    if node.op == "Const":
        return list(to_array(node.attr["value"].tensor).reshape(-1).tolist())
    if node.op == "Pack":
        return [next(iter(_entries(nodes, ref) or ()), None) for ref in node.inputs]
    return None


def _data(nodes: Nodes, vector: Ref, at: int | None = None) -> set[Ref]:
    """The tensors, other than shapes and constants, that a vector or one of its entries is computed from."""
    packed = nodes[vector.node].inputs if nodes[vector.node].op == "Pack" else ()
    pending, seen, found = list(packed[at : at + 1] if packed and at is not None else [vector]), set(), set()
    while pending:
        if (ref := pending.pop()) in seen:
            continue
        seen.add(ref)
        node = nodes[ref.node]
        if node.op in _ARITHMETIC:
            pending += node.inputs
        elif node.op in _RESHAPES or (node.op == "StridedSlice" and nodes[node.inputs[0].node].op in _FIXED):
            pending.append(node.inputs[0])
        elif node.op not in _FIXED:
            found.add(ref)
    return found
