"""TensorLists, in two kinds: a tuple of tensors while every index is known, and otherwise stacked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tfbridge.errors import UnsupportedError
from tfbridge.ir import DType, DynamicSlice, DynamicUpdate, Fn, Value
from tfbridge.ir.types import BOOL, I32, format_shape
from tfbridge.translate.control import forms
from tfbridge.translate.control.forms import Fixed, Form, Packable, Packed, Rows, Unlike, Varying
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.sizes import bound
from tfbridge.translate.sizes.size import formula_of

MOST_ITEMS = 10_000
"""A longer list is always stacked."""

PartialShape = tuple[int | None, ...] | None


def is_whole(shape: PartialShape) -> bool:
    return shape is not None and all(size is not None for size in shape)


def merged(first: PartialShape, second: PartialShape) -> PartialShape:
    if first is None or second is None:
        return second if first is None else first
    pairs = list(zip(first, second))
    if len(first) != len(second) or any(x is not None and y is not None and x != y for x, y in pairs):
        raise Mismatch(f"the shapes of the elements differ: {format_shape(first)} vs {format_shape(second)}")
    return tuple(other if size is None else size for size, other in pairs)


class Declared(NamedTuple):
    dtype: DType | None
    """None if the elements are lists or optional values."""
    shape: PartialShape
    limit: Value | None = None
    """How many elements may be pushed, if it is not negative."""


@dataclass(frozen=True, eq=False)
class TensorList(Packable):
    declared: Declared

    def stacked(self, b: Translation) -> "StackedList":
        raise NotImplementedError

    def packed(self, b: Translation) -> Packed:
        own = self.stacked(b)
        limit = self.declared.limit or b.constant(-1, I32)
        parts = Packed(Fixed(own.length)), Packed(Fixed(limit)), Packed(own.rows, own.columns)
        return forms.record(TensorList, parts, self.declared._replace(limit=None))

    @classmethod
    def unpacked(cls, b: Translation, parts: Sequence[Packed], notes: Declared) -> "StackedList":
        length, limit, (rows, columns) = parts
        assert isinstance(rows, Rows)
        declared = notes._replace(limit=forms.unpack(b, limit))
        return StackedList(declared, forms.unpack(b, length), rows, tuple(columns))

    @classmethod
    def common_notes(cls, first: Declared, second: Declared) -> Declared:
        if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
            return first if first.shape is None else first._replace(shape=None)
        differ = [
            x is not None and (y is None or formula_of(x) != formula_of(y))
            for x, y in zip(first.shape, second.shape)
        ]
        shape = tuple(None if differs else x for x, differs in zip(first.shape, differ))
        return first._replace(shape=shape) if any(differ) else first

    @classmethod
    def outer_notes(cls, notes: Declared, is_outer: Callable[[int], bool]) -> Declared:
        shape = notes.shape and tuple(x if x is not None and is_outer(x) else None for x in notes.shape)
        return notes._replace(shape=shape)


@dataclass(frozen=True, eq=False)
class ItemList(TensorList):
    items: tuple[Any, ...]
    """None for an element that was never set, which reads as zeros."""
    source: Value | None = None
    """The tensor whose rows the items are."""

    def holding(self, items: Sequence[Any]) -> "ItemList":
        return ItemList(self.declared, tuple(items))

    def stacked(self, b: Translation) -> "StackedList":
        if self.source is not None:
            return StackedList.of_rows(b, self.source, self.declared)
        count, items = len(self.items), [forms.pack(b, item) for item in self.items if item is not None]
        if not items:
            return StackedList.unset(b, count, self.declared)
        element: Form = None
        for item in items:
            element = joined(b, element, item.form)
        rows = Rows(count, element if len(items) == count else forms.thawed(element), len(items) == count)
        given = iter(items)
        leaves = [
            forms.conform(b, Packed(None) if x is None else next(given), rows.element) for x in self.items
        ]
        columns = (b.concat([b.reshape(x, (1, *x.shape)) for x in column], 0) for column in zip(*leaves))
        marks = [] if rows.all_set else [b.constant([x is not None for x in self.items], BOOL)]
        return StackedList(self.declared, b.constant(count, I32), rows, (*marks, *columns))


class Elements(NamedTuple):
    """One element of a stacked list, or several along the first axis of each leaf."""

    form: Form
    leaves: Sequence[Value]
    is_set: Value | None
    """None if all are."""

    def picked(self, pick: Callable[[Value], Value]) -> "Elements":
        return Elements(self.form, list(map(pick, self.leaves)), self.is_set and pick(self.is_set))


@dataclass(frozen=True, eq=False)
class StackedList(TensorList):
    length: Value
    rows: Rows
    columns: tuple[Value, ...]
    """The leaves of `rows`."""

    @classmethod
    def unset(cls, b: Translation, length: int, declared: Declared) -> "StackedList":
        is_empty, element = not bound(length), None
        if not is_empty and declared.dtype is not None and is_whole(declared.shape):
            element = forms.thawed(
                Fixed(b.full((size for size in declared.shape or () if size is not None), 0, declared.dtype))
            )
        rows = Rows(bound(length), element, is_empty)
        return cls(declared, b.count(length), rows, tuple(forms.conform(b, Packed(None), rows)))

    @classmethod
    def of_rows(cls, b: Translation, tensor: Value, declared: Declared) -> "StackedList":
        length, *shape = (b.size_of(tensor, axis) for axis in range(tensor.rank))
        rows = Rows(bound(length), Varying(tensor.dtype, tuple(shape)), True, isinstance(length, int))
        return cls(declared, b.count(length), rows, (b.plain(tensor),))

    def stacked(self, b: Translation) -> "StackedList":
        return self

    def as_rows(self, b: Translation, rows: Rows) -> "StackedList":
        return replace(
            self, rows=rows, columns=tuple(forms.conform(b, Packed(self.rows, self.columns), rows))
        )

    @property
    def elements(self) -> Elements:
        if self.rows.all_set:
            return Elements(self.rows.element, self.columns, None)
        return Elements(self.rows.element, self.columns[1:], self.columns[0])

    def get(self, b: Translation, position: Value) -> Elements:
        """For a position that has been checked."""
        return self.elements.picked(lambda column: _row(b, column, position))

    def put(self, b: Translation, position: Value, item: Any) -> "StackedList":
        """For a position that has been checked."""
        packed = forms.pack(b, item)
        element = joined(b, self.rows.element, packed.form)
        own = self.as_rows(
            b, replace(self.rows, element=element if self.rows.all_set else forms.thawed(element))
        )
        marks = [] if own.rows.all_set else [b.constant(True, BOOL)]
        leaves = marks + forms.conform(b, packed, own.rows.element)
        return replace(own, columns=tuple(_with_row(b, *pair, position) for pair in zip(own.columns, leaves)))

    def pushed(self, b: Translation, item: Any) -> "StackedList":
        length = b.add(self.length, 1)
        rows = replace(self.rows, capacity=b.room_for(length, self.rows.capacity), ends_in_zeros=False)
        return replace(self.as_rows(b, rows).put(b, self.length, item), length=length)

    def shortened(self, length: Value) -> "StackedList":
        return replace(self, length=length, rows=replace(self.rows, ends_in_zeros=False))

    def lengthened(self, b: Translation, least: Value) -> "StackedList":
        """With elements that were never set added, until there are at least so many."""
        own = self.as_rows(b, replace(self.rows, element=forms.thawed(self.rows.element), all_set=False))
        stale = 1 if own.rows.ends_in_zeros else len(own.columns)
        is_in_list = b.apply(Fn.LT, b.iota([own.rows.capacity], 0), own.length)
        columns = *(forms.kept_rows(b, x, is_in_list) for x in own.columns[:stale]), *own.columns[stale:]
        rows = Rows(b.room_for(least, own.rows.capacity), own.rows.element, all_set=False)
        own = replace(own, columns=columns).as_rows(b, rows)
        return replace(own, length=b.apply(Fn.MAX, own.length, least))


def joined(b: Translation, first: Form, second: Form) -> Form:
    try:
        return forms.join(b, first, second)
    except Unlike as reason:
        raise UnsupportedError(f"'{b.origins[-1]}' cannot stack a list's elements: {reason}.") from None


def _row(b: Translation, column: Value, position: Value) -> Value:
    shape = column.shape[1:]
    if column.shape[0] < 2:
        return b.reshape(forms.resized(b, column, (1, *shape)), shape)
    if (known := b.known(position)) is not None:
        return b.reshape(b.part(column, 0, min(max(int(known), 0), column.shape[0] - 1), 1), shape)
    return b.reshape(b.emit(DynamicSlice((0,), (1, *shape), inside=True), column, position), shape)


def _with_row(b: Translation, column: Value, leaf: Value, position: Value) -> Value:
    row = b.reshape(leaf, (1, *leaf.shape))
    if column.shape[0] < 2:
        return row if column.shape[0] else column
    return b.emit(DynamicUpdate((0,), inside=True), column, row, position)
