"""Turns a strided convolution of few channels into an unstrided one of many.

A cell is the pixels of one stride. As channels they lie side by side, so that they are loaded at once.
"""

import math

from tfbridge.ir import Builder, Convolution, Geometry, Graph, Node, Shape, Value
from tfbridge.passes.engine.rebuild import Copies, rebuild_each

MOST_CHANNELS = 3
"""Four of float32 fill a load by themselves."""


def convolve_cells(graph: Graph) -> Graph:
    """Only where the filter is whole cells: a tap of padding would turn a pixel's infinity into NaN."""
    return rebuild_each(graph, Convolution, _of_whole_cells)


def by_cells(b: Builder, geometry: Geometry, image: Value, filters: Value) -> tuple[Geometry, Value, Value]:
    """The same convolution, which has no groups or dilations. Zeros fill the filter's last cells."""
    strides, none = geometry.strides, (0,) * len(geometry.strides)
    taps = [-(-size // stride) for size, stride in zip(filters.shape, strides)]
    places = Convolution(geometry).infer(image.type, filters.type).shape[1:]
    cells = [size + count - 1 for size, count in zip(places, taps)]
    return (
        Geometry((1,) * len(none), geometry.dilations, none, none),
        _in_cells(b, image, 1, geometry.before, cells, strides),
        _in_cells(b, filters, 0, none, taps, strides),
    )


def _of_whole_cells(b: Builder, node: Node, copies: Copies) -> Value | None:
    assert isinstance(node.op, Convolution)
    geometry, (image, filters) = node.op.geometry, (copies[x] for x in node.inputs)
    plain = geometry.groups == 1 and max(geometry.dilations) == 1
    whole = all(size % stride == 0 for size, stride in zip(filters.shape, geometry.strides))
    if not (plain and whole and image.shape[-1] <= MOST_CHANNELS and max(geometry.strides) > 1):
        return None
    geometry, image, filters = by_cells(b, geometry, image, filters)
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
