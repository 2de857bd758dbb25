"""Builds graphs node by node."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfbridge.ir.control import Control, Result
from tfbridge.ir.elementwise import Cast, Elementwise, Fn
from tfbridge.ir.graph import Graph, Node, Op, Value
from tfbridge.ir.placement import Concat, Pad
from tfbridge.ir.positions import DynamicSlice, DynamicUpdate
from tfbridge.ir.products import BatchMatMulTranspose, Dot, Layout
from tfbridge.ir.reductions import Combine, Reduce
from tfbridge.ir.routines import Routine, as_pairs
from tfbridge.ir.sources import Constant, Iota, Parameter
from tfbridge.ir.types import I32, DType, Shape, TensorType
from tfbridge.ir.views import Broadcast, Reshape, Slice, Transpose

Operand: TypeAlias = Value | complex
"""A Python number takes the dtype of the operand beside it."""


def _ints(numbers: Iterable[int]) -> Shape:
    return tuple(map(int, numbers))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that NumPy's rule gives, for shapes that are known to fit, of any rank."""
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)


class Builder:
    """`emit` adds any op. The other methods spell common ones, and add nothing where nothing would change."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origins: tuple[str, ...] = ()
        """The TF names that new nodes get."""

    def emit(self, op: Op, *inputs: Value) -> Value:
        node = Node(op, inputs, op.infer(*(value.type for value in inputs)), self.origins)
        self.nodes.append(node)
        return node

    def finish(
        self, inputs: Iterable[Value], outputs: Iterable[Value], weights: Iterable[Value] = ()
    ) -> Graph:
        return Graph(self.nodes, list(inputs), list(outputs), list(weights))

    def finish_body(
        self, inputs: Iterable[Value], carried: Sequence[Value], goes_on: Value, weights: Iterable[Value] = ()
    ) -> Graph:
        """The body of a While. `carried` are the next values of the first inputs."""
        updates = {position: position for position in range(len(carried))}
        return Graph(self.nodes, list(inputs), [*carried, goes_on], list(weights), updates)

    def parameter(self, name: str, type: TensorType) -> Value:
        return self.emit(Parameter(name, type))

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        with np.errstate(over="ignore"):
            return self.emit(Constant(np.asarray(value, dtype)))

    def full(self, shape: Iterable[int], value: complex, dtype: DType) -> Value:
        return self.broadcast(self.constant(value, dtype), shape)

    def iota(self, shape: Sequence[int], axis: int, dtype: DType = I32) -> Value:
        """Each element's index along `axis`."""
        counts = self.emit(Iota(int(shape[axis]), dtype))
        return self.broadcast(self.reshape(counts, [counts.size] + [1] * len(shape[axis:][1:])), shape)

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        shape = _ints(shape)
        return x if shape == x.shape else self.emit(Reshape(shape), x)

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        perm = _ints(perm)
        return x if perm == tuple(range(x.rank)) else self.emit(Transpose(perm), x)

    def broadcast(self, x: Value, shape: Iterable[int]) -> Value:
        """Broadcast by NumPy's rule, which may add leading axes."""
        shape = _ints(shape)
        x = self.reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
        return x if shape == x.shape else self.emit(Broadcast(shape), x)

    def slice(self, x: Value, ranges: Sequence[range]) -> Value:
        """The elements at `ranges`, one for each axis."""
        if all(picked == range(size) for picked, size in zip(ranges, x.shape, strict=True)):
            return x
        starts = _ints(picked.start if picked else 0 for picked in ranges)
        steps = _ints(picked.step if len(picked) > 1 else 1 for picked in ranges)
        return self.emit(Slice(starts, steps, _ints(map(len, ranges))), x)

    def slice_axis(self, x: Value, axis: int, picked: range) -> Value:
        ranges = [range(size) for size in x.shape]
        ranges[axis] = picked
        return self.slice(x, ranges)

    def part(self, x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
        """`count` elements along an axis, which has them."""
        return self.slice_axis(x, axis, range(start, start + count * step, step))

    def dynamic_slice(self, x: Value, starts: Mapping[int, Value], shape: Iterable[int]) -> Value:
        """The block of `shape` at `starts`, which are int32 scalars by axis."""
        shape = _ints(shape)
        axes = tuple(axis for axis in range(x.rank) if shape[axis] != x.shape[axis])
        return self.emit(DynamicSlice(axes, shape), x, *(starts[axis] for axis in axes)) if axes else x

    def dynamic_update(self, x: Value, update: Value, starts: Mapping[int, Value]) -> Value:
        """`x` with `update` at `starts`, which are int32 scalars by axis."""
        axes = tuple(axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis])
        return self.emit(DynamicUpdate(axes), x, update, *(starts[axis] for axis in axes)) if axes else update

    def control(self, op: Control, first: Value, operands: Iterable[Value]) -> list[Value]:
        """The results of a While or a Case."""
        node = self.emit(op, first, *operands)
        return [self.emit(Result(position, type), node) for position, type in enumerate(op.result_types)]

    def routine(self, op: Routine, *operands: Value) -> list[Value]:
        """The parts of a routine's result. Its operands may have any shape of the right size."""
        packed = self.emit(op, *(self.reshape(x, type.shape) for x, type in zip(operands, op.operand_types)))
        if len(op.part_types) == 1:
            return [packed]
        parts = []
        for start, type in zip(op.part_starts, op.part_types):
            end = start + as_pairs(type).size
            if type.dtype == packed.dtype:
                part = self.slice(packed, [range(start, end)])
            else:
                part = self.apply(
                    Fn.COMPLEX, *(self.slice(packed, [range(start + i, end, 2)]) for i in (0, 1))
                )
            parts.append(self.reshape(part, type.shape))
        return parts

    def pad(
        self,
        x: Value,
        before: Iterable[int],
        after: Iterable[int],
        fill: Operand = 0,
        between: Iterable[int] = (),
    ) -> Value:
        op = Pad(_ints(before), _ints(after), _ints(between) or (0,) * x.rank)
        if not any(op.before + op.after + op.between):
            return x
        return self.emit(op, x, self._value(fill, x.dtype))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [part for part in parts if part.shape[axis]] or parts[:1]
        return parts[0] if len(parts) == 1 else self.emit(Concat(axis % parts[0].rank), *parts)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.emit(Cast(dtype), x)

    def apply(self, fn: Fn, *operands: Operand) -> Value:
        """An elementwise function of operands that broadcast by NumPy's rule."""
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Value))
        values = [self._value(x, dtype) for x in operands]
        shape = broadcast_shapes(*(x.shape for x in values))
        return self.emit(Elementwise(fn), *(self.broadcast(x, shape) for x in values))

    def add(self, x: Operand, y: Operand) -> Value:
        return self.apply(Fn.ADD, x, y)

    def sub(self, x: Operand, y: Operand) -> Value:
        return self.apply(Fn.SUB, x, y)

    def mul(self, x: Operand, y: Operand) -> Value:
        return self.apply(Fn.MUL, x, y)

    def div(self, x: Operand, y: Operand) -> Value:
        return self.apply(Fn.DIV, x, y)

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        """One of the two choices must be a Value, to give the dtype."""
        return self.apply(Fn.SELECT, condition, if_true, if_false)

    def reduce(self, combine: Combine, x: Value, axes: Iterable[int], keep_dims: bool = True) -> Value:
        axes = {int(axis) % x.rank for axis in axes}
        needed = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
        result = self.emit(Reduce(combine, needed), x) if needed else x
        return (
            result if keep_dims else self.reshape(result, (n for i, n in enumerate(x.shape) if i not in axes))
        )

    def product(
        self,
        x: Value,
        x_labels: Sequence[Hashable],
        y: Value,
        y_labels: Sequence[Hashable],
        out_labels: Sequence[Hashable],
        conjugate: tuple[bool, bool] = (False, False),
    ) -> Value:
        """An einsum of two operands, with each label in at least two of the three lists."""
        sizes = dict(zip(x_labels, x.shape, strict=True)) | dict(zip(y_labels, y.shape, strict=True))
        number = {label: i for i, label in enumerate(sizes)}
        layouts = [
            Layout(tuple(number[label] for label in labels), flag)
            for labels, flag in zip((x_labels, y_labels, out_labels), (*conjugate, False))
        ]
        matrices = x.rank == y.rank == len(out_labels) == 2 and not {*x_labels} & {*y_labels} & {*out_labels}
        op = Dot if matrices else BatchMatMulTranspose
        shape = tuple(sizes[label] for label in out_labels)
        return self.emit(op(tuple(sizes.values()), layouts[0], layouts[1], layouts[2], shape), x, y)

    def _value(self, x: Operand, dtype: DType) -> Value:
        return x if isinstance(x, Value) else self.constant(x, dtype)
