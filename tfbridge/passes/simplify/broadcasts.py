"""Does pointwise work before the broadcast, on fewer elements."""

from tfbridge.ir import Broadcast, Node, Pointwise, Value
from tfbridge.passes.engine.driver import Rewriter, rewrites


@rewrites(Pointwise)
def compute_before_broadcast(b: Rewriter, node: Node) -> Value | None:
    for operand in node.inputs:
        if not isinstance(operand.op, Broadcast):
            return None
    narrow = [operand.inputs[0] for operand in node.inputs]
    shape = tuple(map(max, zip(*(x.shape for x in narrow))))
    if shape == node.shape:
        return None
    return b.broadcast(b.emit(node.op, *(b.broadcast(x, shape) for x in narrow)), node.shape)
