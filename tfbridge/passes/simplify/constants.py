"""Computes small constant values at compile time."""

import numpy as np

from tfbridge.ir import (
    Array,
    Broadcast,
    Check,
    Constant,
    Control,
    Iota,
    Node,
    Op,
    Parameter,
    Value,
    View,
    Window,
    constant_value,
    evaluate_node,
)
from tfbridge.passes.engine.driver import Rewriter, rewrites
from tfbridge.passes.engine.splats import splat_value

FOLDING_LIMIT = 1 << 16
"""No operand or result of a folded node has more elements. Larger work is left to `split_weight_work`."""

SMALL = 64
"""A result of at most this many elements may be larger than the constants that it is made from."""


@rewrites(Constant, Iota, View)
def normalize_splats(b: Rewriter, node: Node) -> Value | None:
    match node.op:
        case Constant(array) if array.ndim and _is_uniform(array):
            return b.broadcast(b.constant(array.flat[0], node.dtype), node.shape)
        case Iota(1):
            return b.full(node.shape, 0, node.dtype)
        case View() if (number := splat_value(node.inputs[0])) is not None and splat_value(node) is None:
            return b.broadcast(b.constant(number), node.shape)
    return None


@rewrites(Op)
def fold_constants(b: Rewriter, node: Node) -> Value | None:
    if not node.inputs or isinstance(node.op, (Broadcast, Window, Check, Control)):
        return None
    arrays, stored = [], 0
    for value in node.inputs:
        source = splat_value(value)
        if source is None:
            held = value.inputs[0] if isinstance(value.op, Broadcast) else value
            if not isinstance(held.op, Constant):
                return None
            source = held.op.array
        arrays.append(source)
        stored += source.size
    if isinstance(node.op, View) and (stored == 1 or not isinstance(node.inputs[0].op, Constant)):
        return None
    if node.size > max(stored, SMALL) or max(value.size for value in (node, *node.inputs)) > FOLDING_LIMIT:
        return None
    operands = [np.broadcast_to(array, value.shape) for array, value in zip(arrays, node.inputs)]
    return b.constant(np.array(evaluate_node(node, operands), order="C"))


@rewrites(Check)
def drop_checks_that_hold(b: Rewriter, node: Node) -> Value | None:
    holds = node.inputs[0]
    if _is_cheap_constant(holds, b.remember(dict)) and constant_value(holds, {}):
        return b.constant(True)
    return None


def _is_cheap_constant(value: Value, verdicts: dict[Value, bool]) -> bool:
    """Sees through what folding leaves alone, such as comparisons of an Iota."""
    pending = [value]
    while pending:
        node = pending.pop()
        unknown = [operand for operand in node.inputs if operand not in verdicts]
        if isinstance(node.op, (Parameter, Check, Control)) or node.size > FOLDING_LIMIT:
            verdicts[node] = False
        elif unknown:
            pending += [node, *unknown]
        else:
            verdicts[node] = all(verdicts[operand] for operand in node.inputs)
    return verdicts[value]


def _is_uniform(array: Array) -> bool:
    if not array.size or array.flat[:1].tobytes() != array.flat[-1:].tobytes():
        return False
    elements = np.ascontiguousarray(array).reshape(array.size, 1).view(np.uint8)
    return bool((elements[:SMALL] == elements[0]).all() and (elements == elements[0]).all())
