"""Convolution and its two gradients, over any number of spatial axes.

Images are [batch, *spatial, channels] and filters [*taps, channels / groups, features], with the features
of one group together. Half types accumulate in float32. The convolution itself also takes int8, which gives
int32, and float8, which gives float32.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfbridge.ir.graph import Op, require
from tfbridge.ir.types import (
    EIGHT_BITS,
    FLOATS,
    Array,
    DType,
    Shape,
    TensorType,
    accumulator,
    product_dtype,
    summable,
    summed,
)


@dataclass(frozen=True)
class Geometry:
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape
    groups: int = 1

    def result_shape(self, image: Shape, filters: Shape) -> Shape:
        ranks = len(image) == len(filters) == len(self.strides) + 2
        channels = ranks and image[-1] == filters[-2] * self.groups and filters[-1] % self.groups == 0
        require(channels, "filters must suit the image", image, filters, self)
        axes = zip(image[1:], filters, self.strides, self.dilations, self.before, self.after)
        spatial = [max((n + lo + hi - (k - 1) * d - 1) // s + 1, 0) for n, k, s, d, lo, hi in axes]
        return (image[0], *spatial, filters[-1])

    def padded(self, image: Array) -> Array:
        wide = image.astype(accumulator(image.dtype), copy=False)
        return np.pad(wide, [(0, 0), *zip(self.before, self.after), (0, 0)])

    def taps(self, filters: Shape, result: Shape) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
        """Each position in the filter, with the part of the padded image that it meets."""
        for tap in np.ndindex(*filters[:-2]):
            axes = zip(tap, self.dilations, self.strides, result[1:])
            yield tap, (slice(None), *(slice(t * d, t * d + n * s, s) for t, d, s, n in axes))

    def by_group(self, x: Array) -> Array:
        """[..., groups * n] as [groups, everything else, n]."""
        wide = x.astype(accumulator(x.dtype), copy=False)
        shape = int(np.prod(x.shape[:-1])), self.groups, x.shape[-1] // self.groups
        return wide.reshape(shape).transpose(1, 0, 2)


def _ungroup(x: Array, shape: Shape) -> Array:
    return x.transpose(1, 0, 2).reshape(shape)


@dataclass(frozen=True)
class Convolving(Op):
    """What the three ops share: each takes two of image, filters and result, and gives the third."""

    geometry: Geometry

    def shapes(self, first: Shape, second: Shape) -> tuple[Shape, Shape, Shape]:
        """The shapes of the forward convolution's image, filters and result."""
        raise NotImplementedError

    def _checked(
        self, first: TensorType, second: TensorType, dtypes: frozenset[DType] = FLOATS
    ) -> tuple[TensorType, ...]:
        require(
            first.dtype == second.dtype and first.dtype in dtypes, "one dtype that it takes", first, second
        )
        image, filters, result = self.shapes(first.shape, second.shape)
        require(
            self.geometry.result_shape(image, filters) == result, "shapes must agree", first, second, self
        )
        return tuple(TensorType(product_dtype(first.dtype), shape) for shape in (image, filters, result))


@dataclass(frozen=True)
class Convolution(Convolving):
    """(image, filters) -> result."""

    def shapes(self, first: Shape, second: Shape) -> tuple[Shape, Shape, Shape]:
        return first, second, self.geometry.result_shape(first, second)

    def infer(self, image: TensorType, filters: TensorType) -> TensorType:
        return self._checked(image, filters, FLOATS | EIGHT_BITS)[2]

    def evaluate(self, image: Array, filters: Array) -> Array:
        geometry, dtype = self.geometry, image.dtype
        image, filters = (summable(x, math.prod(filters.shape[:-1])) for x in (image, filters))
        shape, padded = geometry.result_shape(image.shape, filters.shape), geometry.padded(image)
        total: Any = geometry.by_group(np.zeros(shape, padded.dtype))
        for tap, part in geometry.taps(filters.shape, shape):
            total += geometry.by_group(padded[part]) @ geometry.by_group(filters[tap])
        return summed(_ungroup(total, shape), dtype)


@dataclass(frozen=True)
class ConvolutionImageGradient(Convolving):
    """(result, filters) -> image. Also known as the transposed convolution."""

    shape: Shape

    def shapes(self, first: Shape, second: Shape) -> tuple[Shape, Shape, Shape]:
        return self.shape, second, first

    def infer(self, result: TensorType, filters: TensorType) -> TensorType:
        return self._checked(result, filters)[0]

    def evaluate(self, result: Array, filters: Array) -> Array:
        geometry = self.geometry
        padded, grouped = geometry.padded(np.zeros(self.shape, result.dtype)), geometry.by_group(result)
        for tap, part in geometry.taps(filters.shape, result.shape):
            padded[part] += _ungroup(grouped @ geometry.by_group(filters[tap]).mT, padded[part].shape)
        inside = (slice(low, low + n) for low, n in zip(geometry.before, self.shape[1:]))
        return padded[(slice(None), *inside)].astype(result.dtype)


@dataclass(frozen=True)
class ConvolutionFilterGradient(Convolving):
    """(image, result) -> filters."""

    shape: Shape

    def shapes(self, first: Shape, second: Shape) -> tuple[Shape, Shape, Shape]:
        return first, self.shape, second

    def infer(self, image: TensorType, result: TensorType) -> TensorType:
        return self._checked(image, result)[1]

    def evaluate(self, image: Array, result: Array) -> Array:
        geometry = self.geometry
        padded, grouped = geometry.padded(image), geometry.by_group(result)
        filters = np.empty(self.shape, image.dtype)
        for tap, part in geometry.taps(self.shape, result.shape):
            filters[tap] = _ungroup(geometry.by_group(padded[part]).mT @ grouped, self.shape[-2:])
        return filters
