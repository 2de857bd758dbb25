"""What the ops on TensorLists have in common: positions, and the shapes of elements."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfbridge.ir import Array, Combine, Fn, Shape, Value
from tfbridge.ir.types import I32
from tfbridge.passes.analysis.ranges import is_single
from tfbridge.translate.control import forms
from tfbridge.translate.control.forms import Packed, Varying
from tfbridge.translate.control.lists import (
    Elements,
    ItemList,
    PartialShape,
    StackedList,
    TensorList,
    is_whole,
    joined,
    merged,
)
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.sizes import bound
from tfbridge.translate.sizes.size import with_room


def partial_shape(shape: Array) -> PartialShape:
    sizes = shape.reshape(-1).tolist()
    if shape.ndim > 1 or any(size < -1 for size in sizes) or (not shape.ndim and sizes != [-1]):
        raise Mismatch(f"element_shape must be -1, or a vector of sizes and -1, not {shape.tolist()}")
    return tuple(None if size < 0 else size for size in sizes) if shape.ndim else None


def after_the_first(shape: PartialShape) -> PartialShape:
    if shape is not None and not shape:
        raise Mismatch("the elements must have rank 1 or more")
    return shape and shape[1:]


def whole_shape(declared: PartialShape, examples: Sequence[Any]) -> Shape:
    """The shape of an element. `examples` are asked only if it is open."""
    shape = declared
    for item in filter(None, () if is_whole(shape) else examples):
        shape = merged(shape, item.shape)
    if shape is None or not is_whole(shape):
        raise Mismatch("the shape of an element that was never set is not known")
    return tuple(size for size in shape if size is not None)


def unset_element(b: Translation, handle: TensorList, hint: Array, examples: Sequence[Any]) -> Value:
    if handle.declared.dtype is None:
        raise Mismatch("the element was never set")
    shape = whole_shape(merged(handle.declared.shape, partial_shape(hint)), examples)
    return b.full(shape, 0, handle.declared.dtype)


def largest_size(b: Translation, elements: Elements, axis: int, count: Value) -> Value:
    """Along an axis that is a Room, of the first `count` elements. An unset one has none."""
    assert isinstance(elements.form, Varying)
    sizes = elements.leaves[elements.form.rooms.index(axis)]
    sizes = b.select(b.apply(Fn.LT, b.iota(sizes.shape, 0), count), sizes, 0)
    return b.apply(Fn.MAX, b.reduce(Combine.MAX, sizes, [0], keep_dims=False), 0)


def with_unset_sizes(b: Translation, elements: Elements, sizes: Mapping[int, Value]) -> Elements:
    """Those that were never set get these sizes along some axes, which must be Rooms."""
    form, leaves, is_set = elements
    assert isinstance(form, Varying) and is_set
    counts = [b.select(is_set, x, sizes[at]) if at in sizes else x for at, x in zip(form.rooms, leaves)]
    return elements._replace(leaves=[*counts, leaves[-1]])


def with_room_for(b: Translation, elements: Elements, shape: PartialShape) -> Elements:
    """In a form that also holds this shape, as far as it is known."""
    form, leaves, is_set = elements
    assert isinstance(form, Varying) and is_set
    if shape is None:
        return elements
    own = form.shape if len(form.shape) == len(shape) else [0] * len(shape)
    sizes = (old if size is None else with_room(size, bound(size)) for old, size in zip(own, shape))
    wider = joined(b, form, Varying(form.dtype, tuple(sizes)))
    return Elements(wider, forms.conform(b, Packed(form, leaves), wider, is_set.shape), is_set)


def shaped(b: Translation, elements: Elements, shape: PartialShape) -> Elements:
    """Those that were never set get this shape, as far as it is known."""
    if shape is None or not elements.is_set or not isinstance(elements.form, Varying):
        return elements
    elements = with_room_for(b, elements, shape)
    return with_unset_sizes(b, elements, {at: b.count(x) for at, x in enumerate(shape) if x is not None})


def stacked_element(b: Translation, handle: StackedList, position: Value, hint: Array) -> Any:
    """For a position that has been checked. If it is unset, the others give the sizes that are left open."""
    if handle.rows.element is None:
        return unset_element(b, handle, hint, ())
    declared, expected = handle.declared.shape, partial_shape(hint)
    if declared is not None and expected is not None and len(declared) == len(expected):
        declared = tuple(other if size is None else size for size, other in zip(declared, expected))
    element, shape = handle.get(b, position), expected if declared is None else declared
    if element.is_set and isinstance(element.form, Varying):
        others = {at: largest_size(b, handle.elements, at, handle.length) for at in element.form.rooms}
        element = shaped(b, with_unset_sizes(b, element, others), shape)
    form, leaves, _ = element
    return forms.unpack(b, Packed(form, leaves))


def known_position(b: Translation, handle: ItemList, index: Value) -> int | None:
    if (known := b.known(index)) is None:
        return None
    if known.size != 1 or not 0 <= known.item() < len(handle.items):
        raise Mismatch(f"there is no element {known.tolist()} in a list of {len(handle.items)}")
    return int(known.item())


def require_element(b: Translation, handle: StackedList, index: Value) -> Value:
    """Returns the index as a scalar."""
    if not is_single(index):
        raise Mismatch("the index must be a scalar")
    index = b.cast(b.reshape(index, ()), I32)
    require_elements(b, handle, index, index)
    return index


def require_elements(b: Translation, handle: StackedList, lowest: Value, highest: Value) -> None:
    fits_above, count = b.apply(Fn.LT, highest, handle.length), b.known(handle.length)
    b.require(
        b.apply(Fn.AND, b.apply(Fn.GE, lowest, 0), fits_above),
        "there is no element ",
        lowest if lowest is highest else b.select(fits_above, lowest, highest),
        " in the list" if count is None else f" in a list of {count}",
    )
