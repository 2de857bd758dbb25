"""Gives an int8 convolution the 16 neighbouring channels that the tensor cores load at once."""

import math

from tfbridge.ir import Builder, Convolution, Geometry, Graph, Node, Shape, Value
from tfbridge.ir.types import I8
from tfbridge.passes.engine.rebuild import Copies, rebuild_each

CHANNEL_ALIGNMENT = 16


def align_int8_channels(graph: Graph) -> Graph:
    return rebuild_each(graph, Convolution, _aligned)


def _aligned(b: Builder, node: Node, copies: Copies) -> Value | None:
    assert isinstance(node.op, Convolution)
    geometry, (image, filters) = node.op.geometry, (copies[x] for x in node.inputs)
    if image.dtype != I8 or geometry.groups > 1 or image.shape[-1] % CHANNEL_ALIGNMENT == 0:
        return None
    if image.shape[-1] * math.prod(geometry.strides) <= CHANNEL_ALIGNMENT and max(geometry.dilations) == 1:
        # As in a network's first layer: the pixels of one stride fill the channels that padding would waste.
        strides, none = geometry.strides, (0,) * len(geometry.strides)
        taps = [-(-size // stride) for size, stride in zip(filters.shape, strides)]
        cells = [size + count - 1 for size, count in zip(node.shape[1:], taps)]
        image = _in_cells(b, image, 1, geometry.before, cells, strides)
        filters = _in_cells(b, filters, 0, none, taps, strides)
        geometry = Geometry((1,) * len(none), geometry.dilations, none, none)
    none, more = (0,) * node.rank, -image.shape[-1] % CHANNEL_ALIGNMENT
    image, filters = b.pad(image, none, (*none[1:], more)), b.pad(filters, none, (*none[2:], more, 0))
    return b.emit(Convolution(geometry), image, filters)


def _in_cells(b: Builder, x: Value, first: int, before: Shape, cells: list[int], strides: Shape) -> Value:
    """Cuts the spatial axes, from `first` on, into cells of one stride, whose pixels join the channels."""
    spatial = range(first, first + len(cells))
    for axis, low, count, stride in zip(spatial, before, cells, strides):
        lows, highs = (
            [n * (i == axis) for i in range(x.rank)]
            for n in (low, max(count * stride - low - x.shape[axis], 0))
        )
        x = b.slice_axis(b.pad(x, lows, highs), axis, range(count * stride))
    head, (channels, *tail) = x.shape[:first], x.shape[spatial.stop :]
    x = b.reshape(x, (*head, *(n for pair in zip(cells, strides) for n in pair), channels, *tail))
    pairs = range(first, first + 2 * len(cells))
    x = b.transpose(x, (*range(first), *pairs[::2], *pairs[1::2], *range(pairs.stop, x.rank)))
    return b.reshape(x, (*head, *cells, channels * math.prod(strides), *tail))
