"""Removes all work on tensors without elements, so that no backend meets any."""

import numpy as np

from tfbridge.ir import (
    Check,
    Concat,
    Constant,
    Control,
    DynamicUpdate,
    Node,
    Op,
    Pad,
    Parameter,
    Reduce,
    Scatter,
    Value,
)
from tfbridge.passes.engine.driver import Rewriter, rewrites


@rewrites(Op)
def remove_empty_tensors(b: Rewriter, node: Node) -> Value | None:
    if 0 in node.type.shape:
        return (
            None
            if isinstance(node.op, Constant | Parameter)
            else b.constant(np.empty(node.shape, node.dtype))
        )
    for value in () if isinstance(node.op, Control) else node.inputs:
        if 0 in value.type.shape:
            return _without_empty_inputs(b, node)
    return None


def _without_empty_inputs(b: Rewriter, node: Node) -> Value:
    match node.op:
        case Reduce(combine):
            return b.full(node.shape, combine.identity(node.dtype), node.dtype)
        case Pad():
            return b.broadcast(node.inputs[1], node.shape)
        case Concat(axis):
            return b.concat(node.inputs, axis)
        case Scatter() | DynamicUpdate():
            return node.inputs[0]
        case Check(parts):
            kept = [parts[0]]
            for detail, part in zip(node.inputs[1:], parts[1:]):
                if detail.size:
                    kept.append(part)
                else:
                    kept[-1] += "[]" + part
            return b.emit(Check(tuple(kept)), *(value for value in node.inputs if value.size))
    # Only products and convolutions are left, and they sum no terms.
    return b.full(node.shape, 0, node.dtype)
