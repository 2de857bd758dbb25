"""For each IR op: how padding is kept from reaching a true element, and where it lies in the result."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfbridge.ir import (
    ArgSort,
    BatchMatMulTranspose,
    Check,
    Combine,
    Concat,
    Control,
    Convolution,
    ConvolutionFilterGradient,
    ConvolutionImageGradient,
    DynamicSlice,
    DynamicUpdate,
    Fn,
    Fourier,
    Gather,
    Geometry,
    Op,
    Parameter,
    Pointwise,
    Reduce,
    Result,
    Scan,
    Scatter,
    Transpose,
    Value,
    Window,
)
from tfbridge.translate.sizes.padding import PaddingBuilder, is_stretched, plain_type
from tfbridge.translate.sizes.size import (
    NeedsExact,
    Size,
    bound,
    bounds,
    factors_of,
    formula_of,
    is_padded,
    with_room,
)


def sizes_among(item: object) -> Iterator[Size]:
    """The Sizes in the fields of an op, or in a value's shape."""
    if isinstance(item, Size):
        yield item
    elif isinstance(item, Value):
        yield from sizes_among(item.shape)
    elif isinstance(item, tuple | list):
        for each in item:
            yield from sizes_among(each)
    elif dataclasses.is_dataclass(item) and type(item).__name__ != "Graph":
        for field in dataclasses.fields(item):
            yield from sizes_among(getattr(item, field.name))


def emit_padded(b: PaddingBuilder, op: Op, inputs: Sequence[Value]) -> Value:
    match op:
        case Pointwise():
            inputs = aligned(b, inputs)
            return b.place(op, inputs, inputs[0].shape)
        case Transpose(perm):
            return b.place(op, inputs, [inputs[0].shape[axis] for axis in perm])
        case Parameter() | Result():
            return b.place(replace(op, type=plain_type(op.type)), inputs, op.type.shape)
        case Control():
            return b.place(op, inputs)
        case Reduce(combine, axes):
            x = b.masked(inputs[0], combine.identity(inputs[0].dtype), axes)
            return b.place(op, [x], [1 if axis in axes else size for axis, size in enumerate(x.shape)])
        case Scan(combine, axis):
            x = b.masked(inputs[0], combine.identity(inputs[0].dtype), [axis])
            return b.place(op, [x], x.shape)
        case Check():
            # The message is never shown: the call is run again without padding.
            return b.place(Check(("".join(op.parts),)), inputs[:1])
        case ArgSort():
            return _sorted(b, op, *inputs)
        case Concat():
            return _concatenated(b, op, inputs)
        case Gather():
            x, indices = aligned(b, inputs, op.axis)
            return b.place(op, [b.packed(x, op.axis), indices], indices.shape)
        case Scatter():
            return _scattered(b, op, *inputs)
        case Window():
            return _windows(b, op, *inputs)
        case DynamicSlice(axes, shape) if not is_padded(
            *(x[a] for x in (shape, inputs[0].shape) for a in axes)
        ):
            shape = tuple(shape[axis] if axis in axes else n for axis, n in enumerate(inputs[0].shape))
            return b.place(replace(op, shape=bounds(shape)), inputs, shape)
        case DynamicSlice() | DynamicUpdate():
            return _at_position(b, op, inputs)
        case Fourier() if not is_padded(*op.lengths):
            x = b.packed(inputs[0], 0)
            shape = x.shape[0], *op.part_types[0].shape[1:]
            return b.place(replace(op, batch=bound(x.shape[0])), [x], shape)
        case BatchMatMulTranspose():
            return _multiplied(b, op, inputs)
        case Convolution():
            return _convolved(b, op, *inputs)
        case ConvolutionImageGradient():
            return _image_gradient(b, op, *inputs)
        case ConvolutionFilterGradient():
            return _filter_gradient(b, op, *inputs)
    raise _refusal(b, op, inputs)


def _refusal(b: PaddingBuilder, *items: object) -> NeedsExact:
    return b.ledger.needs_exact(size.formula for size in sizes_among(items))


def _common(b: PaddingBuilder, axes: Sequence[tuple[Value, int]]) -> int:
    """The padding to give to axes that must have one size, so that the least has to move."""
    sizes = [x.shape[axis] for x, axis in axes]
    if any(size != sizes[0] for size in sizes[1:]):
        raise _refusal(b, sizes)

    def cost(at: int) -> tuple[bool, bool, int, int, int]:
        (x, axis), size = axes[at], sizes[at]
        return (
            is_padded(size),
            is_stretched(x, axis),
            -len(factors_of(size)),
            bound(size),
            len(formula_of(size).text),
        )

    return sizes[min(range(len(sizes)), key=cost)]


def aligned(b: PaddingBuilder, values: Sequence[Value], skipped: int | None = None) -> list[Value]:
    """Values of one true shape, but for the axis `skipped`, with their padding in the same places."""
    result = list(values)
    for axis in range(result[0].rank):
        if axis != skipped and any(x.shape[axis] is not result[0].shape[axis] for x in result):
            size = _common(b, [(x, axis) for x in result])
            result = [b.relaid(x, axis, size) for x in result]
    return result


def _sorted(b: PaddingBuilder, op: ArgSort, x: Value) -> Value:
    """Ties keep their order, so the padding comes after even the lowest true element."""
    x = b.cleared(x, Combine.MAX.identity(x.dtype), [-1])
    room = min(bound(op.count), bound(x.shape[-1]))
    if room < bound(op.count) and not is_padded(op.count):
        raise _refusal(b, x.shape[-1])
    return b.place(ArgSort(room), [x], (*x.shape[:-1], with_room(op.count, room)))


def _concatenated(b: PaddingBuilder, op: Concat, parts: Sequence[Value]) -> Value:
    axis = op.axis
    parts = [b.packed(part, axis) for part in aligned(b, parts, axis)]
    sizes = [part.shape[axis] for part in parts]
    shape, total, room = list(parts[0].shape), sum(sizes), sum(bounds(sizes))
    shape[axis] = room
    whole = b.place(op, parts, shape)
    total = with_room(total, min(room, bound(total)))
    if not is_padded(*sizes[:-1]):
        return b.relaid(whole, axis, total)
    slots = positions = b.iota([bound(total)], 0)
    for start, place in zip(itertools.accumulate(sizes[:-1]), itertools.accumulate(bounds(sizes))):
        is_past = b.apply(Fn.GE, positions, b.count(start))
        slots = b.select(is_past, b.add(positions, b.count(place - start)), slots)
    return b.taken(whole, axis, slots, total)


def _scattered(b: PaddingBuilder, op: Scatter, x: Value, indices: Value, updates: Value) -> Value:
    x, indices, updates = aligned(b, [x, indices, updates], op.axis)
    size = _common(b, [(updates, op.axis), (indices, op.axis)])
    x, indices, updates = (
        b.packed(x, op.axis),
        *(b.relaid(each, op.axis, size) for each in (indices, updates)),
    )
    # Garbage in the padding of other axes could name one place twice.
    indices = b.masked(indices, -1, range(x.rank) if op.combine is None else [op.axis])
    return b.place(op, [x, indices, updates], x.shape)


def _positions(size: int, room: int, span: int, stride: int) -> int:
    if not size >= span or room < span:
        assert isinstance(size, Size)
        size.refuse()
    return with_room((size - span) // stride + 1, (room - span) // stride + 1)


def _windows(b: PaddingBuilder, op: Window, x: Value) -> Value:
    if is_padded(op.size, op.stride, op.dilation):
        raise _refusal(b, op)
    x = b.packed(x, op.axis)
    shape = [*x.shape, op.size]
    shape[op.axis] = _positions(shape[op.axis], bound(shape[op.axis]), op.span, op.stride)
    return b.place(op, [x], shape)


def _at_position(b: PaddingBuilder, op: DynamicSlice | DynamicUpdate, inputs: Sequence[Value]) -> Value:
    """Along a padded axis the start is clamped to the true size."""
    x, starts = inputs[0], list(inputs[-len(op.axes) :])
    block = op.shape if isinstance(op, DynamicSlice) else inputs[1].shape
    if is_padded(*(block[axis] for axis in op.axes)):
        raise _refusal(b, [block[axis] for axis in op.axes])
    for at, axis in enumerate(op.axes):
        if is_padded(x.shape[axis]):
            x = b.packed(x, axis)
            if not x.shape[axis] >= block[axis]:
                raise _refusal(b, x.shape[axis])
            starts[at] = b.apply(Fn.MIN, starts[at], b.count(x.shape[axis] - block[axis]))
    shape = [block[axis] if axis in op.axes else size for axis, size in enumerate(x.shape)]
    if isinstance(op, DynamicSlice):
        return b.place(replace(op, shape=bounds(shape)), [x, *starts], shape)
    update = inputs[1]
    for axis, size in enumerate(shape):
        update = b.relaid(update, axis, size)
    return b.place(op, [x, update, *starts], x.shape)


def _multiplied(b: PaddingBuilder, op: BatchMatMulTranspose, inputs: Sequence[Value]) -> Value:
    """Both operands get zeros along a contracted axis, since zero times garbage may be NaN."""
    layouts, operands = (op.x, op.y), list(inputs)
    if [x.rank for x in operands] != [len(layout.labels) for layout in layouts]:
        raise _refusal(b, op, inputs)
    extents = []
    for label in range(len(op.extents)):
        places = [(at, each.labels.index(label)) for at, each in enumerate(layouts) if label in each.labels]
        extents.append(_common(b, [(operands[at], axis) for at, axis in places]))
        for at, axis in places:
            operands[at] = b.relaid(operands[at], axis, extents[-1])
            if label in op.contracted:
                operands[at] = b.masked(operands[at], 0, [axis])
    shape = [extents[label] for label in op.out.labels]
    return b.place(replace(op, extents=bounds(extents), shape=bounds(shape)), operands, shape)


def _image_for(
    b: PaddingBuilder, image: Value, geometry: Geometry, taps: Sequence[int]
) -> tuple[Value, Geometry]:
    """The image with zeros for padding, and a geometry that holds no Size.

    Even padding that no true window meets is cleared, since a library's transforms may spread it.
    """
    zeros = (0,) * len(geometry.strides)
    if is_padded(*geometry.before, *geometry.after):
        image = b.pad(image, (0, *geometry.before, 0), (0, *geometry.after, 0))
        geometry = replace(geometry, before=zeros, after=zeros)
    for axis, (count, after) in enumerate(zip(taps, geometry.after), 1):
        image = b.cleared(image, 0, [axis]) if count > 1 or after else b.packed(image, axis)
    return image, geometry


def _result_shape(geometry: Geometry, image: Sequence[int], filters: Sequence[int]) -> list[int]:
    axes = zip(image[1:], filters, geometry.strides, geometry.dilations, geometry.before, geometry.after)
    spatial = [
        _positions(size + low + high, bound(size) + low + high, (taps - 1) * dilation + 1, stride)
        for size, taps, stride, dilation, low, high in axes
    ]
    return [image[0], *spatial, filters[-1]]


def _require_plain(b: PaddingBuilder, *items: object) -> None:
    if any(True for _ in sizes_among(items)):
        raise _refusal(b, items)


def _convolved(b: PaddingBuilder, op: Convolution, image: Value, filters: Value) -> Value:
    _require_plain(b, filters, image.shape[-1], op.geometry.groups)
    image, geometry = _image_for(b, image, op.geometry, filters.shape)
    shape = _result_shape(geometry, image.shape, filters.shape)
    return b.place(replace(op, geometry=geometry), [image, filters], shape)


def _laid_as(b: PaddingBuilder, x: Value, shape: Sequence[int]) -> Value:
    for axis, size in enumerate(shape):
        x = b.relaid(x, axis, size)
    return x


def _image_gradient(b: PaddingBuilder, op: ConvolutionImageGradient, result: Value, filters: Value) -> Value:
    _require_plain(b, filters, result.shape[-1], op.shape[-1], op.geometry.groups)
    geometry, spatial = op.geometry, op.shape[1:-1]
    if is_padded(*geometry.before, *geometry.after):
        zeros = (0,) * len(spatial)
        sizes = [low + size + high for low, size, high in zip(geometry.before, spatial, geometry.after)]
        wider = replace(
            op, geometry=replace(geometry, before=zeros, after=zeros), shape=(1, *sizes, op.shape[-1])
        )
        image = _image_gradient(b, wider, result, filters)
        for axis, (low, size) in enumerate(zip(geometry.before, spatial), 1):
            image = b.part(image, axis, low, size)
        return image
    shape = result.shape[0], *(with_room(size, bound(size)) for size in spatial), op.shape[-1]
    result = _laid_as(b, result, _result_shape(geometry, shape, filters.shape))
    result = b.masked(result, 0, range(1, result.rank))
    return b.place(replace(op, shape=bounds(shape)), [result, filters], shape)


def _filter_gradient(b: PaddingBuilder, op: ConvolutionFilterGradient, image: Value, result: Value) -> Value:
    _require_plain(b, op.shape, image.shape[-1], result.shape[-1], op.geometry.groups)
    image, geometry = _image_for(b, image, op.geometry, (2,) * len(op.shape))
    result = _laid_as(b, result, _result_shape(geometry, image.shape, op.shape))
    operands = b.masked(image, 0, [0]), b.masked(result, 0, range(result.rank))
    return b.place(replace(op, geometry=geometry), operands)
