"""A builder for values with padded axes: it counts their true elements, masks the rest, and moves them."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfbridge.ir import (
    Broadcast,
    Builder,
    Cast,
    DType,
    DynamicSlice,
    DynamicUpdate,
    Elementwise,
    Fn,
    Gather,
    Iota,
    Node,
    Op,
    Operand,
    Pad,
    Parameter,
    Reshape,
    Slice,
    TensorType,
    Transpose,
    Value,
)
from tfbridge.ir.types import I32
from tfbridge.translate.sizes.formulas import Applied, Atom, Formula, Symbol
from tfbridge.translate.sizes.regrouping import regrouped
from tfbridge.translate.sizes.size import (
    Ledger,
    Size,
    bound,
    bounds,
    factors_of,
    formula_of,
    is_padded,
    joined,
    same,
    same_padding,
    with_room,
)

COUNT = TensorType(I32, ())
MOST_ROOM = 2**31 - 1


def plain_type(type: TensorType) -> TensorType:
    return TensorType(type.dtype, bounds(type.shape)) if is_padded(*type.shape) else type


def is_stretched(x: Value, axis: int) -> bool:
    """Whether all elements along an axis are one, so that the padding may lie anywhere."""
    return isinstance(x.op, Broadcast) and formula_of(x.inputs[0].shape[axis]).constant == 1


def _with(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


class PaddingBuilder(Builder):
    """A padded axis has a Size in its value's shape. Ops and finished graphs hold only bounds."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self.ledger = ledger
        self.counts: dict[Formula, Value] = {}
        self.borrowed: dict[Formula, Value] = {}
        """Stand-ins for the counts that the host computes. They are not among the nodes."""
        self._zeroed: dict[Value, int] = {}

    def place(self, op: Op, inputs: Sequence[Value], shape: Sequence[int] | None = None) -> Value:
        """Emit an op on the bounds as they are. Its result has this true shape, or else no padding."""
        type = op.infer(*(plain_type(x.type) for x in inputs))
        if shape is not None:
            assert bounds(shape) == type.shape, (op, bounds(shape), type)
            if any(bound(size) > MOST_ROOM for size in shape if is_padded(size)):
                raise self.ledger.needs_exact(map(formula_of, shape))
            type = TensorType(type.dtype, tuple(shape))
        node = Node(op, tuple(inputs), type, self.origins)
        self.nodes.append(node)
        return node

    def relabelled(self, x: Value, shape: Sequence[int]) -> Value:
        """The same elements, padding and all, under another true shape."""
        return self.place(Reshape(bounds(shape)), [x], shape)

    def size_of(self, x: Value, axis: int) -> int:
        return with_room(x.shape[axis], bound(x.shape[axis]))

    def count(self, size: int) -> Value:
        """A size as an int32 scalar."""
        return self._computed(formula_of(size))

    def padded(self, x: Value, shape: Iterable[int]) -> Value:
        """`x`, whose true elements come first along each axis, as a value of this true shape."""
        shape = tuple(shape)
        for axis, size in enumerate(shape):
            x = self.relaid(x, axis, with_room(size, bound(size)))
        return x

    def plain(self, x: Value, axes: Iterable[int] | None = None) -> Value:
        """`x` with its padding last, as elements like any other. They hold garbage."""
        for axis in range(x.rank) if axes is None else axes:
            if is_padded(x.shape[axis]):
                x = self.packed(x, axis)
                x = self.relabelled(x, _with(x.shape, axis % x.rank, bound(x.shape[axis])))
        return x

    def filled(self, x: Value, fill: Operand, axes: Iterable[int] | None = None) -> Value:
        """As `plain`, with `fill` in the padding."""
        axes = list(range(x.rank) if axes is None else axes)
        return self.plain(self.cleared(x, fill, axes), axes)

    def cleared(self, x: Value, fill: Operand, axes: Sequence[int]) -> Value:
        """`x`, still padded, with the padding of these axes last and `fill` in it."""
        return self.masked(functools.reduce(self.packed, axes, x), fill, axes)

    def masked(self, x: Value, fill: Operand, axes: Iterable[int]) -> Value:
        """`x`, still padded, with `fill` in the padding of these axes."""
        is_zero = not isinstance(fill, Value) and fill == 0
        for axis in axes:
            size = x.shape[axis]
            if isinstance(size, Size) and not (is_zero and self._holds_zeros(x, axis % x.rank)):
                column = _with((1,) * x.rank, axis % x.rank, size.room)
                mask = self.broadcast(self.reshape(self.is_true(size), column), bounds(x.shape))
                filler = self.broadcast(self._value(fill, x.dtype), bounds(x.shape))
                x = self.place(Elementwise(Fn.SELECT), [mask, x, filler], x.shape)
        return x

    def zeroed(self, x: Value, axis: int, size: int) -> Value:
        """`x` with a true size for an axis whose padding holds zeros, which then need no mask."""
        result = self.relabelled(x, _with(x.shape, axis % x.rank, with_room(size, bound(size))))
        self._zeroed[result] = result.shape[axis]
        return result

    def is_true(self, size: int) -> Value:
        """A plain vector that says which of an axis's elements are not padding."""
        rooms = bounds(factors_of(size))
        tests = [
            self.apply(Fn.LT, self.iota(rooms, axis), self.count(factor))
            for axis, factor in enumerate(factors_of(size))
            if is_padded(factor)
        ]
        return self.reshape(functools.reduce(functools.partial(self.apply, Fn.AND), tests), [bound(size)])

    def packed(self, x: Value, axis: int) -> Value:
        """`x` with all padding of an axis at its end."""
        return self.relaid(x, axis, self.size_of(x, axis))

    def relaid(self, x: Value, axis: int, size: int) -> Value:
        """`x` with an axis's true elements where `size`, which is taken to be equal, has them."""
        axis %= x.rank
        old, shape = x.shape[axis], _with(x.shape, axis, size)
        if old is size or (not is_padded(old, size) and old == size):
            return x
        if is_stretched(x, axis):
            return self.place(Broadcast(bounds(shape)), x.inputs, shape)
        if same_padding(old, size):
            return x if formula_of(old) == formula_of(size) else self.relabelled(x, shape)
        if len(factors_of(old)) == len(factors_of(size)) == 1 or not bound(old):
            return self._resized(x, axis, size)
        return self.taken(x, axis, self._slots(old, self._positions(size)), size)

    def taken(self, x: Value, axis: int, slots: Value, size: int) -> Value:
        """The elements at a plain vector of places along an axis, which then has this size."""
        shape = _with(x.shape, axis, size)
        column = self.reshape(slots, _with((1,) * x.rank, axis, bound(size)))
        return self.place(Gather(axis), [x, self.broadcast(column, bounds(shape))], shape)

    def flattened(self, x: Value) -> Value:
        """A plain vector that starts with the true elements."""
        if 0 not in bounds(x.shape):
            row = _plain_tail(x.shape)
            x = self.packed(self.relabelled(x, (_rows(x.shape, row), row)), 0)
        return self.relabelled(x, [math.prod(bounds(x.shape))])

    def unflattened(self, vector: Value, shape: Sequence[int]) -> Value:
        """The inverse of `flattened`."""
        return self.reshape(self.relabelled(vector, [with_room(math.prod(shape), vector.size)]), shape)

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        if self.ledger.causes and isinstance(value, Size | tuple | list):
            if isinstance(value, Size):
                return self.cast(self.count(value), I32 if dtype is None else dtype)
            if is_padded(*value):
                return self.concat([self.reshape(self.constant(n, dtype or I32), [1]) for n in value], 0)
        return super().constant(value, dtype)

    def iota(self, shape: Sequence[int], axis: int, dtype: DType = I32) -> Value:
        if not is_padded(*shape):
            return super().iota(shape, axis, dtype)
        size = shape[axis]
        counts = self.emit(Iota(bound(size), dtype))
        if len(factors_of(size)) > 1:
            counts = self.cast(self._positions(size), dtype)
        return self.broadcast(
            self.relabelled(counts, _with((1,) * len(shape), axis % len(shape), size)), shape
        )

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        shape = tuple(shape)
        if not is_padded(*shape, *x.shape):
            return super().reshape(x, shape)
        shape = tuple(size if is_padded(size) else int(size) for size in shape)
        if same(shape, x.shape):
            return x
        if (free := regrouped(x.shape, shape)) is not None:
            return self.relabelled(x, free)
        if math.prod(shape) != x.size:
            raise self.ledger.needs_exact(map(formula_of, shape + x.shape))
        if 0 in bounds(shape + x.shape):
            return self.full(shape, 0, x.dtype)
        # Whole rows move, where both shapes end in the same plain sizes.
        row = math.gcd(_plain_tail(x.shape), _plain_tail(shape))
        rows = self.relabelled(x, (_rows(x.shape, row), row))
        return self.relabelled(self.relaid(rows, 0, _rows(shape, row)), shape)

    def broadcast(self, x: Value, shape: Iterable[int]) -> Value:
        shape = tuple(shape)
        if not is_padded(*shape, *x.shape):
            return super().broadcast(x, shape)
        if x.rank < len(shape):
            x = self.relabelled(x, (1,) * (len(shape) - x.rank) + x.shape)
        stretched = [
            not is_padded(old) and old == 1 and (is_padded(new) or new != 1)
            for old, new in zip(x.shape, shape)
        ]
        if any(old != new for old, new, grows in zip(x.shape, shape, stretched) if not grows):
            raise self.ledger.needs_exact(map(formula_of, shape + x.shape))
        result = [new if grows else old for old, new, grows in zip(x.shape, shape, stretched)]
        return self.place(Broadcast(bounds(result)), [x], result) if any(stretched) else x

    def slice_axis(self, x: Value, axis: int, picked: range) -> Value:
        if not is_padded(*x.shape):
            return super().slice_axis(x, axis, picked)
        if picked and not max(picked[0], picked[-1]) < x.shape[axis]:
            raise self.ledger.needs_exact([formula_of(x.shape[axis])])
        return self.part(x, axis, picked.start if picked else 0, len(picked), picked.step)

    def part(self, x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
        if not is_padded(*x.shape, start, count, step):
            return super().part(x, axis, start, count, step)
        axis %= x.rank
        if same((start, count, step), (0, x.shape[axis], 1)):
            return x
        x = self.packed(x, axis)
        room = bound(x.shape[axis])
        if not (room and bound(count)):
            return self.full(_with(x.shape, axis, count), 0, x.dtype)
        if is_padded(start, step):
            count = with_room(count, min(bound(count), room))
            steps = self.mul(self.iota([bound(count)], 0), step)
            return self.taken(x, axis, self.add(steps, self.count(start)), count)
        there = len(range(start, room if step > 0 else -1, step)) if start < room else 0
        if not there or (not is_padded(count) and count > there):
            return self.taken(x, axis, self.add(self.mul(self.iota([bound(count)], 0), step), start), count)
        shape = _with(x.shape, axis, with_room(count, min(bound(count), there)))
        op = Slice(_with((0,) * x.rank, axis, start), _with((1,) * x.rank, axis, step), bounds(shape))
        return self.place(op, [x], shape)

    def dynamic_slice(self, x: Value, starts: Mapping[int, Value], shape: Iterable[int]) -> Value:
        shape = tuple(size if is_padded(size) else int(size) for size in shape)
        axes = _cut_axes(x, shape, starts)
        return self.emit(DynamicSlice(axes, shape), x, *(starts[axis] for axis in axes)) if axes else x

    def dynamic_update(self, x: Value, update: Value, starts: Mapping[int, Value]) -> Value:
        axes = _cut_axes(x, update.shape, starts)
        return self.emit(DynamicUpdate(axes), x, update, *(starts[axis] for axis in axes)) if axes else update

    def pad(
        self,
        x: Value,
        before: Iterable[int],
        after: Iterable[int],
        fill: Operand = 0,
        between: Iterable[int] = (),
    ) -> Value:
        before, after, between = tuple(before), tuple(after), tuple(between) or (0,) * x.rank
        if not is_padded(*x.shape, *before, *after, *between):
            return super().pad(x, before, after, fill, between)
        zeros, filler = (0,) * x.rank, self._value(fill, x.dtype)
        for axis, (low, high, gap) in enumerate(zip(before, after, map(int, between))):
            if not (is_padded(low, high) or low or high or gap):
                continue
            old = x.shape[axis]
            if gap and not old > 0:
                raise self.ledger.needs_exact(map(formula_of, x.shape))
            size = low + old + high + gap * (old - 1)
            x = self.cleared(x, fill, [axis]) if bound(high) or gap else self.packed(x, axis)
            amounts = (_with(zeros, axis, max(bound(amount), 0)) for amount in (low, high, gap))
            op = Pad(*amounts)
            room = op.infer(plain_type(x.type), filler.type).shape[axis]
            x = self.place(op, [x, filler], _with(x.shape, axis, room))
            if is_padded(low):
                x = self.part(x, axis, bound(low) - low, size)
            else:
                x = self.relaid(x, axis, with_room(size, min(room, bound(size))))
        return x

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not any(is_padded(*part.shape) for part in parts):
            return super().concat(parts, axis)
        return super().concat([x for x in parts if bound(x.shape[axis])] or parts[:1], axis)

    def _holds_zeros(self, x: Value, axis: int) -> bool:
        """Views and casts keep the zeros, and hand on the very Size that `zeroed` made."""
        size = x.shape[axis]
        while x not in self._zeroed and isinstance(x.op, Reshape | Transpose | Cast):
            x = x.inputs[0]
        return self._zeroed.get(x) is size

    def _resized(self, x: Value, axis: int, size: int) -> Value:
        shape, zeros = _with(x.shape, axis, size), (0,) * x.rank
        if (more := bound(size) - bound(x.shape[axis])) <= 0:
            return self.place(Slice(zeros, (1,) * x.rank, bounds(shape)), [x], shape)
        return self.place(Pad(zeros, _with(zeros, axis, more), zeros), [x, self.constant(0, x.dtype)], shape)

    def _positions(self, size: int) -> Value:
        """For each place of an axis, the number of the true element there."""
        rooms = bounds(factors_of(size))
        numbers = self.iota(rooms, 0)
        for axis, factor in enumerate(factors_of(size)[1:], 1):
            numbers = self.add(self.mul(numbers, self.count(factor)), self.iota(rooms, axis))
        return self.reshape(numbers, [bound(size)])

    def _slots(self, size: int, positions: Value) -> Value:
        """The inverse of `_positions`."""
        first, *others = factors_of(size)
        slots, stride = [], 1
        for factor in reversed(others):
            divisor = self.apply(Fn.MAX, self.count(factor), 1)
            slots.append(self.mul(self.apply(Fn.REM, positions, divisor), stride))
            positions, stride = self.div(positions, divisor), stride * bound(factor)
        leading = self.mul(self.apply(Fn.MIN, positions, bound(first) - 1), stride) if others else positions
        return functools.reduce(self.add, slots, leading)

    def _computed(self, formula: Formula) -> Value:
        if formula.constant is not None:
            return self.constant(formula.constant, I32)
        if formula not in self.counts:
            if max(formula.most, -formula.least) > MOST_ROOM:
                raise self.ledger.needs_exact([formula])
            if isinstance(formula.atom, Symbol) and formula.is_counted:
                # It was counted inside a loop or a branch.
                raise self.ledger.needs_exact([formula])
            if not formula.is_counted:
                value = self.borrowed[formula] = Node(Parameter(f"size {formula}", COUNT), (), COUNT)
            else:
                products = [
                    functools.reduce(self.mul, map(self._of_atom, monomial), self.constant(weight, I32))
                    for monomial, weight in formula.terms.items()
                ]
                value = functools.reduce(self.add, products)
            self.note_count(formula, value)
        return self.counts[formula]

    def note_count(self, formula: Formula, value: Value) -> None:
        self.counts[formula] = value

    def _of_atom(self, atom: Atom) -> Value:
        if not isinstance(atom, Applied) or not Formula.of(atom).is_counted:
            return self._computed(Formula.of(atom))
        x, y = self._computed(atom.left), self._computed(atom.right)
        if atom.function in ("min", "max"):
            return self.apply(Fn.MIN if atom.function == "min" else Fn.MAX, x, y)
        rest = self.apply(Fn.REM, x, y)
        if atom.left.least < 0:
            rest = self.apply(Fn.REM, self.add(rest, y), y)
        return rest if atom.function == "mod" else self.div(self.sub(x, rest), y)


def _cut_axes(x: Value, block: Sequence[int], starts: Mapping[int, Value]) -> tuple[int, ...]:
    """A padded block is taken to be whole."""
    return tuple(
        axis
        for axis, (size, whole) in enumerate(zip(block, x.shape))
        if (size != whole if is_padded(size) or axis not in starts else not same([size], [whole]))
    )


def _plain_tail(shape: Sequence[int]) -> int:
    last = factors_of(joined(shape))[-1]
    return math.gcd(formula_of(last).content, bound(last))


def _rows(shape: Sequence[int], row: int) -> int:
    *head, last = factors_of(joined(shape))
    return joined([*head, with_room(last // row, bound(last) // row)])
