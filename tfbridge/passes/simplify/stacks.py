"""Undoes the stacking round a cache that a model extends by a row and then cuts to its old length."""

from tfbridge.ir import Concat, Node, Reshape, Slice, Value
from tfbridge.passes.analysis.stacks import read_stack
from tfbridge.passes.engine.driver import Rewriter, rewrites


@rewrites(Slice)
def slice_stacked_concats(b: Rewriter, node: Node) -> Value | None:
    """A slice that takes just one piece of each stacked Concat is the stack of those pieces."""
    op, (stack,) = node.op, node.inputs
    assert isinstance(op, Slice)
    cut = [axis for axis, size in enumerate(stack.shape) if size != node.shape[axis]]
    if not isinstance(stack.op, Concat) or len(cut) != 1 or cut == [stack.op.axis] or set(op.steps) != {1}:
        return None
    (axis,), pieces = cut, []
    for part in stack.inputs:
        if (piece := _piece(part, axis, op.starts[axis], node.shape[axis])) is None:
            return None
        pieces.append((piece, (*part.shape[:axis], node.shape[axis], *part.shape[axis + 1 :])))
    return b.concat([b.reshape(*piece) for piece in pieces], stack.op.axis)


def _piece(x: Value, axis: int, start: int, length: int) -> Value | None:
    """The operand of a Concat that has just these elements of x, in their order."""
    inner = x.inputs[0] if isinstance(x.op, Reshape) else x
    if not isinstance(inner.op, Concat):
        return None
    along = inner.op.axis
    if inner.shape[along:] != x.shape[axis:]:
        return None
    for piece in inner.inputs:
        if start == 0 and piece.shape[along] == length:
            return piece
        start -= piece.shape[along]
    return None


@rewrites(Concat)
def cancel_restacking(b: Rewriter, node: Node) -> Value | None:
    is_view = all(isinstance(x.op, Slice | Reshape) for x in node.inputs)
    stack = read_stack(node) if is_view else None
    if stack and all(_unreshaped(part.new) is part.old for part in stack.parts):
        return b.reshape(stack.whole, node.shape)
    return None


def _unreshaped(x: Value) -> Value:
    while isinstance(x.op, Reshape):
        x = x.inputs[0]
    return x
