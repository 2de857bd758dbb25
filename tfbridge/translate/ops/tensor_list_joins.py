"""The ops that make one tensor of a TensorList's elements."""

from dataclasses import replace
from typing import Any

from tfbridge.ir import Array, Combine, DType, Fn, Scan, Value
from tfbridge.ir.types import I32, I64
from tfbridge.translate.control import forms
from tfbridge.translate.control.forms import Fixed, Varying
from tfbridge.translate.control.lists import (
    Elements,
    ItemList,
    PartialShape,
    StackedList,
    TensorList,
    is_whole,
    merged,
)
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._indices import take
from tfbridge.translate.ops._list_elements import (
    after_the_first,
    largest_size,
    partial_shape,
    require_elements,
    shaped,
    whole_shape,
    with_room_for,
    with_unset_sizes,
)
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import bound
from tfbridge.translate.sizes.size import formula_of


def _stack_items(b: Translation, items: list[Any], declared: PartialShape, dtype: DType) -> Value:
    shape = whole_shape(declared, items)
    for item in filter(None, items):
        merged(shape, item.shape)
    rows = [b.reshape(item, (1, *shape)) if item else b.full((1, *shape), 0, dtype) for item in items]
    return b.concat(rows, 0) if rows else b.full((0, *shape), 0, dtype)


def _of_tensors(b: Translation, handle: TensorList, declared: PartialShape, dtype: DType) -> StackedList:
    """The list with a row for each element, even where all are alike or none was set."""
    own = handle.stacked(b)
    element = own.rows.element or Fixed(b.full(whole_shape(declared, ()), 0, dtype))
    return own.as_rows(b, replace(own.rows, element=forms.thawed(element)))


def _shared_shape(
    b: Translation, elements: Elements, count: int, declared: PartialShape, first_axis: int = 0
) -> list[int]:
    """From an axis on, the shape that the first `count` elements must share. Unset ones take any."""
    form, leaves, is_set = elements
    assert isinstance(form, Varying)
    shape = list(form.shape)
    for axis, sizes in zip(form.rooms, leaves):
        if axis < first_axis:
            continue
        wanted = declared[axis] if is_set and declared else None
        size = largest_size(b, elements, axis, b.count(count)) if wanted is None else b.count(wanted)
        fits = b.apply(Fn.EQ, sizes, size)
        fits = b.select(is_set, fits, True) if is_set else fits
        b.require(b.padded(fits, [count]), f"the elements differ in dimension {axis}")
        shape[axis] = b.counted(size, form.bounds[axis]) if wanted is None else wanted
    return shape[first_axis:]


def _stack_elements(b: Translation, elements: Elements, count: int, declared: PartialShape) -> Value:
    if not is_whole(declared):
        b.require(
            b.apply(Fn.GT, b.count(count), 0), "the shape of an element that was never set is not known"
        )
    elements = shaped(b, elements, declared)
    shape = _shared_shape(b, elements, count, declared)
    merged(declared, tuple(shape))
    return b.padded(elements.leaves[-1], [count, *shape])


@translates("TensorListStack", dtype_attr="element_dtype", host_inputs=("element_shape",))
def stack(
    b: Translation, handle: TensorList, element_shape: Array, *, element_dtype: DType, num_elements: int
) -> Value:
    declared = merged(handle.declared.shape, partial_shape(element_shape))
    if isinstance(handle, ItemList):
        if num_elements not in (-1, len(handle.items)):
            raise Mismatch(f"the list must have {num_elements} elements, not {len(handle.items)}")
        return _stack_items(b, list(handle.items), declared, element_dtype)
    own = _of_tensors(b, handle, declared, element_dtype)
    if num_elements >= 0:
        rule = f"the list must have {num_elements} elements, not "
        b.require(b.apply(Fn.EQ, own.length, num_elements), rule, own.length)
    count = num_elements if num_elements >= 0 else b.counted(own.length, own.rows.capacity)
    return _stack_elements(b, own.elements, count, declared)


@translates("TensorListGather", dtype_attr="element_dtype", host_inputs=("element_shape",))
def gather(
    b: Translation, handle: TensorList, indices: Value, element_shape: Array, *, element_dtype: DType
) -> Value:
    declared, known = merged(handle.declared.shape, partial_shape(element_shape)), b.known(indices)
    if isinstance(handle, ItemList) and known is not None:
        for index in known.flat:
            if not 0 <= index < len(handle.items):
                raise Mismatch(f"there is no element {index} in a list of {len(handle.items)}")
        return _stack_items(b, [handle.items[index] for index in known.flat], declared, element_dtype)
    own, indices = _of_tensors(b, handle, declared, element_dtype), b.reshape(indices, [indices.size])
    ends = (b.reduce(end, indices, [0], keep_dims=False) for end in (Combine.MIN, Combine.MAX))
    require_elements(b, own, *ends)
    own = own.as_rows(b, replace(own.rows, capacity=max(own.rows.capacity, 1)))
    elements = own.elements.picked(lambda column: take(b, column, b.plain(indices), 0))
    return _stack_elements(b, elements, b.size_of(indices, 0), declared)


@translates("TensorListConcatV2", dtype_attr="element_dtype", host_inputs=("element_shape", "leading_dims"))
def concat(
    b: Translation, handle: TensorList, element_shape: Array, leading_dims: Array, *, element_dtype: DType
) -> tuple[Value, Value]:
    """An element that was never set has the length in `leading_dims`, or else that of all the others."""
    declared = merged(handle.declared.shape, partial_shape(element_shape))
    if not isinstance(handle, ItemList):
        own = _of_tensors(b, handle, declared, element_dtype)
        count = b.counted(own.length, own.rows.capacity)
        elements = _with_leading_dims(b, shaped(b, own.elements, declared), count, declared, leading_dims)
        return _concat_elements(b, elements, count, declared)
    rest = after_the_first(declared)
    for known in filter(None, handle.items):
        rest = merged(rest, after_the_first(known.shape))
        if not is_whole(handle.declared.shape):  # Only then does TensorFlow look at the lengths.
            merged(declared, known.shape)
    row = whole_shape(rest, ())
    usual = [declared[0]] if declared and declared[0] is not None else [x.shape[0] for x in handle.items if x]
    pieces = []
    for number, item in enumerate(handle.items):
        if not item:
            lengths = leading_dims.reshape(-1).tolist()[number : number + 1] or usual
            if not lengths or lengths[0] < 0 or any(length != lengths[0] for length in lengths):
                raise Mismatch(f"element {number} was never set, and its length is not known")
            item = b.full((lengths[0], *row), 0, element_dtype)
        pieces.append(item)
    joined = b.concat(pieces, 0) if pieces else b.full((0, *row), 0, element_dtype)
    return joined, b.constant([piece.shape[0] for piece in pieces], I64)


def _with_leading_dims(
    b: Translation, elements: Elements, count: int, declared: PartialShape, leading_dims: Array
) -> Elements:
    form, _, is_set = elements
    assert isinstance(form, Varying)
    after_the_first(form.bounds)
    if not is_set:
        return elements
    if 0 in form.rooms and (not declared or declared[0] is None):
        elements = with_unset_sizes(b, elements, {0: largest_size(b, elements, 0, b.count(count))})
    given = leading_dims.reshape(-1).tolist()[: is_set.size]
    for length in {formula_of(x): x for x in given}.values():
        if length < 0:
            raise Mismatch(f"leading_dims must not be negative, but holds {length}")
        elements = with_room_for(b, elements, (length, *[None] * (len(form.shape) - 1)))
    assert isinstance(elements.form, Varying)
    if not given or 0 not in elements.form.rooms:
        return elements
    others = b.part(elements.leaves[0], 0, len(given), is_set.size - len(given))
    return with_unset_sizes(b, elements, {0: b.concat([b.constant(given, I32), others], 0)})


def _concat_elements(
    b: Translation, elements: Elements, count: int, declared: PartialShape
) -> tuple[Value, Value]:
    element, (*counts, data), _ = elements
    assert isinstance(element, Varying)
    rest = _shared_shape(b, elements, count, declared, first_axis=1)
    merged(after_the_first(declared), tuple(rest))
    if 0 not in element.rooms:
        whole = b.padded(data, [count, element.shape[0], *rest])
        lengths = b.broadcast(b.constant(element.shape[0], I64), [count])
        return b.reshape(whole, [count * element.shape[0], *rest]), lengths
    lengths, room = b.padded(counts[0], [count]), element.bounds[0]
    ends = b.emit(Scan(Combine.SUM, 0), b.filled(lengths, 0))
    total = b.counted(b.reduce(Combine.SUM, lengths, [0], keep_dims=False), bound(count) * room)
    places = b.iota([bound(total)], 0)
    is_past = b.apply(Fn.GE, b.reshape(places, [bound(total), 1]), ends)
    skipped = b.reduce(Combine.SUM, b.select(is_past, b.sub(room, b.filled(lengths, 0)), 0), [1], False)
    rows = b.reshape(data, (data.shape[0] * room, *data.shape[2:]))
    return b.padded(take(b, rows, b.add(places, skipped), 0), [total, *rest]), b.cast(lengths, I64)
