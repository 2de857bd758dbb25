"""Takes apart what crosses the edge of a loop or a branch, or goes into a list.

A *form* is what translation knows of such a thing. The rest is in its *leaves*, tensors without padded axes.
None is the form of what has not been seen yet, such as the elements of an empty list.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from tfbridge.ir import Check, Control, DType, Parameter, Shape, TensorType, Value
from tfbridge.ir.types import BOOL, I32
from tfbridge.passes.analysis.ranges import is_single
from tfbridge.passes.engine.splats import splat_value
from tfbridge.translate.driver import Translation
from tfbridge.translate.sizes import bound
from tfbridge.translate.sizes.size import formula_of, with_room


class Unlike(Exception):
    """No one form holds two things."""


class Room(NamedTuple):
    """An axis whose size differs from one time to the next. A leaf counts its elements."""

    capacity: int


@dataclass(frozen=True, eq=False)
class Fixed:
    """The same tensor every time, so it needs no leaf."""

    value: Value


@dataclass(frozen=True, eq=False)
class Varying:
    """A tensor. Its leaves are the count of each Room, and then the tensor itself."""

    dtype: DType
    shape: tuple[Any, ...]
    """Each axis is an integer, a Size or a Room."""

    @property
    def bounds(self) -> Shape:
        return tuple(axis.capacity if isinstance(axis, Room) else bound(axis) for axis in self.shape)

    @property
    def rooms(self) -> list[int]:
        return [at for at, axis in enumerate(self.shape) if isinstance(axis, Room)]


@dataclass(frozen=True, eq=False)
class Rows:
    """A list's elements. Each leaf of an element is a row of a leaf here."""

    capacity: int
    element: "Form"
    all_set: bool = True
    """Otherwise a first leaf marks the elements that were set. The rows of the others hold zeros."""
    ends_in_zeros: bool = True
    """Whether the elements' leaves hold zeros beyond the list's length. The marks there mean nothing."""


@dataclass(frozen=True, eq=False)
class Record:
    kind: "type[Packable] | None"
    parts: tuple["Form", ...]
    notes: Any = None
    """What the thing declares about itself."""


Form: TypeAlias = Fixed | Varying | Rows | Record | None


class Packed(NamedTuple):
    form: Form
    leaves: Sequence[Value] = ()


class Packable:
    """What a variant tensor holds."""

    def packed(self, b: Translation) -> Packed:
        raise NotImplementedError

    @classmethod
    def unpacked(cls, b: Translation, parts: Sequence[Packed], notes: Any) -> "Packable":
        raise NotImplementedError

    @classmethod
    def common_notes(cls, first: Any, second: Any) -> Any:
        """`first` itself, if it says nothing that `second` does not."""
        return first

    @classmethod
    def outer_notes(cls, notes: Any, is_outer: Callable[[int], bool]) -> Any:
        return notes


def pack(b: Translation, thing: Any) -> Packed:
    return Packed(Fixed(thing)) if isinstance(thing, Value) else thing.packed(b)


def record(kind: type[Packable] | None, parts: Sequence[Packed], notes: Any = None) -> Packed:
    form = Record(kind, tuple(part.form for part in parts), notes)
    return Packed(form, [leaf for part in parts for leaf in part.leaves])


def split(forms: Sequence[Form], leaves: Sequence[Value]) -> list[Packed]:
    remaining = iter(leaves)
    return [Packed(form, [next(remaining) for _ in leaf_types(form)]) for form in forms]


def unpack(b: Translation, packed: Packed) -> Any:
    match form := packed.form:
        case Fixed(value):
            return value
        case Varying():
            shape, (*counts, tensor) = list(form.shape), packed.leaves
            for axis, count in zip(form.rooms, counts):
                shape[axis] = b.counted(count, shape[axis].capacity)
            return b.padded(tensor, shape)
        case Record(kind, parts, notes) if kind:
            return kind.unpacked(b, split(parts, packed.leaves), notes)
    raise Unlike("it is read before anything was put there")


def leaf_types(form: Form) -> list[TensorType]:
    match form:
        case Varying():
            return [TensorType(I32, ())] * len(form.rooms) + [TensorType(form.dtype, form.bounds)]
        case Rows(capacity, element, all_set):
            of_row = [TensorType(BOOL, ())] * (not all_set) + leaf_types(element)
            return [TensorType(type.dtype, (capacity, *type.shape)) for type in of_row]
        case Record(_, parts):
            return [type for part in parts for type in leaf_types(part)]
    return []


def thawed(form: Form) -> Form:
    return (
        Varying(form.value.dtype, tuple(map(_packed_size, form.value.shape)))
        if isinstance(form, Fixed)
        else form
    )


def _packed_size(size: int) -> int:
    return with_room(size, bound(size))


def has_rooms(form: Form) -> bool:
    match form:
        case Varying():
            return bool(form.rooms)
        case Rows(_, element):
            return has_rooms(element)
    return isinstance(form, Record) and any(map(has_rooms, form.parts))


def join(b: Translation, first: Form, second: Form) -> Form:
    """A form that holds both. It is `first` itself if that one does."""
    match first, second:
        case (None, _) | (_, None):
            return first or second
        case Fixed(x), Fixed(y) if _are_same(b, x, y):
            return first
        case ((Fixed() | Varying()), (Fixed() | Varying())):
            return _join_tensors(thawed(first), thawed(second))
        case Rows(), Rows():
            all_set = first.all_set and second.all_set
            element = join(b, first.element, second.element)
            rows = Rows(
                max(first.capacity, second.capacity),
                element if all_set else thawed(element),
                all_set,
                first.ends_in_zeros and second.ends_in_zeros,
            )
            return first if vars(rows) == vars(first) else rows
        case Record(kind, parts), Record() if kind is second.kind and len(parts) == len(second.parts):
            parts = tuple(join(b, *pair) for pair in zip(parts, second.parts))
            notes = kind.common_notes(first.notes, second.notes) if kind else None
            return first if parts == first.parts and notes is first.notes else Record(kind, parts, notes)
    raise Unlike("it holds things of different kinds")


def _join_tensors(first: Form, second: Form) -> Form:
    assert isinstance(first, Varying) and isinstance(second, Varying)
    if first.dtype != second.dtype or len(first.shape) != len(second.shape):
        raise Unlike(f"it holds tensors of rank {len(first.shape)} and of rank {len(second.shape)}")
    shape = list(first.shape)
    for axis, (x, y) in enumerate(zip(first.shape, second.shape)):
        if isinstance(x, Room) or isinstance(y, Room) or formula_of(x) != formula_of(y):
            room = Room(max(first.bounds[axis], second.bounds[axis]))
            shape[axis] = x if isinstance(x, Room) and x == room else room
    return first if all(x is y for x, y in zip(shape, first.shape)) else Varying(first.dtype, tuple(shape))


def _are_same(b: Translation, x: Value, y: Value) -> bool:
    """Whether two values are computed alike, as when two drafts of one body each make theirs."""
    seen, pending = set(), [(x, y)]
    while pending:
        x, y = pair = pending.pop()
        if x is y or pair in seen:
            continue
        seen.add(pair)
        if x.dtype != y.dtype or list(map(formula_of, x.shape)) != list(map(formula_of, y.shape)):
            return False
        if is_single(x) and (number := b.known(x)) is not None and (other := b.known(y)) is not None:
            if number.tobytes() != other.tobytes():
                return False
        elif isinstance(x.op, Parameter | Check | Control) or x.op != y.op or len(x.inputs) != len(y.inputs):
            return False
        else:
            pending += zip(x.inputs, y.inputs)
    return True


def for_outside(form: Form, may_stay: Callable[[Value], bool], is_outer: Callable[[int], bool]) -> Form:
    """The form without the values and the sizes that mean nothing outside a body or a branch."""
    match form:
        case Fixed(value):
            return form if may_stay(value) else for_outside(thawed(form), may_stay, is_outer)
        case Varying(dtype, shape):
            axes = (x if isinstance(x, Room) or is_outer(x) else Room(bound(x)) for x in shape)
            return Varying(dtype, tuple(axes))
        case Rows(_, element):
            return replace(form, element=for_outside(element, may_stay, is_outer))
        case Record(kind, parts, notes):
            parts = tuple(for_outside(part, may_stay, is_outer) for part in parts)
            return Record(kind, parts, kind.outer_notes(notes, is_outer) if kind else None)
    return None


def conform(b: Translation, packed: Packed, target: Form, lead: Shape = ()) -> list[Value]:
    """The leaves that a thing has in a form that holds it.

    `lead` are the axes that the lists around the thing put in front of each leaf.
    """
    return _conform(b, packed.form, iter(packed.leaves), target, lead)


def _conform(b: Translation, form: Form, leaves: Iterator[Value], target: Form, lead: Shape) -> list[Value]:
    match form, target:
        case None, _:
            return [b.full(lead + type.shape, 0, type.dtype) for type in leaf_types(target)]
        case Fixed(value), Varying():
            plain = b.plain(value)
            return _conform(b, thawed(form), iter([b.broadcast(plain, lead + plain.shape)]), target, lead)
        case Varying(), Varying():
            own = {axis: next(leaves) for axis in form.rooms}
            counts = [own.get(axis) or b.broadcast(b.count(form.shape[axis]), lead) for axis in target.rooms]
            return [*counts, resized(b, next(leaves), lead + target.bounds)]
        case Rows(), Rows():
            columns = _conform_rows(b, form, leaves, target, (*lead, form.capacity))
            return [resized(b, x, lead + type.shape) for x, type in zip(columns, leaf_types(target))]
        case Record(), Record():
            pairs = zip(form.parts, target.parts)
            return [leaf for part, wanted in pairs for leaf in _conform(b, part, leaves, wanted, lead)]
    return []


def _conform_rows(
    b: Translation, form: Rows, leaves: Iterator[Value], target: Rows, lead: Shape
) -> list[Value]:
    if form.all_set:
        marks = [] if target.all_set else [b.full(lead, True, BOOL)]
        return marks + _conform(b, form.element, leaves, target.element, lead)
    is_set, *own = (next(leaves) for _ in leaf_types(form))
    columns = _conform(b, form.element, iter(own), target.element, lead)
    # A size that the old form held is written out for every row, but an unset row has none.
    return [is_set, *(x if x in own or is_zeros(x) else kept_rows(b, x, is_set) for x in columns)]


def kept_rows(b: Translation, column: Value, is_kept: Value) -> Value:
    """The others become zeros."""
    return b.select(b.reshape(is_kept, (*is_kept.shape, *[1] * (column.rank - is_kept.rank))), column, 0)


def resized(b: Translation, x: Value, shape: Shape) -> Value:
    """Cut off at the end of each axis, or filled up with zeros."""
    if x.shape == shape:
        return x
    if not x.size or is_zeros(x):
        return b.full(shape, 0, x.dtype)
    x = b.slice(x, [range(min(pair)) for pair in zip(x.shape, shape)])
    return b.pad(x, [0] * x.rank, [wanted - size for size, wanted in zip(x.shape, shape)])


def is_zeros(x: Value) -> bool:
    return (number := splat_value(x)) is not None and not any(number.tobytes())
