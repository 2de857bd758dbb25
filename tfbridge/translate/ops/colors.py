"""Colour spaces, and adjustments of contrast, hue and saturation."""

import functools

from tfbridge.ir import Builder, Combine, Fn, Value
from tfbridge.ir.types import F32, FLOATS
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._numerics import clip, widen
from tfbridge.translate.ops._shared import require_min_rank, require_rank
from tfbridge.translate.registry import translates

_adjusts = functools.partial(translates, dtypes=frozenset({F32}))


def _channels(b: Builder, images: Value, least_rank: int) -> list[Value]:
    """Each keeps its axis, and so broadcasts over all three."""
    require_min_rank("images", images, least_rank)
    if images.shape[-1] != 3:
        raise Mismatch(f"images must have 3 channels, but dimension {images.rank - 1} is {images.shape[-1]}")
    return [widen(b, b.slice_axis(images, -1, range(i, i + 1))) for i in range(3)]


def _value_and_chroma(b: Builder, rgb: list[Value]) -> tuple[Value, Value]:
    largest, least = (b.apply(fn, b.apply(fn, rgb[0], rgb[1]), rgb[2]) for fn in (Fn.MAX, Fn.MIN))
    return largest, b.sub(largest, least)


def _ratio(b: Builder, x: Value, divisor: Value) -> Value:
    return b.select(b.apply(Fn.GT, divisor, 0), b.div(x, divisor), 0)


def _sixths(b: Builder, rgb: list[Value], value: Value, chroma: Value) -> Value:
    """The hue in sixths of a turn, from -1 to 5."""
    red, green, blue = rgb
    is_red, is_green = b.apply(Fn.EQ, red, value), b.apply(Fn.EQ, green, value)
    lean = b.select(is_red, b.sub(green, blue), b.select(is_green, b.sub(blue, red), b.sub(red, green)))
    return b.add(
        _ratio(b, lean, chroma), b.select(is_red, 0, b.select(is_green, b.constant(2, red.dtype), 4))
    )


def _shares(b: Builder, sixths: Value) -> Value:
    """How much of the chroma each channel has, for a hue from 0 to 6."""
    channel = b.iota([3], 0)
    is_red = b.apply(Fn.EQ, channel, 0)
    distance = b.apply(Fn.ABS, b.sub(sixths, b.cast(b.select(is_red, 3, b.mul(channel, 2)), sixths.dtype)))
    return clip(b, b.select(is_red, b.sub(distance, 1), b.sub(2, distance)), 0, 1)


@translates("RGBToHSV", dtypes=FLOATS)
def rgb_to_hsv(b: Builder, images: Value) -> Value:
    rgb = _channels(b, images, 1)
    value, chroma = _value_and_chroma(b, rgb)
    hue = b.mul(_sixths(b, rgb, value, chroma), 1 / 6)
    hue = b.select(b.apply(Fn.LT, hue, 0), b.add(hue, 1), hue)
    return b.cast(b.concat([hue, _ratio(b, chroma, value), value], -1), images.dtype)


@translates("HSVToRGB", dtypes=FLOATS)
def hsv_to_rgb(b: Builder, images: Value) -> Value:
    hue, saturation, value = _channels(b, images, 1)
    shares = b.add(b.sub(1, saturation), b.mul(saturation, _shares(b, b.mul(hue, 6))))
    return b.cast(b.mul(shares, value), images.dtype)


@_adjusts("AdjustHue")
def adjust_hue(b: Builder, images: Value, delta: Value) -> Value:
    rgb = _channels(b, images, 3)
    require_rank("delta", delta, 0)
    value, chroma = _value_and_chroma(b, rgb)
    sixths = b.add(_sixths(b, rgb, value, chroma), b.mul(delta, 6))
    sixths = b.sub(sixths, b.mul(b.apply(Fn.FLOOR, b.mul(sixths, 1 / 6)), 6))
    return b.add(b.sub(value, chroma), b.mul(chroma, _shares(b, sixths)))


@_adjusts("AdjustSaturation")
def adjust_saturation(b: Builder, images: Value, scale: Value) -> Value:
    """The hue stays, so each channel's distance from the largest changes by one factor."""
    value, chroma = _value_and_chroma(b, _channels(b, images, 3))
    require_rank("scale", scale, 0)
    saturation = clip(b, b.mul(_ratio(b, chroma, value), scale), 0, 1)
    return b.sub(value, b.mul(b.sub(value, images), _ratio(b, b.mul(saturation, value), chroma)))


@_adjusts("AdjustContrastv2")
def adjust_contrast(b: Builder, images: Value, contrast_factor: Value) -> Value:
    require_min_rank("images", images, 3)
    require_rank("contrast_factor", contrast_factor, 0)
    mean = b.div(b.reduce(Combine.SUM, images, [-3, -2]), images.shape[-3] * images.shape[-2])
    return b.add(b.mul(b.sub(images, mean), contrast_factor), mean)
