"""Gives an int8 convolution the 16 neighbouring channels that the tensor cores load at once."""

import math

from tfbridge.ir import Builder, Convolution, Graph, Node, Value
from tfbridge.ir.types import I8
from tfbridge.passes.engine.rebuild import Copies, rebuild_each
from tfbridge.passes.optimizations.cells import by_cells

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
        geometry, image, filters = by_cells(b, geometry, image, filters)
    none, more = (0,) * node.rank, -image.shape[-1] % CHANNEL_ALIGNMENT
    image, filters = b.pad(image, none, (*none[1:], more)), b.pad(filters, none, (*none[2:], more, 0))
    return b.emit(Convolution(geometry), image, filters)
