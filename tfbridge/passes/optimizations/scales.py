"""Folds per-channel scales and shifts, such as a batch norm's, into the weights before them and one bias."""

import math
from dataclasses import dataclass

from tfbridge.ir import (
    Builder,
    Cast,
    Convolution,
    DType,
    Elementwise,
    Fn,
    Graph,
    Node,
    Op,
    Reshape,
    Shape,
    Transpose,
    Value,
    merge_origins,
)
from tfbridge.ir.types import F16, F32, FLOATS, accumulator, row_major_strides
from tfbridge.passes.analysis.dependence import weight_only
from tfbridge.passes.analysis.labels import Product
from tfbridge.passes.engine.rebuild import Copies, rebuild, sole_users
from tfbridge.passes.engine.splats import splat_value
from tfbridge.passes.optimizations.assumptions import Assumption, Judge, trust_weights
from tfbridge.passes.optimizations.scale_safety import SCALES, FoldIsSafe
from tfbridge.passes.simplify.view_chains import emit_chain, without_repeats


@dataclass(frozen=True)
class _Head:
    """A convolution or product. Its tensors are seen as [outer, channels, inner]."""

    node: Node
    weight_position: int
    weight_shape: Shape
    result_shape: Shape


@dataclass(frozen=True)
class _Step:
    """A view, a cast, or `fn` with the numbers that the views `to_factors` make of `source`."""

    node: Node
    fn: Fn | None = None
    source: Value | None = None
    to_factors: tuple[Op, ...] = ()


def fold_scales(graph: Graph, compute_dtype: DType | None = None, judge: Judge = trust_weights) -> Graph:
    """`compute_dtype` is the type that float32 products will be lowered to."""
    static, user = weight_only(graph), sole_users(graph)
    positions = {weight: position for position, weight in enumerate(graph.weights)}
    chains: dict[Node, tuple[_Head, list[_Step]]] = {}
    for node in graph.nodes:
        head = _head(node, static)
        dtype = compute_dtype if compute_dtype is not None and node.dtype == F32 else node.dtype
        # The steps have float32's range. Folded, they would be held to the lowered product's, on any input.
        if head is None or (dtype == F16 and node.dtype != F16):
            continue
        steps = _follow(head, user, static)
        if _pays(steps) and judge(_assumption(head, steps, dtype, positions)):
            chains[steps[-1].node] = head, steps
    if not chains:
        return graph
    return rebuild(graph, lambda b, node, copies: _fold(b, *chains[node], copies) if node in chains else None)


def _head(node: Node, static: set[Value]) -> _Head | None:
    op = node.op
    if not isinstance(op, (Convolution, Product)) or node in static or node.inputs[0].dtype not in FLOATS:
        return None
    if isinstance(op, Convolution):
        filters = node.inputs[1]
        return (
            _Head(node, 1, _around(filters.shape, -1), _around(node.shape, -1)) if filters in static else None
        )
    for position, (layout, free) in enumerate(((op.x, op.rows), (op.y, op.columns))):
        if node.inputs[position] in static and free:
            shapes = (
                _around(op.sizes(labels), labels.index(free[-1])) for labels in (layout.labels, op.out.labels)
            )
            return _Head(node, position, *shapes)
    return None


def _around(shape: Shape, axis: int) -> Shape:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis:][1:])


def _follow(head: _Head, user: dict[Value, Node], static: set[Value]) -> list[_Step]:
    """The longest chain after the head that ends in the head's own dtype."""
    value, seen_as, dtype = head.node, head.result_shape, head.node.dtype
    steps: list[_Step] = []
    while node := user.get(value):
        step: _Step | None = _Step(node)
        match node.op:
            case Reshape():
                pass
            case Cast(wider) if wider in (dtype, accumulator(dtype)):
                pass
            case Transpose(perm) if seen_as[1:] in (
                axes := list(zip(value.shape, row_major_strides(value.shape)))
            ):
                seen_as = _around(node.shape, perm.index(axes.index((seen_as[1], seen_as[2]))))
            case Elementwise(Fn.ADD | Fn.MUL as fn) if node.inputs[1] is value:
                step = _arithmetic(node, fn, node.inputs[0], seen_as, static)
            case Elementwise(Fn.ADD | Fn.SUB | Fn.MUL | Fn.DIV as fn) if node.inputs[0] is value:
                step = _arithmetic(node, fn, node.inputs[1], seen_as, static)
            case _:
                break
        if step is None:
            break
        steps.append(step)
        value = node
    while steps and steps[-1].node.dtype != dtype:
        steps.pop()
    return steps


def _arithmetic(node: Node, fn: Fn, operand: Value, seen_as: Shape, static: set[Value]) -> _Step | None:
    number = splat_value(operand)
    if operand not in static or (number is not None and not math.isfinite(number)):
        return None
    source, view = without_repeats(operand, seen_as)
    return _Step(node, fn, source, view.shortest_chain()) if view.shape[0] == view.shape[2] == 1 else None


def _pays(steps: list[_Step]) -> bool:
    """One bias is the normal form already, and numbers alone are not worth a copy of the weights."""
    per_channel = [step.fn for step in steps if step.source and step.source.size > 1]
    return bool(per_channel) and (per_channel[0] in SCALES or sum(bool(step.fn) for step in steps) > 1)


def _assumption(head: _Head, steps: list[_Step], dtype: DType, positions: dict[Value, int]) -> Assumption:
    arithmetic = tuple((step.fn, step.to_factors) for step in steps if step.fn)
    values = [head.node.inputs[head.weight_position], *(step.source for step in steps if step.source)]
    return Assumption.about(values, positions, FoldIsSafe(dtype, head.weight_shape, arithmetic))


def _fold(b: Builder, head: _Head, steps: list[_Step], copies: Copies) -> Value:
    node, wide = head.node, accumulator(head.node.dtype)
    b.origins = merge_origins(*(step.node.origins for step in steps))
    scale, shift = None, None
    for step in steps:
        if step.fn is None or step.source is None:
            continue
        factor = b.cast(emit_chain(b, copies[step.source], step.to_factors), wide)
        if step.fn in SCALES:
            scale = b.apply(step.fn, scale or 1, factor)
            shift = shift and b.apply(step.fn, shift, factor)
        else:
            shift = b.apply(step.fn, shift or -0.0, factor)
    operands = [copies[value] for value in node.inputs]
    if scale:
        weight = operands[head.weight_position]
        scaled = b.mul(b.cast(weight, wide), b.reshape(b.broadcast(scale, head.weight_shape), weight.shape))
        operands[head.weight_position] = b.cast(scaled, node.dtype)
    bias = shift and b.reshape(b.broadcast(b.cast(shift, node.dtype), head.result_shape), node.shape)
    b.origins = merge_origins(node.origins, b.origins)
    result = b.emit(node.op, *operands)
    views = (step.node.op for step in steps if isinstance(step.node.op, Reshape | Transpose))
    return emit_chain(b, b.add(result, bias) if bias else result, views)
