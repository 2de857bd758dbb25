"""Scalar expressions over indexed loads: what a kernel computes at one point of its axes.

Equal expressions are one object, so work that two fused kernels share is done once.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfbridge.ir import (
    Cast,
    Combine,
    Convolving,
    DType,
    Elementwise,
    Fn,
    Pointwise,
    Routine,
    Shape,
    TensorType,
)
from tfbridge.ir.index import Atom, Axis, Index
from tfbridge.ir.types import BOOL, FLOATS


@dataclass(frozen=True, eq=False)
class Buffer:
    """A row-major tensor in device memory."""

    type: TensorType


class WeightBuffer(Buffer):
    """It keeps its contents between calls, so a copy in another layout is made once."""


class Bound(NamedTuple):
    """The condition 0 <= position < limit."""

    position: Index
    limit: int


Guard: TypeAlias = tuple[Bound, ...]


class _Interned(type):
    _known: "weakref.WeakValueDictionary[Any, Any]" = weakref.WeakValueDictionary()

    def __call__(cls, *fields: Any) -> Any:
        key = cls, fields
        return cls._known.get(key) or cls._known.setdefault(key, super().__call__(*fields))


@dataclass(frozen=True, eq=False)
class Scalar(metaclass=_Interned):
    dtype: DType

    @property
    def operands(self) -> tuple["Scalar", ...]:
        return ()

    @property
    def indices(self) -> tuple[Index, ...]:
        return ()

    @cached_property
    def children(self) -> tuple["Scalar", ...]:
        """The operands, and the values that its indices look up."""
        return self.operands + lookups(self.indices)

    @cached_property
    def axes(self) -> frozenset[Axis]:
        """The axes along which the value varies."""
        return axes_of(self.indices).union(*(operand.axes for operand in self.operands))

    def rebuilt(self, change: "Change") -> "Scalar":
        return self


@dataclass(frozen=True)
class Lookup(Atom):
    """An index that is data: the value, clamped into the extent."""

    value: Scalar
    extent: int


@dataclass(frozen=True, eq=False)
class Literal(Scalar):
    bits: bytes

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]


@dataclass(frozen=True, eq=False)
class Load(Scalar):
    """An element of a buffer, or zero where the guard fails."""

    buffer: Buffer
    offset: Index
    guard: Guard

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.offset, *(bound.position for bound in self.guard))

    def rebuilt(self, change: "Change") -> Scalar:
        return Load(self.dtype, self.buffer, change.index(self.offset), change.guard(self.guard))


@dataclass(frozen=True, eq=False)
class Position(Scalar):
    """An index as a number."""

    index: Index

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.index,)

    def rebuilt(self, change: "Change") -> Scalar:
        return Position(self.dtype, change.index(self.index))


@dataclass(frozen=True, eq=False)
class Inside(Scalar):
    """Whether the guard holds."""

    guard: Guard

    @property
    def indices(self) -> tuple[Index, ...]:
        return tuple(bound.position for bound in self.guard)

    def rebuilt(self, change: "Change") -> Scalar:
        return inside(change.guard(self.guard))


@dataclass(frozen=True, eq=False)
class Apply(Scalar):
    op: Pointwise
    arguments: tuple[Scalar, ...]

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.arguments

    def rebuilt(self, change: "Change") -> Scalar:
        arguments = tuple(map(change.done.__getitem__, self.arguments))
        return self if arguments == self.arguments else apply(self.op, *arguments)


@dataclass(frozen=True, eq=False)
class Reduction(Scalar):
    combine: Combine
    operand: Scalar
    over: frozenset[Axis]

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return (self.operand,)

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return self.operand.axes - self.over

    def rebuilt(self, change: "Change") -> Scalar:
        return Reduction(self.dtype, self.combine, change.done[self.operand], change.axes(self.over))


@dataclass(frozen=True, eq=False)
class Running(Scalar):
    """A scan along the kernel's reduced axes."""

    combine: Combine
    operand: Scalar
    over: frozenset[Axis]

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return (self.operand,)

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return self.operand.axes | self.over

    def rebuilt(self, change: "Change") -> Scalar:
        return Running(self.dtype, self.combine, change.done[self.operand], change.axes(self.over))


@dataclass(frozen=True, eq=False)
class Sorted(Scalar):
    """The element at `place` once the row is sorted, largest first."""

    operand: Scalar
    place: Index
    bitonic: bool

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return (self.operand,)

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.place,)

    def rebuilt(self, change: "Change") -> Scalar:
        return Sorted(self.dtype, change.done[self.operand], change.index(self.place), self.bitonic)


@dataclass(frozen=True, eq=False)
class Taken(Scalar):
    """The element at `place` of what Suppress gives for three whole buffers, which `sources` sweep."""

    sources: tuple[Load, ...]
    place: Index
    sizes: Shape
    """Images, classes, boxes, and how many are taken."""

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.sources

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.place,)

    def rebuilt(self, change: "Change") -> Scalar:
        sources = tuple(load(x.buffer, change.index(x.offset)) for x in self.sources)
        return Taken(self.dtype, sources, change.index(self.place), self.sizes)


@dataclass(frozen=True, eq=False)
class Computed(Scalar):
    """An element of a routine's result. Each argument is its operand's element at a place of its own."""

    routine: Routine
    arguments: tuple[Scalar, ...]
    places: tuple[Index, ...]
    """In each operand, and last in the result. Complex numbers count as two."""

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.arguments

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.places

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return axes_of(self.places[-1:])

    def rebuilt(self, change: "Change") -> Scalar:
        arguments = tuple(map(change.done.__getitem__, self.arguments))
        return Computed(self.dtype, self.routine, arguments, tuple(map(change.index, self.places)))


class Convolved(NamedTuple):
    """The convolution that a contraction spells, kept so that cuDNN can take its place."""

    op: Convolving
    operands: tuple[Buffer, Buffer]
    shapes: tuple[Shape, Shape]
    position: Index
    """Where the kernel's point lies in the op's row-major result."""


@dataclass(frozen=True, eq=False)
class Contraction(Scalar):
    """The sum of x * y, in the accumulator's dtype."""

    x: Scalar
    y: Scalar
    over: frozenset[Axis]
    convolved: Convolved | None

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.x, self.y

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.convolved.position,) if self.convolved else ()

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return (self.x.axes | self.y.axes) - self.over

    def rebuilt(self, change: "Change") -> Scalar:
        convolved = self.convolved and self.convolved._replace(position=change.index(self.convolved.position))
        return Contraction(
            self.dtype, change.done[self.x], change.done[self.y], change.axes(self.over), convolved
        )


def literal(value: Any, dtype: DType) -> Literal:
    return Literal(dtype, np.asarray(value, dtype).tobytes())


def load(buffer: Buffer, offset: Index, guard: Guard = ()) -> Load:
    return Load(buffer.type.dtype, buffer, offset, guard)


def needed(guard: Iterable[Bound]) -> Guard:
    """The bounds that can fail."""
    return tuple(dict.fromkeys(b for b in guard if b.position.low < 0 or b.position.high >= b.limit))


def inside(guard: Guard) -> Scalar:
    if any(bound.position.high < 0 or bound.position.low >= bound.limit for bound in guard):
        return literal(False, BOOL)
    return Inside(BOOL, guard) if guard else literal(True, BOOL)


def apply(op: Pointwise | Fn, *arguments: Scalar) -> Scalar:
    op = Elementwise(op) if isinstance(op, Fn) else op
    match op, arguments:
        case Elementwise(Fn.SELECT), (Literal() as condition, if_true, if_false):
            return if_true if condition.value else if_false
        case Elementwise(Fn.SELECT), (Inside(_, guard), Load() as loaded, Literal(_, bits)) if not any(
            bits
        ) and set(guard) <= set(loaded.guard):
            return loaded
        case Cast(dtype), (x,) if x.dtype == dtype:
            return x
    return Apply(_result_dtype(op, *[x.dtype for x in arguments]), op, arguments)


@cache
def _result_dtype(op: Pointwise, *dtypes: DType) -> DType:
    return op.infer(*(TensorType(dtype, ()) for dtype in dtypes)).dtype


def cast(x: Scalar, dtype: DType) -> Scalar:
    return apply(Cast(dtype), x)


def uncast(x: Scalar) -> Scalar:
    """The value under any casts between float types."""
    while isinstance(x, Apply) and isinstance(x.op, Cast) and {x.dtype, x.arguments[0].dtype} <= FLOATS:
        x = x.arguments[0]
    return x


def arguments_of(x: Scalar, fn: Fn) -> tuple[Scalar, ...]:
    """Nothing, unless `x` is that function's result."""
    return x.arguments if isinstance(x, Apply) and x.op == Elementwise(fn) else ()


def lookups(indices: Iterable[Index]) -> tuple[Scalar, ...]:
    return tuple([atom.value for index in indices for atom in index.atoms if isinstance(atom, Lookup)])


def axes_of(indices: Iterable[Index]) -> frozenset[Axis]:
    axes: set[Axis] = set()
    for index in indices:
        for atom in index.atoms:
            if isinstance(atom, Axis):
                axes.add(atom)
            elif isinstance(atom, Lookup):
                axes |= atom.value.axes
    return frozenset(axes)


def postorder(roots: Iterable[Scalar], skip: Callable[[Scalar], bool] = lambda _: False) -> Iterator[Scalar]:
    """Each expression once, after its children. What `skip` names is left out, with what only it needs."""
    seen: set[Scalar] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        scalar, expanded = stack.pop()
        if expanded:
            yield scalar
        elif scalar not in seen and not skip(scalar):
            seen.add(scalar)
            stack.append((scalar, True))
            stack.extend((child, False) for child in reversed(scalar.children))


class Change:
    """Rebuilds expressions with axes substituted, and with whole expressions swapped after that."""

    def __init__(
        self, axes: Mapping[Axis, Index] | None = None, swap: Callable[[Scalar], Scalar] = lambda s: s
    ) -> None:
        self._axes, self._swap = axes or {}, swap
        self.done: dict[Scalar, Scalar] = {}
        self._indices: dict[Index, Index] = {}

    def scalar(self, root: Scalar) -> Scalar:
        for scalar in postorder([root], self.done.__contains__):
            new = self._swap(scalar.rebuilt(self))
            new.axes  # noqa: B018  Cached bottom-up here, so that no later read recurses.
            self.done[scalar] = new
        return self.done[root]

    def index(self, index: Index) -> Index:
        if index not in self._indices:
            self._indices[index] = index.substitute(self._atom)
        return self._indices[index]

    def guard(self, guard: Guard) -> Guard:
        return needed(Bound(self.index(bound.position), bound.limit) for bound in guard)

    def axes(self, axes: Iterable[Axis]) -> frozenset[Axis]:
        return axes_of(self._axes.get(axis, axis.index) for axis in axes)

    def _atom(self, atom: Atom) -> Index | None:
        if isinstance(atom, Lookup):
            return Index.of(Lookup(self.scalar(atom.value), atom.extent))
        return self._axes.get(atom) if isinstance(atom, Axis) else None


def replacing(replacements: Mapping[Scalar, Scalar]) -> Change:
    """Finds each expression as it was, whatever else is replaced inside it."""
    change = Change()
    change.done.update(replacements)
    return change
