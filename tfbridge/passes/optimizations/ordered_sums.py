"""Gives a scatter's sums one order, where a GPU's atomic additions would take any."""

from tfbridge.ir import ArgSort, Broadcast, Builder, Combine, Control, Fn, Gather, Graph, Node, Scatter, Value
from tfbridge.ir.control import all_nodes
from tfbridge.ir.types import INTEGERS, accumulator
from tfbridge.passes.engine.rebuild import Copies, rebuild
from tfbridge.passes.simplify.rules import simplify


def order_sums(graph: Graph) -> Graph:
    """Afterwards a Scatter adds at most one float to each element."""
    return simplify(rebuild(graph, _ordered)) if any(map(_is_unordered, all_nodes(graph))) else graph


def _is_unordered(node: Node) -> bool:
    match node.op:
        case Scatter(Combine.SUM, axis):
            return node.dtype not in INTEGERS and node.inputs[1].shape[axis] > 1
    return False


def _ordered(b: Builder, node: Node, copies: Copies) -> Value | None:
    operands = [copies[value] for value in node.inputs]
    if isinstance(node.op, Control):
        return b.emit(node.op.with_graphs([order_sums(inner) for inner in node.op.graphs]), *operands)
    if not _is_unordered(node):
        return None
    assert isinstance(node.op, Scatter)
    (x, indices, updates), axis = operands, node.op.axis
    count = indices.shape[axis]
    # The indices of whole rows are sorted once, and not for each column.
    if isinstance(indices.op, Broadcast) and indices.inputs[0].shape[axis] == count:
        indices = indices.inputs[0]

    def taken(value: Value, places: Value) -> Value:
        return b.emit(Gather(axis), value, b.broadcast(places, value.shape))

    last = [*range(axis), *range(axis + 1, x.rank), axis]
    order = b.transpose(b.emit(ArgSort(count), b.transpose(indices, last)), map(last.index, range(x.rank)))
    indices, totals = taken(indices, order), b.cast(taken(updates, order), accumulator(x.dtype))
    places = b.iota(indices.shape, axis)
    # By doubling, each update takes in the earlier ones that have its index.
    for step in range((count - 1).bit_length()):
        earlier = b.sub(places, 1 << step)
        joins = b.apply(Fn.AND, b.apply(Fn.GE, earlier, 0), b.apply(Fn.EQ, taken(indices, earlier), indices))
        totals = b.select(joins, b.add(taken(totals, earlier), totals), totals)
    goes_on = b.apply(Fn.EQ, taken(indices, b.add(places, 1)), indices)
    once = b.select(b.apply(Fn.AND, goes_on, b.apply(Fn.LT, places, count - 1)), -1, indices)
    return b.emit(node.op, x, b.broadcast(once, updates.shape), b.cast(totals, x.dtype))
