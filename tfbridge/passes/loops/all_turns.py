"""Computes a value of a loop's body for all turns at once, with one more axis in front."""

from collections.abc import Mapping
from dataclasses import replace

from tfbridge.ir import (
    BatchMatMulTranspose,
    Broadcast,
    Builder,
    Concat,
    Convolution,
    Layout,
    Node,
    Pointwise,
    Reshape,
    Slice,
    Transpose,
    Value,
)

STACKABLE = Reshape | Transpose | Broadcast | Slice | Concat | Pointwise | BatchMatMulTranspose | Convolution


def rows_first(b: Builder, x: Value, axis: int) -> Value:
    """Each row along `axis` as a DynamicSlice gives it."""
    moved = b.transpose(x, [axis, *(other for other in range(x.rank) if other != axis)])
    return b.reshape(moved, (x.shape[axis], *x.shape[:axis], 1, *x.shape[axis + 1 :]))


def rows_back(b: Builder, rows: Value, axis: int) -> Value:
    """Undoes `rows_first`."""
    x = b.reshape(rows, rows.shape[: axis + 1] + rows.shape[axis + 2 :])
    return b.transpose(x, [*range(1, axis + 1), 0, *range(axis + 1, x.rank)])


def for_all_turns(b: Builder, node: Node, stacks: Mapping[Value, Value]) -> Value:
    """`stacks` holds those of the node's inputs that change. A product or convolution may have one such."""
    count = next(stacks[x].shape[0] for x in node.inputs if x in stacks)
    b.origins, op, shape = node.origins, node.op, (count, *node.shape)
    if isinstance(op, BatchMatMulTranspose):
        return stacked_product(b, node, stacks, summed=False)
    x, *others = (stacks.get(x) or b.broadcast(x, (count, *x.shape)) for x in node.inputs)
    match op:
        case Reshape():
            return b.reshape(x, shape)
        case Broadcast():
            return b.broadcast(x, shape)
        case Transpose(perm):
            return b.transpose(x, [0, *(axis + 1 for axis in perm)])
        case Slice(starts, steps):
            return b.emit(Slice((0, *starts), (1, *steps), shape), x)
        case Concat(axis):
            return b.concat([x, *others], axis + 1)
        case Convolution():
            images = b.reshape(x, (count * x.shape[1], *x.shape[2:]))
            return b.reshape(b.emit(op, images, *node.inputs[1:]), shape)
    return b.emit(op, x, *others)


def stacked_product(b: Builder, node: Node, stacks: Mapping[Value, Value], summed: bool) -> Value:
    """The turns are a new label, which the result has unless it is `summed`."""
    op = node.op
    assert isinstance(op, BatchMatMulTranspose)
    count = next(stacks[x].shape[0] for x in node.inputs if x in stacks)

    def with_turns(layout: Layout, has_them: bool) -> Layout:
        return replace(layout, labels=(len(op.extents),) * has_them + layout.labels)

    x, y = (with_turns(layout, value in stacks) for layout, value in zip((op.x, op.y), node.inputs))
    shape = node.shape if summed else (count, *node.shape)
    whole = BatchMatMulTranspose((*op.extents, count), x, y, with_turns(op.out, not summed), shape)
    return b.emit(whole, *(stacks.get(value, value) for value in node.inputs))
