"""TensorLists. They exist only during translation: the IR sees their elements."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfbridge.errors import UnsupportedError
from tfbridge.ir import Array, Builder, DType, Shape, Value
from tfbridge.ir.types import I32, I64, format_shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._shared import require_min_rank
from tfbridge.translate.registry import translates

MAX_LENGTH = 10_000

PartialShape = tuple[int | None, ...] | None


@dataclass(frozen=True)
class TensorList:
    items: tuple[Value | None, ...]
    """None for an element that was never set, which reads as zeros."""
    element_shape: PartialShape
    capacity: int = -1

    def position(self, index: Array) -> int:
        if index.size != 1 or not 0 <= index.item() < len(self.items):
            raise Mismatch(f"there is no element {index.tolist()} in a list of {len(self.items)}")
        return int(index.item())

    def resized(self, length: int) -> "TensorList":
        return replace(self, items=self.items[:length] + _unset(length)[len(self.items) :])

    def zeros(self, b: Builder) -> "TensorList":
        items = (item and b.full(item.shape, 0, item.dtype) for item in self.items)
        return TensorList(tuple(items), self.element_shape)

    def plus(self, b: Builder, other: "TensorList") -> "TensorList":
        if len(self.items) != len(other.items):
            raise Mismatch(f"the lengths of the lists differ: {len(self.items)} vs {len(other.items)}")
        items = []
        for x, y in zip(self.items, other.items):
            if x and y:
                _merge(x.shape, y.shape)
            items.append(b.add(x, y) if x and y else x or y)
        return TensorList(tuple(items), _merge(self.element_shape, other.element_shape))

    def whole_shape(self, hint: Array, examples: Sequence[Value | None]) -> Shape:
        """The shape of an element. `examples` are asked only if the list and the hint leave it open."""
        shape = _merge(self.element_shape, _partial(hint))
        for item in filter(None, () if _is_whole(shape) else examples):
            shape = _merge(shape, item.shape)
        if shape is None or not _is_whole(shape):
            raise Mismatch("the shape of an element that was never set is not known")
        return tuple(size or 0 for size in shape)


def _is_whole(shape: PartialShape) -> bool:
    return shape is not None and None not in shape


def _partial(shape: Array) -> PartialShape:
    if shape.ndim > 1 or (shape < -1).any() or (not shape.ndim and shape != -1):
        raise Mismatch(f"element_shape must be -1, or a vector of sizes and -1, not {shape.tolist()}")
    return tuple(None if size < 0 else size for size in shape.tolist()) if shape.ndim else None


def _merge(first: PartialShape, second: PartialShape) -> PartialShape:
    if first is None or second is None:
        return second if first is None else first
    if len(first) != len(second) or any(
        None not in pair and pair[0] != pair[1] for pair in zip(first, second)
    ):
        raise Mismatch(f"the shapes of the elements differ: {format_shape(first)} vs {format_shape(second)}")
    return tuple(other if size is None else size for size, other in zip(first, second))


def _unset(count: int) -> tuple[None, ...]:
    if count > MAX_LENGTH:
        raise UnsupportedError(f"A TensorList of {count:,} elements is beyond the limit of {MAX_LENGTH:,}.")
    return (None,) * count


def _after_the_first(shape: PartialShape) -> PartialShape:
    if shape == ():
        raise Mismatch("the elements must have rank 1 or more")
    return shape and shape[1:]


def _rows(b: Builder, tensor: Value) -> tuple[Value, ...]:
    require_min_rank("tensor", tensor, 1)
    rows = (b.slice_axis(tensor, 0, range(i, i + 1)) for i, _ in enumerate(_unset(tensor.shape[0])))
    return tuple(b.reshape(row, tensor.shape[1:]) for row in rows)


def _stack(b: Builder, handle: TensorList, items: list[Value | None], hint: Array, dtype: DType) -> Value:
    shape = handle.whole_shape(hint, items)
    for item in filter(None, items):
        _merge(shape, item.shape)
    rows = [b.reshape(item, (1, *shape)) if item else b.full((1, *shape), 0, dtype) for item in items]
    return b.concat(rows, 0) if rows else b.full((0, *shape), 0, dtype)


@translates("TensorListReserve", dtype_attr="element_dtype", host_inputs=("element_shape", "num_elements"))
def reserve(b: Builder, element_shape: Array, num_elements: Array) -> TensorList:
    if num_elements.ndim or num_elements < 0:
        raise Mismatch(f"the number of elements must be a scalar, at least 0, not {num_elements.tolist()}")
    return TensorList(_unset(int(num_elements)), _partial(element_shape))


@translates("EmptyTensorList", dtype_attr="element_dtype", host_inputs=("element_shape", "max_num_elements"))
def empty(b: Builder, element_shape: Array, max_num_elements: Array) -> TensorList:
    if max_num_elements.ndim:
        raise Mismatch(f"max_num_elements must be a scalar, but has rank {max_num_elements.ndim}")
    return TensorList((), _partial(element_shape), int(max_num_elements))


@translates("TensorListFromTensor", dtype_attr="element_dtype", host_inputs=("element_shape",))
def from_tensor(b: Builder, tensor: Value, element_shape: Array) -> TensorList:
    rows = _rows(b, tensor)
    _merge(_partial(element_shape), tensor.shape[1:])
    return TensorList(rows, _partial(element_shape))


@translates("TensorListSplit", dtype_attr="element_dtype", host_inputs=("element_shape", "lengths"))
def split(b: Builder, tensor: Value, element_shape: Array, lengths: Array) -> TensorList:
    require_min_rank("tensor", tensor, 1)
    _merge(_after_the_first(_partial(element_shape)), tensor.shape[1:])
    if lengths.ndim != 1 or (lengths < 0).any() or sum(lengths.tolist()) != tensor.shape[0]:
        raise Mismatch(f"lengths must be a vector of sizes that add up to {tensor.shape[0]}")
    edges = itertools.pairwise(itertools.accumulate(lengths.tolist(), initial=0))
    pieces = (b.slice_axis(tensor, 0, range(*ends)) for ends, _ in zip(edges, _unset(lengths.size)))
    return TensorList(tuple(pieces), _partial(element_shape))


@translates("TensorListScatterIntoExistingList", dtype_attr="element_dtype", host_inputs=("indices",))
def scatter(b: Builder, handle: TensorList, tensor: Value, indices: Array) -> TensorList:
    rows = _rows(b, tensor)
    if indices.shape != (len(rows),) or (indices < 0).any():
        raise Mismatch(f"indices must be a vector of {len(rows)} positions, one for each row of the tensor")
    # Where the list grows, TensorFlow leaves empty vectors in the gaps, not unset elements.
    gaps = _unset(int(indices.max(initial=-1)) + 1)[len(handle.items) :]
    items = [*handle.items, *(b.full((0,), 0, tensor.dtype) for _ in gaps)]
    for index, row in zip(indices.tolist(), rows):
        items[index] = row
    return replace(handle, items=tuple(items))


@translates("TensorListResize", host_inputs=("size",))
def resize(b: Builder, handle: TensorList, size: Array) -> TensorList:
    if size.ndim or size < 0:
        raise Mismatch(f"the size must be a scalar, at least 0, not {size.tolist()}")
    return handle.resized(int(size))


@translates("TensorListGetItem", dtype_attr="element_dtype", host_inputs=("index", "element_shape"))
def get_item(
    b: Builder, handle: TensorList, index: Array, element_shape: Array, *, element_dtype: DType
) -> Value:
    return handle.items[handle.position(index)] or b.full(
        handle.whole_shape(element_shape, handle.items), 0, element_dtype
    )


@translates("TensorListSetItem", dtype_attr="element_dtype", host_inputs=("index",))
def set_item(
    b: Builder, handle: TensorList, index: Array, item: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    _merge(handle.element_shape, item.shape)
    if index.ndim:
        raise Mismatch("the index must be a scalar")
    if resize_if_index_out_of_bounds:
        handle = handle.resized(max(len(handle.items), int(index) + 1))
    position = handle.position(index)
    return replace(handle, items=(*handle.items[:position], item, *handle.items[position + 1 :]))


@translates("TensorListPushBack", dtype_attr="element_dtype")
def push_back(b: Builder, handle: TensorList, tensor: Value) -> TensorList:
    _merge(handle.element_shape, tensor.shape)
    if 0 <= handle.capacity <= len(handle.items):
        raise Mismatch(f"the list is full at {handle.capacity} elements")
    return replace(handle, items=(*handle.items, tensor))


@translates("TensorListPopBack", dtype_attr="element_dtype", host_inputs=("element_shape",))
def pop_back(
    b: Builder, handle: TensorList, element_shape: Array, *, element_dtype: DType
) -> tuple[TensorList, Value]:
    if not handle.items:
        raise Mismatch("the list is empty, so there is nothing to pop")
    last = handle.items[-1] or b.full(handle.whole_shape(element_shape, ()), 0, element_dtype)
    return replace(handle, items=handle.items[:-1]), last


@translates("TensorListStack", dtype_attr="element_dtype", host_inputs=("element_shape",))
def stack(
    b: Builder, handle: TensorList, element_shape: Array, *, element_dtype: DType, num_elements: int
) -> Value:
    if num_elements not in (-1, len(handle.items)):
        raise Mismatch(f"the list must have {num_elements} elements, not {len(handle.items)}")
    return _stack(b, handle, list(handle.items), element_shape, element_dtype)


@translates("TensorListGather", dtype_attr="element_dtype", host_inputs=("indices", "element_shape"))
def gather(
    b: Builder, handle: TensorList, indices: Array, element_shape: Array, *, element_dtype: DType
) -> Value:
    items = [handle.items[handle.position(np.asarray(index))] for index in indices.flat]
    return _stack(b, handle, items, element_shape, element_dtype)


@translates("TensorListConcatV2", dtype_attr="element_dtype", host_inputs=("element_shape", "leading_dims"))
def concat(
    b: Builder, handle: TensorList, element_shape: Array, leading_dims: Array, *, element_dtype: DType
) -> tuple[Value, Value]:
    """An element that was never set has the length in `leading_dims`, or else that of all the others."""
    declared = _merge(handle.element_shape, _partial(element_shape))
    rest = _after_the_first(declared)
    for known in filter(None, handle.items):
        rest = _merge(rest, _after_the_first(known.shape))
        if not _is_whole(handle.element_shape):  # Only then does TensorFlow look at the lengths.
            _merge(declared, known.shape)
    row = TensorList((), rest).whole_shape(np.asarray(-1), ())
    usual = {declared[0]} if declared and declared[0] is not None else {x.shape[0] for x in handle.items if x}
    pieces = []
    for number, item in enumerate(handle.items):
        if not item:
            lengths = {int(leading_dims.flat[number])} if number < leading_dims.size else usual
            if len(lengths) != 1 or min(lengths) < 0:
                raise Mismatch(f"element {number} was never set, and its length is not known")
            item = b.full((*lengths, *row), 0, element_dtype)
        pieces.append(item)
    joined = b.concat(pieces, 0) if pieces else b.full((0, *row), 0, element_dtype)
    return joined, b.constant([piece.shape[0] for piece in pieces], I64)


@translates("TensorListLength", shape_inputs=("handle",))
def length(b: Builder, handle: TensorList) -> Value:
    return b.constant(len(handle.items), I32)


@translates(
    "TensorListElementShape", dtypes=frozenset({I32, I64}), dtype_attr="shape_type", shape_inputs=("handle",)
)
def declared_shape(b: Builder, handle: TensorList, *, shape_type: DType) -> Value:
    shape = handle.element_shape
    return b.constant(-1 if shape is None else [-1 if size is None else size for size in shape], shape_type)
