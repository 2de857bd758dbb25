"""Cuts a kernel's rows into parts that different blocks work on."""

from collections.abc import Sequence

from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store, make_kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Bound,
    Buffer,
    Change,
    Load,
    Position,
    Reduction,
    Scalar,
    apply,
    cast,
    inside,
    literal,
    load,
    needed,
)
from tfbridge.ir import Combine, DType, Fn, TensorType
from tfbridge.ir.index import Axis
from tfbridge.ir.types import I64


def _part_length(extent: int, count: int, quantum: int) -> int:
    """A multiple of `quantum` that divides the extent if one is near, or else a power of two."""
    wanted = -(-extent // count)
    near = range(wanted // quantum * quantum or quantum, min(2 * wanted, wanted + 512 * quantum), quantum)
    return next((n for n in near if extent % n == 0), max(1 << (wanted - 1).bit_length(), quantum))


class Parts:
    """Builds the kernel that works on each part, and the expressions that put the parts together again."""

    def __init__(self, kernel: Kernel, cut: Sequence[Axis], count: int, quantum: int = 1) -> None:
        """`cut` are the axes that a part reduces, outermost first. `count` is at least 2.

        A part of the last axis is a multiple of `quantum` long, if that leaves several parts.
        """
        self._kernel = kernel
        whole = 0
        while whole < len(cut) - 1 and volume(cut[: whole + 1]) <= count:
            whole += 1
        self._axis, inner = cut[whole], cut[whole + 1 :]
        length = _part_length(
            self._axis.extent, max(count // volume(cut[:whole]), 1), 1 if inner else quantum
        )
        if not whole and length >= self._axis.extent:
            # One part would be the same kernel again, and be cut again without end.
            length = 1 << (-(-self._axis.extent // count) - 1).bit_length()
        self._within = Axis(min(length, self._axis.extent))
        self.part = Axis(-(-self._axis.extent // self._within.extent))
        along = position([self.part, self._within])
        self._ragged = needed([Bound(along, self._axis.extent)])
        self._change = Change({self._axis: along}, self._guarded)

        self.over = frozenset(axis for axis in (self._within, *inner) if axis.extent > 1)
        self._reduced = [self._within, *inner]
        outer, kept = [*cut[:whole], self.part], [axis for axis in kernel.reduced if axis not in cut]
        self.left = [axis for axis in (*outer, *kept) if axis.extent > 1]
        """The axes along which the parts' results remain to be combined."""
        self.rows = [*outer, *kernel.rows, *kept]
        self._stores: dict[Scalar, Store] = {}

    def local(self, scalar: Scalar) -> Scalar:
        """One of the kernel's expressions, within a part."""
        return self._change.scalar(scalar)

    def reduce(self, combine: Combine, local: Scalar) -> Scalar:
        identity = literal(combine.identity(local.dtype), local.dtype)
        element = apply(Fn.SELECT, inside(self._ragged), local, identity)
        return Reduction(local.dtype, combine, element, self.over) if self.over else element

    def count(self, dtype: DType) -> Scalar:
        """How many elements a part has."""
        if not self._ragged:
            return literal(volume(self.over), dtype)
        rest = Position(I64, self.part.index * -self._within.extent + self._axis.extent)
        length = apply(Fn.MIN, rest, literal(self._within.extent, I64))
        return cast(apply(Fn.MUL, length, literal(volume(self._reduced[1:]), I64)), dtype)

    def kept(self, result: Scalar) -> Load:
        """Store a result of each part. Returns it as later kernels read it."""
        buffer = Buffer(TensorType(result.dtype, (volume(self.rows),)))
        store = self._stores.setdefault(result, Store(buffer, position(self.rows), result))
        return load(store.buffer, store.offset)

    def total(self, combine: Combine, each: Scalar) -> Scalar:
        return Reduction(each.dtype, combine, each, frozenset(self.left)) if self.left else each

    def local_store(self, store: Store) -> Store:
        moved = store.rebuilt(self._change)
        return Store(moved.buffer, moved.offset, moved.value, moved.guard + self._ragged)

    def kernel(self, stores: Sequence[Store]) -> Kernel:
        return make_kernel(self.rows, self._reduced, stores, self._kernel.origins)

    def first_stage(self, also: Sequence[Store] = ()) -> Kernel:
        """The kernel that stores what has been `kept`."""
        return self.kernel([*self._stores.values(), *map(self.local_store, also)])

    def _guarded(self, scalar: Scalar) -> Scalar:
        if isinstance(scalar, Load) and not scalar.axes.isdisjoint((self.part, self._within)):
            return load(scalar.buffer, scalar.offset, needed(scalar.guard + self._ragged))
        return scalar
