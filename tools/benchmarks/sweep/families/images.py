"""Filtered resizes, warps, colours and patches."""

from typing import Any

from tools.benchmarks.sweep.case import F32, Case, Input, Shape, named
from tools.benchmarks.sweep.drawing import Draw, draws


def _photos(d: Draw, passes: float = 2, channels: int = 3) -> Shape:
    side = 4 * (d.size(64, 128) if channels == 3 else d.size(8, 16))
    return d.to_move(F32, passes * side * side * channels), side, side, channels


@draws(3)
def resize(d: Draw) -> Case:
    """By powers of two, where float32 holds every position exactly."""
    method, mode, antialias, factor = d.in_turn(
        ("bicubic", "bicubic", False, 2), ("area", "area", False, 0.25), ("bilinear", "bilinear", True, 0.5)
    )
    shape = _photos(d, 1 + factor**2)
    size = (int(shape[1] * factor),) * 2

    def in_torch(torch: Any, x: Any) -> Any:
        # PyTorch has TensorFlow's cubic only with antialias, which changes nothing else as it enlarges.
        resized = torch.nn.functional.interpolate(x.movedim(-1, 1), size, mode=mode, antialias=mode != "area")
        return resized.movedim(1, -1)

    return Case(
        named(method, *["antialias"] * antialias, F32, shape, "to", size),
        [Input(F32, shape)],
        lambda tf, x: tf.image.resize(x, size, method, antialias=antialias),
        in_torch,
    )


@draws(1)
def warp(d: Draw) -> Case:
    """A shear, whose positions are exact in float32 too."""
    shape, shear = _photos(d), [1, 0.25, -3, -0.125, 1, 2, 0, 0]

    def in_tensorflow(tf: Any, x: Any, zeros: Any) -> Any:
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=x,
            transforms=zeros + shear,
            output_shape=shape[1:3],
            fill_value=0.0,
            interpolation="BILINEAR",
        )

    def in_torch(torch: Any, x: Any, _: Any) -> Any:
        row, column = torch.meshgrid(*[torch.arange(shape[1]).to(x)] * 2, indexing="ij")
        at = torch.stack([shear[i] * column + shear[i + 1] * row + shear[i + 2] for i in (0, 3)], -1)
        grid = (at * 2 / (shape[1] - 1) - 1).expand(shape[0], -1, -1, -1)
        return torch.nn.functional.grid_sample(x.movedim(-1, 1), grid, align_corners=True).movedim(1, -1)

    inputs = [Input(F32, shape), Input(F32, (shape[0], 8), deviation=0)]
    return Case(named("warp", F32, shape), inputs, in_tensorflow, in_torch)


def _to_hsv(torch: Any, x: Any) -> Any:
    (red, green, blue), value = x.unbind(-1), x.amax(-1)
    chroma = (value - x.amin(-1)).clamp(min=1e-30)
    by_blue = torch.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(red == value, green - blue, by_blue) / (6 * chroma)
    return torch.stack([hue % 1, chroma / value, value], -1)


def _to_rgb(torch: Any, x: Any) -> Any:
    hue, saturation, value = x.split(1, -1)
    sixths = (6 * hue + x.new_tensor([5, 3, 1])) % 6
    return value - value * saturation * torch.minimum(sixths, 4 - sixths).clamp(0, 1)


@draws(5)
def colors(d: Draw) -> Case:
    name, *spellings = d.in_turn(
        ("rgb_to_hsv", lambda tf, x: tf.image.rgb_to_hsv(x), _to_hsv),
        ("hsv_to_rgb", lambda tf, x: tf.image.hsv_to_rgb(x), _to_rgb),
        (
            "hue",
            lambda tf, x: tf.image.adjust_hue(x, 0.2),
            lambda torch, x: _to_rgb(torch, _to_hsv(torch, x) + x.new_tensor([0.2, 0, 0])),
        ),
        (
            "saturation",
            lambda tf, x: tf.image.adjust_saturation(x, 0.5),
            lambda torch, x: _to_rgb(torch, _to_hsv(torch, x) * x.new_tensor([1, 0.5, 1])),
        ),
        (
            "contrast",
            lambda tf, x: tf.image.adjust_contrast(x, 2.0),
            lambda _, x: 2 * x - x.mean((1, 2), True),
        ),
    )
    shape = _photos(d)
    return Case(named(name, F32, shape), [Input(F32, shape, 0.5, 0.07)], *spellings)


def _windows(x: Any, size: int, stride: int) -> Any:
    return x.unfold(1, size, stride).unfold(2, size, stride)


@draws(4)
def windows(d: Draw) -> Case:
    channels, ones, twos, threes = d.size(32, 64), *([1, n, n, 1] for n in (1, 2, 3))

    def with_argmax(torch: Any, x: Any) -> list[Any]:
        largest, pixels = torch.nn.functional.max_pool2d(x.movedim(-1, 1), 2, return_indices=True)
        return [
            largest.movedim(1, -1),
            pixels.movedim(1, -1) * channels + torch.arange(channels, device=x.device),
        ]

    name, filters, *spellings = d.in_turn(
        (
            "patches",
            [],
            lambda tf, x: tf.image.extract_patches(x, threes, twos, ones, "VALID"),
            lambda _, x: _windows(x, 3, 2).movedim(3, -1).flatten(3),
        ),
        (
            "pool_with_argmax",
            [],
            lambda tf, x: list(tf.nn.max_pool_with_argmax(x, 2, 2, "VALID")),
            with_argmax,
        ),
        (
            "dilation",
            [(3, 3, channels)],
            lambda tf, x, w: tf.nn.dilation2d(x, w, ones, "VALID", "NHWC", ones),
            lambda _, x, w: (_windows(x, 3, 1) + w.movedim(-1, 0)).amax((-2, -1)),
        ),
        (
            "conv",
            [(3, 3, channels, channels)],
            lambda tf, x, w: tf.raw_ops.Conv(input=x, filter=w, strides=ones, padding="VALID"),
            lambda torch, x, w: torch.conv2d(x.movedim(-1, 1), w.permute(3, 2, 0, 1)).movedim(1, -1),
        ),
    )
    shape = _photos(d, 3, channels)
    multiplications = 9 * shape[0] * (shape[1] * channels) ** 2 * (name == "conv")
    inputs = [Input(F32, each) for each in (shape, *filters)]
    return Case(named(name, F32, shape), inputs, *spellings, multiplications)
