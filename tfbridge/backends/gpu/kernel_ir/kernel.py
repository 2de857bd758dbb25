"""A kernel before it is tiled: row axes, reduced axes, and the expressions that it stores."""

import enum
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from tfbridge.backends.gpu.kernel_ir.scalars import (
    Buffer,
    Change,
    Computed,
    Contraction,
    Guard,
    Load,
    Reduction,
    Running,
    Scalar,
    Sorted,
    Taken,
    apply,
    axes_of,
    cast,
    lookups,
    postorder,
)
from tfbridge.ir import Combine, Fn
from tfbridge.ir.index import ZERO, Axis, Digit, Index, flatten, unflatten

S = TypeVar("S", bound=Scalar)


class Kind(enum.StrEnum):
    POINTWISE = enum.auto()
    REDUCTION = enum.auto()
    SCAN = enum.auto()
    SORT = enum.auto()
    SCATTER = enum.auto()
    SUPPRESSION = enum.auto()
    PRODUCT = enum.auto()
    CONVOLUTION = enum.auto()
    ATTENTION = enum.auto()
    ATTENTION_GRADIENT = "attention gradient"
    REDUCED_PRODUCT = "reduced product"
    ROUTINE = enum.auto()


def volume(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def position(axes: Sequence[Axis]) -> Index:
    """The row-major position of a point among `axes`."""
    return flatten([axis.index for axis in axes], [axis.extent for axis in axes])


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    offset: Index
    value: Scalar
    guard: Guard = ()
    combine: Combine | None = None
    """How to update the element atomically, if it is not simply written."""

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.offset, *(bound.position for bound in self.guard))

    @property
    def children(self) -> tuple[Scalar, ...]:
        return (self.value, *lookups(self.indices))

    def rebuilt(self, change: Change) -> "Store":
        offset, guard = change.index(self.offset), change.guard(self.guard)
        return Store(self.buffer, offset, change.scalar(self.value), guard, self.combine)


Access = Load | Store


def bytes_touched(access: Access) -> int:
    elements = min(volume(axes_of([access.offset])), access.buffer.type.size)
    return elements * access.buffer.type.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Kernel:
    """Rows are independent of each other. A store that varies along reduced axes writes whole rows."""

    rows: tuple[Axis, ...]
    reduced: tuple[Axis, ...]
    stores: tuple[Store, ...]
    origins: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind} {[a.extent for a in self.rows]} over {[a.extent for a in self.reduced]}"

    @property
    def like(self) -> "Kernel":
        """The kernel that this one repeats, which answers for it whatever does not name a buffer or axis."""
        return self

    def own(self, buffers: Iterable[Buffer]) -> list[Buffer]:
        """Its own buffers, for some of `like`'s."""
        return list(buffers)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.rows + self.reduced

    @cached_property
    def scalars(self) -> tuple[Scalar, ...]:
        return tuple(postorder(child for store in self.stores for child in store.children))

    def every(self, kind: type[S]) -> list[S]:
        return [scalar for scalar in self.scalars if isinstance(scalar, kind)]

    @cached_property
    def loads(self) -> list[Load]:
        return self.every(Load)

    @cached_property
    def accesses(self) -> list[Access]:
        return [*self.stores, *self.loads]

    @cached_property
    def reads(self) -> list[Buffer]:
        updated = (store.buffer for store in self.stores if store.combine)
        return list(dict.fromkeys([*(load.buffer for load in self.loads), *updated]))

    @cached_property
    def writes(self) -> list[Buffer]:
        """Each store's buffer."""
        return [store.buffer for store in self.stores]

    @cached_property
    def patched(self) -> list[Buffer]:
        """The buffers in which it writes only the elements that its data picks, without combining them."""
        return [store.buffer for store in self.stores if not store.combine and lookups([store.offset])]

    @cached_property
    def kind(self) -> Kind:
        if contractions := self.every(Contraction):
            if len(contractions) > 1:
                return Kind.ATTENTION if self.every(Reduction) else Kind.ATTENTION_GRADIENT
            if self.every(Reduction):
                return Kind.REDUCED_PRODUCT
            return Kind.CONVOLUTION if contractions[0].convolved else Kind.PRODUCT
        if any(store.combine for store in self.stores):
            return Kind.SCATTER
        if self.every(Taken):
            return Kind.SUPPRESSION
        if self.every(Computed):
            return Kind.ROUTINE
        if self.every(Sorted):
            return Kind.SORT
        if self.every(Running):
            return Kind.SCAN
        return Kind.REDUCTION if self.every(Reduction) else Kind.POINTWISE

    @property
    def rounds(self) -> list[list[Reduction]]:
        """The reductions, each in a later round than those that it needs."""
        depth: dict[Scalar, int] = {}
        rounds: dict[int, list[Reduction]] = {}
        for scalar in self.scalars:
            depth[scalar] = max((depth[x] for x in scalar.children), default=0)
            if isinstance(scalar, Reduction):
                depth[scalar] += 1
                rounds.setdefault(depth[scalar], []).append(scalar)
        return [rounds[level] for level in sorted(rounds)]

    @property
    def passes(self) -> int:
        """How many times it walks a row that does not fit in registers."""
        return len(self.rounds) + (
            not axes_of(store.offset for store in self.stores).isdisjoint(self.reduced)
        )

    @cached_property
    def bytes_moved(self) -> int:
        touched: dict[Buffer, int] = {}
        for access in self.accesses:
            touched[access.buffer] = touched.get(access.buffer, 0) + bytes_touched(access)
        return sum(min(count, buffer.type.nbytes) for buffer, count in touched.items())

    @property
    def operations(self) -> int:
        """The multiplications and additions of its products."""
        return sum(2 * volume(c.axes | c.over) for c in self.every(Contraction))

    @cached_property
    def indices(self) -> list[Index]:
        """Every index that it computes, those inside digits too."""
        parts: list[Scalar | Store] = [*self.scalars, *self.stores]
        direct = [index for part in parts for index in part.indices]
        nested = [atom.source for index in direct for atom in index.atoms if isinstance(atom, Digit)]
        return list(dict.fromkeys(direct + nested))

    def substituted(self, mapping: Mapping[Axis, Index]) -> "Kernel":
        """The same work over other axes, which `mapping` gives the old ones in terms of."""

        def new(axes: Sequence[Axis]) -> tuple[Axis, ...]:
            atoms = (atom for axis in axes for atom in mapping.get(axis, axis.index).atoms)
            return tuple(dict.fromkeys(atom for atom in atoms if isinstance(atom, Axis)))

        change = Change(mapping)
        stores = tuple(store.rebuilt(change) for store in self.stores)
        return Kernel(new(self.rows), new(self.reduced), stores, self.origins)

    def rebuilt(self, change: Change) -> "Kernel":
        """Other expressions over the same axes."""
        return Kernel(self.rows, self.reduced, tuple(x.rebuilt(change) for x in self.stores), self.origins)

    def swapped(self, swap: Callable[[Scalar], Scalar]) -> "Kernel":
        return self.rebuilt(Change(swap=swap))

    def without_contractions(self) -> "Kernel":
        """With sums of multiplications instead, for dtypes and sizes that the tensor cores do not suit."""

        def swap(scalar: Scalar) -> Scalar:
            if not isinstance(scalar, Contraction):
                return scalar
            terms = apply(Fn.MUL, cast(scalar.x, scalar.dtype), cast(scalar.y, scalar.dtype))
            return Reduction(scalar.dtype, Combine.SUM, terms, scalar.over)

        return self.swapped(swap).simplified()

    def regrouped(self, groups: Sequence[Sequence[Axis]]) -> tuple["Kernel", list[Axis]]:
        """Make one axis of each group, whose last member varies fastest."""
        mapping, flat = flatten_groups(groups)
        return self.substituted(mapping), flat

    def simplified(self) -> "Kernel":
        """Split axes where that removes a division, then join those that no index tells apart."""
        kernel = self
        while split := kernel._useful_split():
            kernel = kernel.substituted(split)
        return kernel._coalesced()

    def _useful_split(self) -> dict[Axis, Index] | None:
        digits = (atom for index in self.indices for atom in index.terms if isinstance(atom, Digit))
        for digit in digits:
            edges = digit.divisor, digit.divisor * digit.extent
            for (axis, weight), edge in itertools.product(digit.source.terms.items(), edges):
                inner, rest = divmod(edge, abs(weight))
                if (
                    isinstance(axis, Axis)
                    and not rest
                    and 1 < inner < axis.extent
                    and not axis.extent % inner
                ):
                    return {axis: split_axis(axis, inner)}
        return None

    def _coalesced(self) -> "Kernel":
        """One axis in place of each chain of axes that count through every index like digits of a number."""
        outer_of = self._outer_neighbours()
        mapping: dict[Axis, Index] = {}
        for innermost in (axis for axis in outer_of if axis not in outer_of.values()):
            chain = [innermost]
            while chain[-1] in outer_of:
                chain.append(outer_of[chain[-1]])
            mapping |= dict.fromkeys(chain, ZERO) | {innermost: Axis(volume(chain)).index}
        return self.substituted(mapping) if mapping else self

    def _outer_neighbours(self) -> dict[Axis, Axis]:
        """For an axis, another whose one step is a whole sweep of it, and which is reduced with it."""
        overs = [x.over for x in self.scalars if isinstance(x, Reduction | Contraction | Running)]
        overs += [axes_of(x.indices) for x in self.every(Sorted)]

        def effect(axis: Axis, steps: int) -> tuple[int, ...]:
            return *(axis in over for over in overs), *(index.stride(axis) * steps for index in self.indices)

        one_step = {axis: effect(axis, 1) for axis in self.axes}
        outer_of: dict[Axis, Axis] = {}
        for inner in self.axes:
            sweep = effect(inner, inner.extent)
            # Axes that no index mentions all match each other, and must not form a ring.
            start = inner
            while beneath := [axis for axis, outer in outer_of.items() if outer is start]:
                (start,) = beneath
            free = (axis for axis in self.axes if axis is not start and axis not in outer_of.values())
            if outer := next((axis for axis in free if one_step[axis] == sweep), None):
                outer_of[inner] = outer
        return outer_of


def split_axis(axis: Axis, inner: int) -> Index:
    return position([Axis(axis.extent // inner), Axis(inner)])


def flatten_groups(groups: Sequence[Sequence[Axis]]) -> tuple[dict[Axis, Index], list[Axis]]:
    """One new axis for each group, and the group's members as its digits."""
    flat = [Axis(volume(group)) for group in groups]
    mapping: dict[Axis, Index] = {}
    for group, axis in zip(groups, flat):
        mapping |= zip(group, unflatten(axis.index, [member.extent for member in group]))
    return mapping, flat


def make_kernel(
    rows: Iterable[Axis], reduced: Iterable[Axis], stores: Iterable[Store], origins: Iterable[str] = ()
) -> Kernel:
    rows, reduced = (tuple(axis for axis in axes if axis.extent > 1) for axes in (rows, reduced))
    return Kernel(rows, reduced, tuple(stores), tuple(origins)).simplified()
