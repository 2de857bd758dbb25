"""Sums a sparse gradient's repeated rows without Unique, whose size would depend on the data.

One occurrence of each index stands for all, and gets their sum. The others stay, and add zero.
"""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import replace

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.types_pb2 import DT_INT32

from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, type_attr
from tfbridge.bridge.graph.nodes import PartialShape
from tfbridge.bridge.graph.shapes import declared_shape
from tfbridge.bridge.graph.terms import Speller, Term
from tfbridge.bridge.normalize.writes.handles import shape_of, variable_of
from tfbridge.bridge.normalize.writes.speculation import constant_of
from tfbridge.translate import Ref

_ADDS_ROWS = ("ResourceScatterAdd", "ResourceScatterSub")
_ELEMENTWISE = frozenset(
    "Abs Add AddV2 Identity Maximum Minimum Mul Neg RealDiv Rsqrt Sign Sqrt Square Sub".split()  # noqa: SIM905
)
_Users = Mapping[Ref, list[ProtoNode]]


def replace_unique(graph: ProtoGraph, keep: Container[str]) -> None:
    """Do so for each Unique whose results only ever add rows to variables."""
    for name in [node.name for node in graph.having(("Unique",)) if node.name not in keep]:
        users = defaultdict(list)
        for node in graph.nodes.values():
            for ref in node.inputs:
                users[ref].append(node)
        scatters = _scatters_after(graph, name, users)
        if scatters and (shape := _table_shape(graph, scatters[0])) and shape[0]:
            _replace(graph, graph.nodes[name].provisional(), scatters, shape[0])


def _table_shape(graph: ProtoGraph, write: ProtoNode) -> PartialShape:
    table = variable_of(graph, write.inputs[0])
    reads = (
        node for node in graph.having(("ReadVariableOp",)) if variable_of(graph, node.inputs[0]) == table
    )
    return next(
        filter(None, [shape_of(graph, table), *(declared_shape(graph, Ref(r.name)) for r in reads)]), None
    )


def _scatters_after(graph: ProtoGraph, unique: str, users: _Users) -> list[ProtoNode]:
    """The writes that the rows end in. None if anything else could tell how many rows there are."""
    roles: dict[Ref, str | None] = {Ref(unique): "indices", Ref(unique, 1): "positions"}
    pending, reached = list(roles), {}
    while pending:
        for node in users[pending.pop()]:
            reached[node.name] = node
            role = _role(graph, node, [roles.get(ref) for ref in node.inputs])
            if role not in (None, "write") and Ref(node.name) not in roles:
                roles[Ref(node.name)] = role
                pending.append(Ref(node.name))
    if any(ref.node in graph.targets or ref in graph.results for ref in roles):
        return []
    if not all(_role(graph, node, [roles.get(ref) for ref in node.inputs]) for node in reached.values()):
        return []
    return [node for node in reached.values() if node.op in _ADDS_ROWS]


def _role(graph: ProtoGraph, node: ProtoNode, operands: list[str | None]) -> str | None:
    """What the node's result is, given what its inputs are. None for any use that is not known to be safe."""
    match node.op, operands:
        case "Identity", [role]:
            return role
        case (("Shape" | "Size"), ["indices"]):
            return "count"
        case "StridedSlice", ["count", None, None, None]:
            return "count"
        case "UnsortedSegmentSum", [None, "positions", "count"]:
            return "rows"
        case "GatherV2", [None, "indices", None]:
            return (
                "rows" if constant_of(graph, node.inputs[2]) == 0 and not node.get("batch_dims").i else None
            )
        case op, [None, "indices", "rows"] if op in _ADDS_ROWS:
            return "write"
    return "rows" if node.op in _ELEMENTWISE and set(operands) <= {"rows", None} else None


def _replace(graph: ProtoGraph, unique: ProtoNode, scatters: list[ProtoNode], table_rows: int) -> None:
    s = Speller(graph, unique, [*unique.controls, unique.inputs[0].node])
    indices = s.apply("Identity", Term(s, unique.inputs[0], unique.attr["T"].type))
    int32, index_type = type_attr(DT_INT32), type_attr(indices.enum)
    zero, one = s.constant(0, DT_INT32), s.constant(1, DT_INT32)
    count = s.add("Size", DT_INT32, indices, T=index_type, out_type=int32)
    own = s.add("Range", DT_INT32, zero, count, one, Tidx=int32)
    height = s.constant([table_rows], DT_INT32)
    blank = s.add("Fill", DT_INT32, height, zero, T=int32, index_type=int32)
    column = s.apply("ExpandDims", indices, one, Tdim=int32)
    winners = s.apply("TensorScatterUpdate", blank, column, own, Tindices=index_type)
    types = {"Tparams": int32, "Tindices": index_type, "Taxis": int32, "batch_dims": AttrValue(i=0)}
    positions = s.add("GatherV2", DT_INT32, winners, indices, zero, **types)
    counts = positions.compare("Equal", own)
    for write in (graph.nodes[each.name] for each in scatters):
        rows = Term(s, write.inputs[2], write.attr["dtype"].type)
        masked = s.add("Select", rows.enum, counts, rows, rows.apply("ZerosLike"), T=type_attr(rows.enum))
        graph.add(replace(write, inputs=(*write.inputs[:2], masked.ref)))
    outputs = [indices.ref, s.cast(positions, unique.get("out_idx").type).ref]
    graph.redirect(graph.supplant(unique, outputs, unique.output_types(), positions.ref.node))
