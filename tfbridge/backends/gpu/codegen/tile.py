"""Writes scalar expressions as operations on a tile."""

from collections.abc import Iterable, Mapping, Sequence

from tfbridge.backends.gpu.codegen.eight_bits import spell_eight_bits
from tfbridge.backends.gpu.codegen.functions import COMBINERS, convert, spell_apply, spell_literal, type_name
from tfbridge.backends.gpu.codegen.source import INDEX_LIMIT, Dim, Source
from tfbridge.backends.gpu.kernel_ir.calls import Pointer
from tfbridge.backends.gpu.kernel_ir.kernel import Access, Store
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Apply,
    Guard,
    Inside,
    Literal,
    Load,
    Lookup,
    Position,
    Scalar,
    axes_of,
    literal,
    postorder,
)
from tfbridge.ir import DType
from tfbridge.ir.index import Atom, Axis, Digit, Index
from tfbridge.ir.types import BOOL, FLOAT8S, I32, I64


class Tile:
    """A tensor with one dimension for each of `dims` whose block is above 1.

    A value has size 1 along the dims that it does not vary along, so it is computed once for them.
    """

    def __init__(
        self, source: Source, dims: Sequence[Dim], zero_fill: bool = False, exact: bool = True
    ) -> None:
        """With `zero_fill`, loads beyond an axis's end give zero, as a dot product needs.

        Without `exact`, float32 values are on their way to a half type, and their last bits may be off.
        """
        self.source, self.zero_fill, self._exact = source, zero_fill, exact
        self.dims = [dim for dim in dims if dim.block > 1]
        self.shape = [dim.block for dim in self.dims]
        self.first_halves: Mapping[Load, Load] = {}
        """Its loads that are made two at a time."""

    def define(self, scalar: Scalar, name: str) -> None:
        self.source.memo[self, scalar] = name

    def knows(self, scalar: Scalar) -> bool:
        return (self, scalar) in self.source.memo

    def value(self, root: Scalar) -> str:
        for scalar in postorder([root], self.knows):
            self.define(scalar, self.source.let(self._spell(scalar)))
        return self.source.memo[self, root]

    def full(self, value: float, dtype: DType, shape: Sequence[int] | None = None) -> str:
        return f"tl.broadcast_to({self.value(literal(value, dtype))}, {list(shape or self.shape)})"

    def mask(self, axes: Iterable[Axis], guard: Guard = ()) -> str | None:
        """Where the tile is inside the given axes' extents and the guard, or None if that is everywhere."""
        axes = set(axes)
        ragged = [dim.axis for dim in self.dims if dim.axis in axes and self.source.is_ragged(dim)]
        tests = [f"{self._atom(axis)} < {self.source.extent(axis)}" for axis in ragged]
        for position, limit in guard:
            tests += [f"{self._index(position)} >= 0"] * (position.low < 0)
            tests += [f"{self._index(position)} < {self.source.number(limit)}"] * (position.high >= limit)
        return self.source.let(" & ".join(map(self.source.let, tests))) if tests else None

    def store(self, store: Store) -> None:
        for child in store.children:
            self.value(child)
        value = self.value(store.value) + ".to(tl.uint8)" * (store.value.dtype == BOOL)
        if store.combine:
            # Every point updates, also along the axes that its address does not vary along.
            mask = self.mask([dim.axis for dim in self.dims], store.guard)
            address = self._address(store, self.shape)
            function = f"tl.atomic_{COMBINERS[store.combine].name.lower()}"
            self.source.line(f"{function}({address}, {value}, mask={mask}, sem='relaxed')")
        else:
            # No index mentions an axis of one element, but a tensor core's tile is wider than that.
            padded = {dim.axis for dim in self.dims if dim.axis.extent == 1}
            axes = axes_of(store.indices) | padded
            least = None if self._varies(axes) else [1] * len(self.shape)
            address = self._address(store, self.shape if padded else least)
            self.source.line(f"tl.store({address}, {value}, mask={self.mask(axes, store.guard)})")

    def _varies(self, axes: frozenset[Axis]) -> bool:
        return any(dim.axis in axes for dim in self.dims)

    def _spell(self, scalar: Scalar) -> str:
        if text := spell_eight_bits(scalar, self.value):
            return text
        match scalar:
            case Literal() if scalar.dtype in (I32, I64) and abs(number := int(scalar.value)) < INDEX_LIMIT:
                return f"tl.full([], {self.source.operand(number)}, {type_name(scalar.dtype)})"
            case Literal():
                return spell_literal(scalar)
            case Load() if first := self.first_halves.get(scalar):
                word = self._word(first) + " >> 32" * (scalar is not first)
                return f"({word}).to(tl.int32).to({type_name(scalar.dtype)}, bitcast=True)"
            case Load():
                return self._load(scalar)
            case Inside(_, guard):
                return str(self.mask((), guard))
            case Position(dtype, index):
                return convert(self._index(index), I64 if self.source.wide else I32, dtype)
            case Apply():
                return spell_apply(scalar, [self.source.memo[self, x] for x in scalar.arguments], self._exact)
        raise AssertionError(f"{type(scalar).__name__} is for the kernel's writer to define")

    def _word(self, first: Load) -> str:
        return self.source.let(self._load(first, paired=True))

    def _load(self, load: Load, paired: bool = False) -> str:
        scalar_address = self._varies(load.axes) and not self._varies(axes_of([load.offset]))
        text = f"tl.load({self._address(load, [1] * len(self.shape) if scalar_address else None, paired)}"
        if mask := self.mask(load.axes, load.guard):
            zero = "0.0" if load.dtype in FLOAT8S else "0"
            text += f", mask={mask}" + f", other={zero}" * (self.zero_fill or bool(load.guard))
        return text + (") != 0" if load.dtype == BOOL else ")")

    def _address(self, access: Access, shape: Sequence[int] | None, paired: bool = False) -> str:
        # The constant goes into the pointer, so that kernels which read different slices are one kernel.
        start = access.offset.constant
        address = self.source.pointer(Pointer(access.buffer, start))
        if paired:
            address += f".to(tl.pointer_type(tl.int64)) + {self._index((access.offset - start) // 2)}"
        elif access.offset.terms:
            address += f" + {self._index(access.offset - start)}"
        return self.source.let(address + (f" + tl.full({list(shape)}, 0, tl.int32)" if shape else ""))

    def _index(self, index: Index) -> str:
        def order(term: tuple[Atom, int]) -> tuple[list[bool], int]:
            axes = axes_of([Index.of(term[0])])
            return [dim.axis in axes for dim in reversed(self.dims)], -abs(term[1])

        if not index.terms:
            return self.source.let(
                f"tl.full([], {self.source.number(index.constant)}, {self.source.index_type})"
            )
        terms = [
            self._atom(atom) + (f" * {self.source.number(weight)}" if weight != 1 else "")
            for atom, weight in sorted(index.terms.items(), key=order)
        ]
        constant = [self.source.number(index.constant)] if index.constant else []
        return self.source.let(" + ".join(constant + terms))

    def _atom(self, atom: Atom) -> str:
        number = self.source.number
        match atom:
            case Digit(source, divisor, extent):
                text = self._index(source) + (f" // {number(divisor)}" if divisor > 1 else "")
                return self.source.let(text + (f" % {number(extent)}" if atom.wraps else ""))
            case Lookup(value, extent):
                clamped = f"tl.minimum(tl.maximum({self.value(value)}, 0), {number(extent - 1)})"
                return self.source.let(f"{clamped}.to({type_name(I64 if self.source.wide else I32)})")
        assert isinstance(atom, Axis)
        coordinate = self.source.coordinates[atom]
        if len(self.dims) < 2 or all(dim.axis is not atom for dim in self.dims):
            return coordinate
        return self.source.let(
            f"{coordinate}[{', '.join(':' if d.axis is atom else 'None' for d in self.dims)}]"
        )
