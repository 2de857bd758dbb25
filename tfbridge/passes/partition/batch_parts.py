"""Finds the graph of one part of a batch, where the batch's samples are provably independent.

Cutting an axis makes equal, consecutive parts of it. Each op has a rule for how its inputs are cut.
"""

import math
from dataclasses import dataclass, replace

from tfbridge.ir import (
    ArgSort,
    BatchMatMulTranspose,
    Broadcast,
    Builder,
    Concat,
    Convolution,
    ConvolutionImageGradient,
    Gather,
    Graph,
    Layout,
    Node,
    Op,
    Pad,
    Parameter,
    Pointwise,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    Shape,
    Slice,
    TensorType,
    Transpose,
    Value,
    Window,
)

Cut = int | None
"""The axis along which a value is cut, or None if every part needs all of it."""


class _Inseparable(Exception):
    pass


@dataclass(frozen=True)
class BatchPart:
    graph: Graph
    count: int
    cut_inputs: tuple[bool, ...]
    """Whether each input is cut along its first axis, as all outputs are."""


def batch_part(graph: Graph, count: int) -> BatchPart | None:
    if not all(x.rank and x.size and x.shape[0] % count == 0 for x in graph.outputs):
        return None
    wanted: dict[Value, dict[Cut, None]] = {node: {} for node in graph.nodes}
    for output in graph.outputs:
        wanted[output][0] = None
    rules: dict[tuple[Node, Cut], tuple[Op, list[Cut]]] = {}
    inputs = set(graph.inputs)
    for node in reversed(graph.nodes):
        if isinstance(node.op, Parameter):
            wanted[node] = wanted[node] or {None: None}
            if list(wanted[node]) not in ([None], [0] * (node in inputs)):
                return None
        for cut in wanted[node]:
            try:
                rules[node, cut] = _rule(node, cut, count)
            except _Inseparable:
                return None
            for value, its_cut in zip(node.inputs, rules[node, cut][1]):
                wanted[value][its_cut] = None

    b = Builder()
    copies: dict[tuple[Value, Cut], Value] = {}
    for node in graph.nodes:
        b.origins = node.origins
        for cut in wanted[node]:
            op, cuts = rules[node, cut]
            copies[node, cut] = b.emit(op, *map(copies.__getitem__, zip(node.inputs, cuts)))
    part = b.finish(
        [copies[x, cut] for x in graph.inputs for cut in wanted[x]],
        [copies[x, 0] for x in graph.outputs],
        [copies[x, None] for x in graph.weights],
    )
    return BatchPart(part, count, tuple(0 in wanted[x] for x in graph.inputs))


def _shrunk(shape: Shape, axis: int, count: int) -> Shape:
    return (*shape[:axis], shape[axis] // count, *shape[axis + 1 :])


def _same_cut(shape: Shape, axis: int, other: Shape, count: int) -> int:
    """The axis of a reshaped tensor whose parts hold the same elements."""
    for candidate, size in enumerate(other):
        if math.prod(other[:candidate]) == math.prod(shape[:axis]) and size % count == 0:
            return candidate
    raise _Inseparable


def _rule(node: Node, axis: Cut, count: int) -> tuple[Op, list[Cut]]:
    """The op that makes one part of the node's result, and how its inputs are cut."""
    op = node.op
    alike: list[Cut] = [axis] * len(node.inputs)
    if axis is None:
        return op, alike
    shape, source = _shrunk(node.shape, axis, count), node.inputs[0].shape if node.inputs else ()
    match op:
        case Parameter(name):
            return Parameter(name, TensorType(node.dtype, shape)), []
        case Pointwise() | Reduce():
            return op, alike
        case Transpose(perm):
            return op, [perm[axis]]
        case Reshape():
            return Reshape(shape), [_same_cut(node.shape, axis, source, count)]
        case Broadcast():
            return Broadcast(shape), [None if source[axis] == 1 else axis]
        case Slice(_, steps) if steps[axis] == 1 and node.shape[axis] == source[axis]:
            return replace(op, shape=shape), alike
        case Pad() if node.shape[axis] == source[axis]:
            return op, [axis, None]
        case Window() if axis not in (op.axis, node.rank - 1):
            return op, alike
        case ArgSort() if axis != node.rank - 1:
            return op, alike
        case Concat() | Gather() | Scatter() | Scan() if axis != op.axis:
            return op, alike
        case Gather():
            return op, [None, axis]
        case Convolution() if axis == 0:
            return op, [0, None]
        case ConvolutionImageGradient() if axis == 0:
            return replace(op, shape=shape), [0, None]
        case BatchMatMulTranspose():
            return _product_rule(node, op, axis, count)
    raise _Inseparable


def _product_rule(node: Node, op: BatchMatMulTranspose, axis: int, count: int) -> tuple[Op, list[Cut]]:
    label = op.out.labels[_same_cut(node.shape, axis, op.sizes(op.out.labels), count)]

    def cut(layout: Layout, operand: Value) -> Cut:
        if label not in layout.labels:
            return None
        return _same_cut(op.sizes(layout.labels), layout.labels.index(label), operand.shape, count)

    smaller = replace(op, extents=_shrunk(op.extents, label, count), shape=_shrunk(node.shape, axis, count))
    return smaller, list(map(cut, (op.x, op.y), node.inputs))
