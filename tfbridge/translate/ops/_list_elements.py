"""What the ops on TensorLists have in common: positions, and the shapes of elements."""

from collections.abc import Sequence
from typing import Any

from tfbridge.ir import Array, Fn, Shape, Value
from tfbridge.ir.types import I32
from tfbridge.passes.analysis.ranges import is_single
from tfbridge.translate.control.lists import ItemList, PartialShape, StackedList, TensorList, is_whole, merged
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch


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
