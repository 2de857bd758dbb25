"""Gives convolutions the form in which they run fastest."""

import math
from dataclasses import replace

from tfbridge.ir import (
    Builder,
    Convolution,
    ConvolutionFilterGradient,
    Convolving,
    Graph,
    Layout,
    Node,
    Pad,
    Transpose,
    Value,
    merge_origins,
)
from tfbridge.ir.types import HALVES
from tfbridge.passes.analysis.labels import Product, emit_product
from tfbridge.passes.engine.rebuild import Copies, rebuild_each
from tfbridge.passes.engine.splats import splat_value
from tfbridge.passes.simplify.rules import simplify

CHANNEL_ALIGNMENT = 8
"""Tensor cores read half types 16 bytes at a time."""


def fold_padding(graph: Graph) -> Graph:
    """Zeros around an image become the convolution's own padding."""
    return rebuild_each(graph, Convolution, _fold_padding)


def lower_pointwise_convolutions(graph: Graph) -> Graph:
    """An unpadded, ungrouped convolution with one tap becomes a product, and so do its gradients."""
    return rebuild_each(graph, Convolving, _as_product)


def pad_channels(graph: Graph) -> Graph:
    """Ungrouped convolutions in a half type get channels and features in multiples of 8."""
    if not any(map(_is_unaligned, graph.nodes)):
        return graph
    return simplify(rebuild_each(graph, Convolution, _pad_channels))


def _fold_padding(b: Builder, node: Node, copies: Copies) -> Value | None:
    assert isinstance(node.op, Convolution)
    padded, filters = node.inputs
    perm = tuple(range(node.rank))
    if isinstance(padded.op, Transpose):
        perm, padded = padded.op.perm, padded.inputs[0]
    if not isinstance(padded.op, Pad) or any(padded.op.between) or splat_value(padded.inputs[1]) != 0:
        return None
    before, after = ([counts[axis] for axis in perm] for counts in (padded.op.before, padded.op.after))
    if before[0] or after[0] or before[-1] or after[-1]:
        return None
    geometry = replace(
        node.op.geometry,
        before=tuple(map(sum, zip(node.op.geometry.before, before[1:]))),
        after=tuple(map(sum, zip(node.op.geometry.after, after[1:]))),
    )
    b.origins = node.inputs[0].origins
    image = b.transpose(copies[padded.inputs[0]], perm)
    b.origins = merge_origins(padded.origins, node.origins)
    return b.emit(Convolution(geometry), image, copies[filters])


def _as_product(b: Builder, node: Node, copies: Copies) -> Value | None:
    assert isinstance(node.op, Convolving)
    geometry, (first, second) = node.op.geometry, (copies[value] for value in node.inputs)
    image, filters, result = node.op.shapes(first.shape, second.shape)
    if math.prod(filters[:-2]) > 1 or geometry.groups > 1 or any(geometry.before + geometry.after):
        return None
    extents = math.prod(result[:-1]), *filters[-2:]
    of_image, of_filters, of_result = Layout((0, 1)), Layout((1, 2)), Layout((0, 2))
    met = [range(0, n, step) for n, step in zip(image, (1, *geometry.strides, 1))]
    if isinstance(node.op, Convolution):
        op = Product(extents, of_image, of_filters, of_result, result)
    elif isinstance(node.op, ConvolutionFilterGradient):
        op = Product(extents, of_image, of_result, of_filters, filters)
    else:
        op = Product(extents, of_result, of_filters, of_image, tuple(map(len, met)))
        after = [pixels.stop - 1 - pixels[-1] for pixels in met]
        between = [pixels.step - 1 for pixels in met]
        return b.pad(emit_product(b, op, first, second), [0] * node.rank, after, 0, between)
    return emit_product(b, op, b.slice(first, met), second)


def _is_unaligned(node: Node) -> bool:
    if not isinstance(node.op, Convolution) or node.dtype not in HALVES or node.op.geometry.groups > 1:
        return False
    return any(size % CHANNEL_ALIGNMENT for size in node.inputs[1].shape[-2:])


def _pad_channels(b: Builder, node: Node, copies: Copies) -> Value | None:
    if not _is_unaligned(node):
        return None
    image, filters = (copies[value] for value in node.inputs)
    channels, features = (-size % CHANNEL_ALIGNMENT for size in filters.shape[-2:])
    none = (0,) * node.rank
    image = b.pad(image, none, (*none[1:], channels))
    filters = b.pad(filters, none, (*none[2:], channels, features))
    return b.slice_axis(b.emit(node.op, image, filters), -1, range(node.shape[-1]))
