"""What convolutions and pools share: the data format, and where a sliding window lies on each axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tfbridge.ir import Builder, Shape, Value, Window
from tfbridge.ir.types import format_shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._shared import require_same_shape
from tfbridge.translate.sizes import larger

Item = TypeVar("Item")
_FORMATS = ("NHWC", "NCHW", "NDHWC", "NCDHW")


@dataclass(frozen=True)
class Slide:
    """A window's way along one spatial axis."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int
    positions: int


@dataclass(frozen=True)
class Sliding:
    """The attributes of a convolution or a pool."""

    attrs: Mapping[str, Any]

    @property
    def data_format(self) -> str:
        return self.attrs["data_format"]

    @property
    def rank(self) -> int:
        return len(self.data_format)

    @property
    def channel_axis(self) -> int:
        return self.data_format.index("C")

    @property
    def spatial_axes(self) -> list[int]:
        return [axis for axis in range(1, self.rank) if axis != self.channel_axis]

    def spatial(self, items: Sequence[Item]) -> list[Item]:
        return [items[axis] for axis in self.spatial_axes]

    def shape(self, batch: int, spatial: Sequence[int], channels: int) -> Shape:
        """A shape in the op's own format."""
        return (batch, channels, *spatial) if self.channel_axis == 1 else (batch, *spatial, channels)

    def channels_last(self, b: Builder, x: Value) -> Value:
        return b.transpose(x, [0, *self.spatial_axes, self.channel_axis])

    def restored(self, b: Builder, x: Value) -> Value:
        """The inverse of `channels_last`."""
        return b.transpose(x, self.shape(0, range(1, self.rank - 1), self.rank - 1))

    def slides(self, image: Shape, window: Sequence[int]) -> list[Slide]:
        return [self._slide(axis, image[axis], taps) for axis, taps in zip(self.spatial_axes, window)]

    def _slide(self, axis: int, size: int, window: int) -> Slide:
        stride, padding = self.attrs["strides"][axis], self.attrs["padding"]
        dilation = self.attrs["dilations"][axis] if "dilations" in self.attrs else 1
        span, before, after = (window - 1) * dilation + 1, 0, 0
        if padding == "SAME":
            positions = -(-size // stride)
            missing = larger(span - 1 - (size - 1) % stride, 0)
            return Slide(size, window, stride, dilation, missing // 2, missing - missing // 2, positions)
        if padding == "EXPLICIT":
            before, after = self.attrs["explicit_paddings"][2 * axis : 2 * axis + 2]
        padded = before + size + after
        # TensorFlow divides towards zero, so a window that is only a little too long gives an empty result.
        if span - padded >= 2 * stride:
            raise Mismatch(
                f"the window must fit the input, but spans {span} where dimension {axis} has {padded} "
                f"with padding={padding}",
                hint='With padding="SAME" it would fit.',
            )
        return Slide(size, window, stride, dilation, before, after, max((padded - span) // stride + 1, 0))


def windows_of(b: Builder, x: Value, slides: Sequence[Slide], fill: float) -> Value:
    """[batch, *positions, channels, *window]."""
    x = b.pad(x, [0, *(s.before for s in slides), 0], [0, *(s.after for s in slides), 0], fill)
    for axis, slide in enumerate(slides, 1):
        x = b.emit(Window(axis, slide.window, slide.stride, slide.dilation), x)
    return x


def require_result_shape(name: str, given: Value, expected: Shape) -> None:
    require_same_shape(name, given.shape, f"the forward result {format_shape(expected)}", expected)


def unsupported_window(attrs: Mapping[str, Any]) -> str | None:
    """Why a convolution or pool with these attributes stays with TensorFlow, or None."""
    sliding = Sliding(attrs)
    if sliding.data_format not in _FORMATS:
        return f"the data format {sliding.data_format} is not supported"
    for name in "strides", "dilations", "ksize":
        values = attrs.get(name, (1,) * sliding.rank)
        if len(values) != sliding.rank or min(values) < 1:
            return f"{name} must be {sliding.rank} positive numbers"
        if values[0] != 1 or values[sliding.channel_axis] != 1:
            return f"{name} other than 1 are not supported for the batch and the channels"
    pads = attrs.get("explicit_paddings", ())
    if attrs["padding"] != "EXPLICIT":
        return 'explicit_paddings needs padding="EXPLICIT"' if pads else None
    if len(pads) != 2 * sliding.rank or min(pads) < 0:
        return f"explicit_paddings must be {2 * sliding.rank} numbers, none negative"
    for axis, pair in enumerate(zip(pads[::2], pads[1::2])):
        if any(pair) and axis not in sliding.spatial_axes:
            return "the batch and the channels cannot be padded"
        if "ksize" in attrs and max(pair) >= attrs["ksize"][axis]:
            return "a pool's padding must be smaller than its window"
    return None
