"""An image's windows as patches, and the largest of each window plus a filter."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfbridge.ir import Builder, Combine, Value
from tfbridge.ir.types import BOOL, NUMBERS, REALS
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._numerics import finite_range, without_nan
from tfbridge.translate.ops._shared import require_rank
from tfbridge.translate.ops._sliding import Slide, Sliding, unsupported_window, windows_of
from tfbridge.translate.registry import translates


def _as_a_convolution(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **attrs,
        "data_format": "NHWC",
        "dilations": attrs["rates"],
        "ksize": attrs.get("ksizes", (1,) * 4),
    }


def _unsupported(attrs: Mapping[str, Any]) -> str | None:
    reason = unsupported_window(_as_a_convolution(attrs))
    return reason and reason.replace("dilations", "rates")


def _slides(node: TFNode, images: Value, window: Sequence[int]) -> list[Slide]:
    return Sliding(_as_a_convolution(node.attrs)).slides(images.shape, window)


@translates("ExtractImagePatches", dtypes=NUMBERS, refuses=_unsupported)
def extract_patches(b: Builder, images: Value, *, ksizes: tuple[int, ...], node: TFNode) -> Value:
    require_rank("images", images, 4)
    slides = _slides(node, images, ksizes[1:3])
    shape = images.shape[0], *(slide.positions for slide in slides), ksizes[1] * ksizes[2] * images.shape[3]
    if 0 in shape:
        return b.full(shape, 0, images.dtype)
    return b.reshape(b.transpose(windows_of(b, images, slides, 0), (0, 1, 2, 4, 5, 3)), shape)


@translates("Dilation2D", dtypes=REALS, refuses=_unsupported)
def dilate(b: Builder, input: Value, filter: Value, *, node: TFNode) -> Value:
    require_rank("input", input, 4)
    require_rank("filter", filter, 3)
    if input.shape[3] != filter.shape[2]:
        raise Mismatch(
            f"input and filter must have the same channels, but have {input.shape[3]} vs {filter.shape[2]}"
        )
    slides, (lowest, _) = _slides(node, input, filter.shape[:2]), finite_range(input.dtype)
    shape = input.shape[0], *(slide.positions for slide in slides), input.shape[3]
    if 0 in shape + input.shape + filter.shape:
        return b.full(shape, lowest, input.dtype)
    sums = b.add(windows_of(b, input, slides, 0), b.transpose(filter, (2, 0, 1)))
    inside = windows_of(b, b.full((1, *input.shape[1:3], 1), True, BOOL), slides, False)
    return b.reduce(Combine.MAX, b.select(inside, without_nan(b, sums, Combine.MAX), lowest), [4, 5], False)
