"""Convolutions as contractions over guarded loads, so that they fuse as products do."""

from collections.abc import Sequence

from tfbridge.backends.gpu.kernel_ir.kernel import position
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Bound,
    Buffer,
    Contraction,
    Convolved,
    Scalar,
    axes_of,
    load,
    needed,
)
from tfbridge.ir import Convolution, ConvolutionImageGradient, Convolving, DType, Shape
from tfbridge.ir.index import Axis, Index, flatten


def _guarded(buffer: Buffer, point: Sequence[Index], shape: Shape, also: Sequence[Bound] = ()) -> Scalar:
    return load(buffer, flatten(point, shape), needed([*map(Bound, point, shape), *also]))


def convolution_kernel_parts(
    op: Convolving, operands: tuple[Buffer, Buffer], shapes: tuple[Shape, Shape], dtype: DType
) -> tuple[list[Axis], list[Axis], Scalar]:
    """The axes of the result in row-major order, the reduced axes, and the sum at one point."""
    geometry = op.geometry
    image_shape, filter_shape, result_shape = op.shapes(*shapes)
    batch, group, channel = Axis(image_shape[0]), Axis(geometry.groups), Axis(filter_shape[-2])
    feature = Axis(filter_shape[-1] // geometry.groups)
    taps = [Axis(size) for size in filter_shape[:-2]]
    reaches = [tap.index * step - low for tap, step, low in zip(taps, geometry.dilations, geometry.before)]
    channels, features = position([group, channel]), position([group, feature])
    in_filters = [*(tap.index for tap in taps), channel.index, features]

    if isinstance(op, ConvolutionImageGradient):
        pixels = [Axis(size) for size in image_shape[1:-1]]
        starts = [
            (pixel.index - reach, step) for pixel, reach, step in zip(pixels, reaches, geometry.strides)
        ]
        in_result = [batch.index, *(start // step for start, step in starts), features]
        x = _guarded(operands[0], in_result, result_shape, [Bound(start % step, 1) for start, step in starts])
        y = _guarded(operands[1], in_filters, filter_shape)
        axes, reduced = [batch, *pixels, group, channel], [*taps, feature]
    else:
        places = [Axis(size) for size in result_shape[1:-1]]
        met = (place.index * step + reach for place, step, reach in zip(places, geometry.strides, reaches))
        x = _guarded(operands[0], [batch.index, *met, channels], image_shape)
        if isinstance(op, Convolution):
            y = _guarded(operands[1], in_filters, filter_shape)
            axes, reduced = [batch, *places, group, feature], [*taps, channel]
        else:
            y = load(operands[1], position([batch, *places, group, feature]))
            axes, reduced = [*taps, channel, group, feature], [batch, *places]
    over = axes_of(axis.index for axis in reduced)
    return axes, reduced, Contraction(dtype, x, y, over, Convolved(op, operands, shapes, position(axes)))
