"""Projective transforms of images. Coordinates are computed in float32, in TensorFlow's order."""

from collections.abc import Callable, Mapping
from typing import Any

from tfbridge.ir import Array, Builder, Fn, Gather, Value
from tfbridge.ir.types import F32, FLOATS, I32, I64, U8, format_shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._numerics import along, clip
from tfbridge.translate.ops._resampling import height_and_width, is_inside
from tfbridge.translate.ops._shared import index_dtype, require_rank
from tfbridge.translate.registry import translates

_CHOICES = {"interpolation": ("NEAREST", "BILINEAR"), "fill_mode": ("CONSTANT", "NEAREST", "REFLECT", "WRAP")}


def _unknown_choice(attrs: Mapping[str, Any]) -> str | None:
    unknown = (
        f"{name} {attrs[name]!r} is unknown" for name, known in _CHOICES.items() if attrs[name] not in known
    )
    return next(unknown, None)


def _folded(b: Builder, at: Value, size: int, fill_mode: str) -> Value:
    """The coordinate inside the image that stands for one outside it."""
    if fill_mode == "CONSTANT":
        return at
    is_before, distance = b.apply(Fn.LT, at, 0), b.apply(Fn.ABS, at)
    if fill_mode == "REFLECT" and size > 1:
        rest = b.sub(distance, b.mul(b.apply(Fn.FLOOR, b.div(distance, 2 * size)), 2 * size))
        before = b.select(b.apply(Fn.GT, rest, size), b.sub(2 * size, rest), b.sub(rest, 1))
        after = b.select(b.apply(Fn.GE, rest, size), b.sub(b.sub(2 * size, rest), 1), rest)
        at = b.select(is_before, before, after)
    elif fill_mode == "WRAP" and size > 1:
        turns = b.apply(Fn.FLOOR, b.div(distance, size - 1))
        after = b.select(b.apply(Fn.GT, at, size - 1), b.sub(at, b.mul(turns, size)), at)
        at = b.select(is_before, b.add(at, b.mul(b.add(turns, 1), size)), after)
    return clip(b, at, 0, size - 1)


def _rounded(b: Builder, at: Value) -> Value:
    """Halves go away from zero."""
    nearest = b.apply(Fn.RINT, at)
    away = b.add(at, b.select(b.apply(Fn.LT, at, 0), b.constant(-0.5, F32), 0.5))
    return b.select(b.apply(Fn.EQ, b.apply(Fn.ABS, b.sub(at, nearest)), 0.5), away, nearest)


@translates(
    "ImageProjectiveTransformV3",
    dtypes=FLOATS | {I32, I64, U8},
    dtype_attr="dtype",
    host_inputs=("output_shape",),
    refuses=_unknown_choice,
)
def projective_transform(
    b: Builder,
    images: Value,
    transforms: Value,
    output_shape: Array,
    fill_value: Value,
    *,
    interpolation: str,
    fill_mode: str,
) -> Value:
    require_rank("images", images, 4)
    batch, height, width, channels = images.shape
    if transforms.shape not in ((batch, 8), (1, 8)):
        raise Mismatch(
            f"transforms must have the shape [{batch},8] or [1,8], but has {format_shape(transforms.shape)}"
        )
    require_rank("fill_value", fill_value, 0)
    shape, fill = (
        (batch, *height_and_width("output_shape", output_shape), channels),
        b.cast(fill_value, images.dtype),
    )
    if not images.size:
        return b.broadcast(fill, shape)

    entries = [along(b, b.slice_axis(transforms, 1, range(i, i + 1)), 0, 4) for i in range(8)]
    row, column = (along(b, b.cast(b.iota([shape[axis]], 0), F32), axis, 4) for axis in (1, 2))
    across, down, depth = (
        b.add(b.add(b.mul(entries[i], column), b.mul(entries[i + 1], row)), entries[i + 2] if i < 6 else 1)
        for i in (0, 3, 6)
    )
    ys, xs = (_folded(b, b.div(at, depth), size, fill_mode) for at, size in ((down, height), (across, width)))
    pixels, count = b.reshape(images, (batch, height * width, channels)), shape[1] * shape[2]

    def sample(y: Value, x: Value) -> Value:
        dtype = index_dtype(height * width)
        places = b.broadcast(b.add(b.mul(b.cast(y, dtype), width), b.cast(x, dtype)), shape)
        taken = b.reshape(b.emit(Gather(1), pixels, b.reshape(places, (batch, count, channels))), shape)
        return b.select(b.apply(Fn.AND, is_inside(b, y, height), is_inside(b, x, width)), taken, fill)

    def between(at: Value, read: Callable[[Value], Value]) -> Value:
        low = b.apply(Fn.FLOOR, at)
        high = b.add(low, 1)
        return b.add(b.mul(b.sub(high, at), read(low)), b.mul(b.sub(at, low), read(high)))

    if interpolation == "NEAREST":
        warped = sample(_rounded(b, ys), _rounded(b, xs))
    else:
        warped = b.cast(between(ys, lambda y: between(xs, lambda x: b.cast(sample(y, x), F32))), images.dtype)
    return b.select(b.apply(Fn.EQ, depth, 0), fill, warped)
