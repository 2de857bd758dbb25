"""Reads and writes at positions that turn out to be known, or not to matter."""

from tfbridge.ir import Broadcast, DynamicSlice, DynamicUpdate, Iota, Node, Slice, Value
from tfbridge.passes.engine.driver import Rewriter, rewrites
from tfbridge.passes.engine.splats import splat_value


@rewrites(DynamicSlice)
def shorten_dynamic_slices(b: Rewriter, node: Node) -> Value | None:
    assert isinstance(node.op, DynamicSlice)
    x, *starts = node.inputs
    numbers = [number for start in starts if (number := splat_value(start)) is not None]
    if len(numbers) == len(starts):
        picked = [range(size) for size in node.shape]
        for axis, number in zip(node.op.axes, numbers):
            first = min(max(int(number), 0), x.shape[axis] - node.shape[axis])
            picked[axis] = range(first, first + node.shape[axis])
        return b.slice(x, picked)
    if isinstance(x.op, Broadcast) and all(x.inputs[0].shape[axis] == 1 for axis in node.op.axes):
        return b.broadcast(x.inputs[0], node.shape)
    if node.op.inside and node.size == 1 and (counted := _counting(x)):
        return b.reshape(b.add(b.mul(b.cast(starts[0], x.dtype), counted.step), counted.start), node.shape)
    if isinstance(x.op, DynamicUpdate) and x.op.axes == node.op.axes and list(x.inputs[2:]) == starts:
        return x.inputs[1] if x.inputs[1].type == node.type else None
    return None


def _counting(x: Value) -> range | None:
    match x:
        case Node(Iota(size)):
            return range(size)
        case Node(Slice([start], [step], [count]), [Node(Iota())]) if step > 0 or x.dtype.kind == "i":
            return range(start, start + step * count, step)
    return None
