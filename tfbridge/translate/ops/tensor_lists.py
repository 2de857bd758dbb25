"""The ops that make TensorLists, and that read and write their elements."""

import itertools
from dataclasses import replace
from typing import Any

from tfbridge.errors import UnsupportedError
from tfbridge.ir import Array, Combine, DType, Fn, Scatter, Value
from tfbridge.ir.types import I32, I64
from tfbridge.translate.control.lists import (
    MOST_ITEMS,
    Declared,
    ItemList,
    StackedList,
    TensorList,
    joined,
    merged,
)
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import ForeignType
from tfbridge.translate.ops._indices import take
from tfbridge.translate.ops._list_elements import (
    after_the_first,
    known_position,
    partial_shape,
    require_element,
    stacked_element,
    unset_element,
)
from tfbridge.translate.ops._numerics import along
from tfbridge.translate.ops._shared import require_min_rank
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import is_padded

FEW_ROWS = 32
"""A tensor with more stays one when it becomes a list."""

_OF_ANY: dict[str, Any] = {"dtype_attr": "element_dtype", "takes_lists": True}


def _declared(dtype: DType | ForeignType, shape: Array) -> Declared:
    return Declared(None if isinstance(dtype, ForeignType) else dtype, partial_shape(shape))


def _unset(b: Translation, count: int, declared: Declared) -> TensorList:
    if is_padded(count) or count > MOST_ITEMS:
        return StackedList.unset(b, count, declared)
    return ItemList(declared, (None,) * count)


def _rows(b: Translation, tensor: Value) -> list[Value]:
    return [b.reshape(b.part(tensor, 0, at, 1), tensor.shape[1:]) for at in range(tensor.shape[0])]


def _has_few_rows(tensor: Value) -> bool:
    require_min_rank("tensor", tensor, 1)
    return not is_padded(tensor.shape[0]) and tensor.shape[0] <= FEW_ROWS


def _require_fit(handle: TensorList, item: Any) -> None:
    if isinstance(item, Value):
        merged(handle.declared.shape, item.shape)


@translates("TensorListReserve", host_inputs=("element_shape", "num_elements"), **_OF_ANY)
def reserve(
    b: Translation, element_shape: Array, num_elements: Array, *, element_dtype: DType | ForeignType
) -> TensorList:
    if num_elements.ndim or num_elements.item() < 0:
        raise Mismatch(f"the number of elements must be a scalar, at least 0, not {num_elements.tolist()}")
    return _unset(b, num_elements.item(), _declared(element_dtype, element_shape))


@translates("EmptyTensorList", host_inputs=("element_shape",), **_OF_ANY)
def empty(
    b: Translation, element_shape: Array, max_num_elements: Value, *, element_dtype: DType | ForeignType
) -> TensorList:
    if max_num_elements.rank:
        raise Mismatch(f"max_num_elements must be a scalar, but has rank {max_num_elements.rank}")
    return ItemList(_declared(element_dtype, element_shape)._replace(limit=max_num_elements), ())


@translates("TensorListFromTensor", dtype_attr="element_dtype", host_inputs=("element_shape",))
def from_tensor(b: Translation, tensor: Value, element_shape: Array) -> TensorList:
    declared, is_short = _declared(tensor.dtype, element_shape), _has_few_rows(tensor)
    merged(declared.shape, tensor.shape[1:])
    if is_short:
        return ItemList(declared, tuple(_rows(b, tensor)), tensor)
    return StackedList.of_rows(b, tensor, declared)


@translates("TensorListSplit", dtype_attr="element_dtype", host_inputs=("element_shape", "lengths"))
def split(b: Translation, tensor: Value, element_shape: Array, lengths: Array) -> TensorList:
    require_min_rank("tensor", tensor, 1)
    declared, sizes = _declared(tensor.dtype, element_shape), lengths.reshape(-1).tolist()
    merged(after_the_first(declared.shape), tensor.shape[1:])
    if lengths.ndim != 1 or any(size < 0 for size in sizes) or sum(sizes) != tensor.shape[0]:
        raise Mismatch(f"lengths must be a vector of sizes that add up to {tensor.shape[0]}")
    if len(sizes) > FEW_ROWS and not is_padded(*sizes) and len(set(sizes)) == 1:
        return StackedList.of_rows(b, b.reshape(tensor, (len(sizes), sizes[0], *tensor.shape[1:])), declared)
    if len(sizes) > MOST_ITEMS:
        raise UnsupportedError(f"A TensorList of more than {MOST_ITEMS:,} elements must have them alike.")
    starts = itertools.accumulate(sizes, initial=0)
    return ItemList(declared, tuple(b.part(tensor, 0, start, size) for start, size in zip(starts, sizes)))


@translates("TensorListScatterV2", dtype_attr="element_dtype", host_inputs=("element_shape", "num_elements"))
def scatter_into_new(
    b: Translation, tensor: Value, indices: Value, element_shape: Array, num_elements: Array
) -> TensorList:
    if num_elements.ndim or num_elements.item() < -1:
        raise Mismatch(f"num_elements must be a scalar, at least -1, not {num_elements.tolist()}")
    declared, count = _declared(tensor.dtype, element_shape), num_elements.item()
    least = _least_length(b, tensor, indices)
    if count < 0:
        known = b.known(least)
        return scatter(b, _unset(b, 0 if known is None else int(known), declared), tensor, indices)
    b.require(b.apply(Fn.LE, least, b.count(count)), "the indices need a list of ", least, f", not {count}")
    return scatter(b, _unset(b, count, declared), tensor, indices)


def _least_length(b: Translation, tensor: Value, indices: Value) -> Value:
    require_min_rank("tensor", tensor, 1)
    rule = f"indices must be a vector of {tensor.shape[0]} positions, one for each row of the tensor"
    if indices.shape != tensor.shape[:1]:
        raise Mismatch(rule)
    b.require(b.apply(Fn.GE, indices, 0), rule)
    return b.add(b.apply(Fn.MAX, b.reduce(Combine.MAX, indices, [0], keep_dims=False), -1), 1)


@translates("TensorListScatterIntoExistingList", dtype_attr="element_dtype")
def scatter(b: Translation, handle: TensorList, tensor: Value, indices: Value) -> TensorList:
    least, known = _least_length(b, tensor, indices), b.known(indices)
    if isinstance(handle, ItemList) and known is not None and _has_few_rows(tensor):
        length = int(known.max(initial=-1)) + 1
        if length <= MOST_ITEMS:
            # Where the list grows, TensorFlow leaves empty vectors in the gaps, not unset elements.
            items = [
                *handle.items,
                *(b.full((0,), 0, tensor.dtype) for _ in range(len(handle.items), length)),
            ]
            for index, row in zip(known.tolist(), _rows(b, tensor)):
                items[index] = row
            return handle.holding(items)
    own, new = handle.stacked(b), StackedList.of_rows(b, tensor, handle.declared)
    if not new.rows.capacity:
        return own
    own = own.lengthened(b, least)
    element = joined(b, own.rows.element, new.rows.element)
    own, new = (each.as_rows(b, replace(each.rows, element=element, all_set=False)) for each in (own, new))
    nobody = b.full([own.rows.capacity], -1, I32)
    writers = b.emit(Scatter(Combine.MAX, 0), nobody, indices, b.iota(indices.shape, 0))
    is_written = b.apply(Fn.GE, writers, 0)
    columns = [
        b.select(along(b, is_written, 0, old.rank), take(b, rows, writers, 0), old)
        for old, rows in zip(own.columns, new.columns)
    ]
    return replace(own, columns=tuple(columns))


@translates("TensorListResize")
def resize(b: Translation, handle: TensorList, size: Value) -> TensorList:
    if size.rank:
        raise Mismatch(f"the size must be a scalar, but has rank {size.rank}")
    b.require(b.apply(Fn.GE, size, 0), "the size must be a scalar, at least 0, not ", size)
    known = b.known(size)
    if isinstance(handle, ItemList) and known is not None and known <= MOST_ITEMS:
        return handle.holding((handle.items + (None,) * int(known))[: int(known)])
    return handle.stacked(b).lengthened(b, size).shortened(size)


@translates("TensorListGetItem", host_inputs=("element_shape",), **_OF_ANY)
def get_item(b: Translation, handle: TensorList, index: Value, element_shape: Array) -> Any:
    if isinstance(handle, ItemList) and (position := known_position(b, handle, index)) is not None:
        item = handle.items[position]
        return unset_element(b, handle, element_shape, handle.items) if item is None else item
    own = handle.stacked(b)
    return stacked_element(b, own, require_element(b, own, index), element_shape)


@translates("TensorListSetItem", **_OF_ANY)
def set_item(
    b: Translation,
    handle: TensorList,
    index: Value,
    item: Any,
    *,
    resize_if_index_out_of_bounds: bool = False,
) -> TensorList:
    _require_fit(handle, item)
    if index.rank:
        raise Mismatch("the index must be a scalar")
    if resize_if_index_out_of_bounds:
        known = b.known(index)
        if isinstance(handle, ItemList) and known is not None and known < MOST_ITEMS:
            handle = handle.holding(handle.items + (None,) * (int(known) + 1 - len(handle.items)))
        else:
            handle = handle.stacked(b).lengthened(b, b.add(index, 1))
    if isinstance(handle, ItemList) and (position := known_position(b, handle, index)) is not None:
        return handle.holding((*handle.items[:position], item, *handle.items[position + 1 :]))
    own = handle.stacked(b)
    return own.put(b, require_element(b, own, index), item)


@translates("TensorListPushBack", **_OF_ANY)
def push_back(b: Translation, handle: TensorList, tensor: Any) -> TensorList:
    _require_fit(handle, tensor)
    if (limit := handle.declared.limit) is not None and b.ranges.of(limit).most >= 0:
        has_room = b.apply(Fn.OR, b.apply(Fn.LT, limit, 0), b.apply(Fn.LT, length(b, handle), limit))
        b.require(has_room, "the list is full at ", limit, " elements")
    if isinstance(handle, ItemList):
        return handle.holding((*handle.items, tensor))
    return handle.stacked(b).pushed(b, tensor)


@translates("TensorListPopBack", host_inputs=("element_shape",), **_OF_ANY)
def pop_back(b: Translation, handle: TensorList, element_shape: Array) -> tuple[TensorList, Any]:
    b.require(b.apply(Fn.GT, length(b, handle), 0), "the list is empty, so there is nothing to pop")
    if isinstance(handle, ItemList):
        rest, item = handle.holding(handle.items[:-1]), handle.items[-1]
        return rest, unset_element(b, handle, element_shape, ()) if item is None else item
    own = handle.stacked(b)
    own = own.shortened(b.sub(own.length, 1))
    return own, stacked_element(b, own, own.length, element_shape)


@translates("TensorListLength", shape_inputs=("handle",))
def length(b: Translation, handle: TensorList) -> Value:
    return b.constant(len(handle.items), I32) if isinstance(handle, ItemList) else handle.stacked(b).length


@translates(
    "TensorListElementShape", dtypes=frozenset({I32, I64}), dtype_attr="shape_type", shape_inputs=("handle",)
)
def declared_shape(b: Translation, handle: TensorList, *, shape_type: DType) -> Value:
    shape = handle.declared.shape
    return b.constant(-1 if shape is None else [-1 if size is None else size for size in shape], shape_type)
