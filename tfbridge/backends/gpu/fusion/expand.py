"""Turns one stored value into a kernel, with every view and unstored op before it composed in."""

import math
from collections.abc import Mapping, Sequence

from tfbridge.backends.gpu.fusion.convolution import convolution_kernel_parts
from tfbridge.backends.gpu.fusion.roots import MOST_CONCAT_PARTS, is_literal, skip_views
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store, make_kernel, position
from tfbridge.backends.gpu.kernel_ir.narrow import Field
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Bound,
    Buffer,
    Computed,
    Contraction,
    Guard,
    Lookup,
    Position,
    Reduction,
    Running,
    Scalar,
    Sorted,
    Taken,
    apply,
    axes_of,
    cast,
    inside,
    literal,
    load,
    needed,
)
from tfbridge.ir import (
    BatchMatMulTranspose,
    Concat,
    Constant,
    Convolving,
    DType,
    DynamicSlice,
    DynamicUpdate,
    Fn,
    Gather,
    InvalidIR,
    Iota,
    Layout,
    Node,
    PackedProduct,
    Pad,
    Pointwise,
    Reduce,
    Reshape,
    Routine,
    Scan,
    Scatter,
    SortTile,
    Suppress,
    Value,
    View,
    merge_origins,
)
from tfbridge.ir.index import ZERO, Axis, Index, flatten, unflatten
from tfbridge.ir.types import F32, FLOATS, I32, Axes, Shape

FINEST_INTERLEAVING = 16

Point = tuple[Index, ...]


def wide(dtype: DType) -> DType:
    """The type in which a kernel accumulates `dtype`."""
    return dtype if dtype.itemsize >= 4 else F32 if dtype in FLOATS else I32


def _point(axes: Sequence[Axis]) -> Point:
    return tuple(axis.index for axis in axes)


def _moved(point: Point, axis: int, index: Index) -> Point:
    return (*point[:axis], index, *point[axis + 1 :])


def _interleaves(concat: Node, axis: int) -> bool:
    """Whether its parts alternate so finely that a kernel for each would write only scraps of every line."""
    run_bytes = math.prod(concat.shape[axis:]) * concat.dtype.itemsize
    return run_bytes <= FINEST_INTERLEAVING and len(concat.inputs) <= MOST_CONCAT_PARTS


class Expansion:
    """Builds the kernels that fill one buffer, and notes the TF nodes that it meets on the way."""

    def __init__(self, buffers: Mapping[Value, Buffer]) -> None:
        self._buffers = buffers
        self._known: dict[tuple[Value, Point, Guard], Scalar] = {}
        self._met: list[Node] = []
        self.met: dict[Kernel, list[Node]] = {}
        """The nodes that each kernel has its origins from."""

    def copy(self, value: Value, target: Buffer) -> Kernel:
        axes = [Axis(size) for size in value.shape]
        return self._kernel(axes, (), Store(target, position(axes), self._read(value, _point(axes))))

    def kernels(self, node: Node) -> list[Kernel]:
        target, axes = self._buffers[node], [Axis(size) for size in node.shape]
        match node.op:
            case Concat(axis) if not _interleaves(node, axis):
                return self._parts(node, axis)
            case Scatter():
                return [self.copy(node.inputs[0], target), self._scatter(node, node.op)]
            case Suppress(count):
                return [self._suppression(node, count)]
            case DynamicUpdate() if node.inputs[1].shape == node.shape:
                return [self.copy(node.inputs[1], target)]
            case DynamicUpdate(moved):
                return [self.copy(node.inputs[0], target), self._patch(node, moved)]
            case Reduce(combine, reduced_axes):
                (x,) = node.inputs
                every = [Axis(x.shape[i]) if i in reduced_axes else axis for i, axis in enumerate(axes)]
                rows, reduced = axes, [every[i] for i in reduced_axes]
                value = cast(self._read(x, _point(every)), wide(x.dtype))
                if over := axes_of(_point(reduced)):
                    value = Reduction(value.dtype, combine, value, over)
            case Scan(combine, axis):
                rows, reduced = axes[:axis] + axes[axis + 1 :], [axes[axis]]
                value = cast(self._read(node.inputs[0], _point(axes)), wide(node.dtype))
                if over := axes_of(_point(reduced)):
                    value = Running(value.dtype, combine, value, over)
            case SortTile(bitonic):
                rows, reduced = axes[:-1], axes[-1:]
                value = Sorted(node.dtype, self._read(node.inputs[0], _point(axes)), axes[-1].index, bitonic)
            case Routine() as routine:
                walks = [[Axis(size) for size in x.shape] for x in node.inputs]
                rows, reduced = axes, [axis for walk in walks for axis in walk]
                arguments = tuple(self._read(x, _point(walk)) for x, walk in zip(node.inputs, walks))
                value = Computed(node.dtype, routine.plain, arguments, tuple(map(position, [*walks, axes])))
            case BatchMatMulTranspose() as op:
                labels = [Axis(extent) for extent in op.extents]
                axes = rows = [labels[label] for label in op.out.labels]
                reduced = [labels[label] for label in op.contracted]
                x_read, y_read = (self._operand(*each, labels) for each in zip(node.inputs, (op.x, op.y)))
                value = Contraction(wide(node.dtype), x_read, y_read, axes_of(_point(reduced)), None)
            case PackedProduct() as op:
                rows, (reduced, value) = axes, self._packed_product(node, op, *_point(axes))
            case Convolving() as op:
                first, second = (self._buffers[skip_views(x, Reshape)] for x in node.inputs)
                shapes = node.inputs[0].shape, node.inputs[1].shape
                axes, reduced, value = convolution_kernel_parts(op, (first, second), shapes, wide(node.dtype))
                rows = axes
            case _:
                rows, reduced = axes, []
                value = self._compute(node, _point(axes), ())
        if isinstance(value, Contraction) and not value.over:
            value = apply(Fn.MUL, cast(value.x, value.dtype), cast(value.y, value.dtype))
        self._met.append(node)
        return [self._kernel(rows, reduced, Store(target, position(axes), cast(value, node.dtype)))]

    def _kernel(self, rows: Sequence[Axis], reduced: Sequence[Axis], store: Store) -> Kernel:
        kernel = make_kernel(rows, reduced, [store], merge_origins(*(node.origins for node in self._met)))
        self.met[kernel], self._met = self._met, []
        return kernel

    def _parts(self, node: Node, axis: int) -> list[Kernel]:
        """One kernel for each part, so that each can join whatever computes it."""
        kernels, start = [], 0
        for part in node.inputs:
            axes = [Axis(size) for size in part.shape]
            offset = flatten(_moved(_point(axes), axis, axes[axis].index + start), node.shape)
            value = self._read(part, _point(axes))
            self._met.append(node)
            kernels.append(self._kernel(axes, (), Store(self._buffers[node], offset, value)))
            start += part.shape[axis]
        return kernels

    def _scatter(self, node: Node, op: Scatter) -> Kernel:
        _, indices, updates = node.inputs
        axes = [Axis(size) for size in updates.shape]
        chosen, size = self._read(indices, _point(axes)), node.shape[op.axis]
        # Clamped into one more place at each end, the index still shows whether it was out of range.
        shifted = apply(Fn.ADD, chosen, literal(1, chosen.dtype))
        place = Index.of(Lookup(shifted, size + 2)) - 1
        offset = flatten(_moved(_point(axes), op.axis, place), node.shape)
        value = self._read(updates, _point(axes))
        self._met.append(node)
        return self._kernel(
            axes, (), Store(self._buffers[node], offset, value, (Bound(place, size),), op.combine)
        )

    def _suppression(self, node: Node, count: int) -> Kernel:
        sizes = (*node.inputs[1].shape, count)
        image, kind, box, turn = map(Axis, sizes)
        corner, rule, half = Axis(4), Axis(5), Axis(2)
        sweeps = [image, box, corner], [image, kind, box], [rule]
        sources = tuple(
            load(self._buffers[skip_views(x, Reshape)], position(axes))
            for x, axes in zip(node.inputs, sweeps)
        )
        rows = [image, kind, half, turn]
        store = Store(self._buffers[node], position(rows), Taken(I32, sources, position(rows), sizes))
        self._met.append(node)
        return self._kernel(rows, [box, corner, rule], store)

    def _patch(self, node: Node, moved: Axes) -> Kernel:
        _, update, *starts = node.inputs
        axes = [Axis(size) for size in update.shape]
        place = self._within(node.shape, update.shape, _point(axes), dict(zip(moved, starts)))
        value = self._read(update, _point(axes))
        self._met.append(node)
        return self._kernel(axes, (), Store(self._buffers[node], flatten(place, node.shape), value))

    def _within(self, whole: Shape, block: Shape, point: Point, starts: Mapping[int, Value]) -> Point:
        """Where a point of the block lies in the whole."""
        for axis, start in starts.items():
            first = Lookup(self._read(start, ()), whole[axis] - block[axis] + 1)
            point = _moved(point, axis, point[axis] + Index.of(first))
        return point

    def _packed_product(
        self, node: Node, op: PackedProduct, row: Index, column: Index
    ) -> tuple[list[Axis], Scalar]:
        """The reduced axes, and the sum at one point."""
        x, words, *of_groups = node.inputs
        (_, blocks, width), groups = words.shape, of_groups[0].shape[1]
        depth = group, block, field, word = list(map(Axis, (groups, blocks // groups, op.fields, width)))
        zero, *scales = (self._read(each, (column, group.index)) for each in of_groups)
        packed = self._read(words, (column, position([group, block]), word.index))
        weight = apply(Field(op.bits), packed, Position(I32, field.index), zero)
        for scale in scales:
            weight = apply(Fn.MUL, weight, cast(scale, F32))
        operands = self._read(x, (row, position(depth))), cast(weight, x.dtype)
        return depth, Contraction(F32, *operands, axes_of(_point(depth)), None)

    def _operand(self, value: Value, layout: Layout, labels: Sequence[Axis]) -> Scalar:
        return self._read(value, tuple(unflatten(position([labels[i] for i in layout.labels]), value.shape)))

    def _read(self, value: Value, point: Point, guard: Guard = ()) -> Scalar:
        # A number's TF names are left out: equal ones are shared all over a model.
        source = value
        while isinstance(source.op, View) and source not in self._buffers:
            source = source.inputs[0]
        if is_literal(source) and source not in self._buffers:
            return self._compute(source, (), ())
        while isinstance(value.op, View) and value not in self._buffers:
            self._met.append(value)
            point, value = tuple(value.op.source_index(point, value.inputs[0].shape)), value.inputs[0]
        if value in self._buffers:
            return load(self._buffers[value], flatten(point, value.shape), guard)
        key = value, point, guard
        if key not in self._known:
            self._known[key] = self._compute(value, point, guard)
            self._met.append(value)
        return self._known[key]

    def _compute(self, node: Node, point: Point, guard: Guard) -> Scalar:
        match node.op:
            case Pointwise() as op:
                return apply(op, *(self._read(x, point, guard) for x in node.inputs))
            case View() as view:
                (x,) = node.inputs
                return self._read(x, tuple(view.source_index(point, x.shape)), guard)
            case Constant(array) if is_literal(node):
                return literal(array.reshape(()), node.dtype)
            case Iota():
                return Position(node.dtype, point[0])
            case Gather(axis):
                x, indices = node.inputs
                chosen = Index.of(Lookup(self._read(indices, point, guard), x.shape[axis]))
                return self._read(x, _moved(point, axis, chosen), guard)
            case DynamicSlice(moved):
                x, *starts = node.inputs
                return self._read(
                    x, self._within(x.shape, node.shape, point, dict(zip(moved, starts))), guard
                )
            case Pad() as pad:
                return self._padded(node, pad, point, guard)
            case Concat(axis):
                return self._concatenated(node, axis, point, guard)
        raise InvalidIR(f"{node.op} must be lowered before it is scheduled")

    def _padded(self, node: Node, pad: Pad, point: Point, guard: Guard) -> Scalar:
        x, fill = node.inputs
        inner, bounds = [], []
        for index, before, between, size in zip(point, pad.before, pad.between, x.shape):
            inner.append((index - before) // (between + 1))
            bounds += [Bound(inner[-1], size), Bound((index - before) % (between + 1), 1)]
        value = self._read(x, tuple(inner), needed([*guard, *bounds]))
        return apply(Fn.SELECT, inside(needed(bounds)), value, self._read(fill, ()))

    def _concatenated(self, node: Node, axis: int, point: Point, guard: Guard) -> Scalar:
        choices, start = [], 0
        # Stacked parts are all read at every point, so that they share the work that they have in common.
        is_stack = node.shape[axis] == len(node.inputs) and _interleaves(node, axis)
        for part in node.inputs:
            bound = Bound(point[axis] - start, part.shape[axis])
            if is_stack:
                value = self._read(part, _moved(point, axis, ZERO), guard)
            else:
                value = self._read(part, _moved(point, axis, bound.position), needed([*guard, bound]))
            choices.append((inside(needed([bound])), value))
            start += part.shape[axis]
        result = choices.pop()[1]
        for condition, value in reversed(choices):
            result = apply(Fn.SELECT, condition, value, result)
        return result
