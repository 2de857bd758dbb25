"""Ops that move no data: each maps an index of its result to an index of its input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfbridge.ir.graph import Op, require
from tfbridge.ir.index import ZERO, Index, flatten, unflatten
from tfbridge.ir.types import Array, Axes, Shape, TensorType


class View(Op):
    def source_index(self, out: Sequence[Index], source: Shape) -> Sequence[Index]:
        """Where element `out` of the result lies in an input of shape `source`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Transpose(View):
    perm: Axes

    def infer(self, x: TensorType) -> TensorType:
        require(sorted(self.perm) == list(range(x.rank)), "Transpose takes a permutation", x, self.perm)
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in self.perm))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def source_index(self, out: Sequence[Index], source: Shape) -> Sequence[Index]:
        return [out[self.perm.index(axis)] for axis in range(len(out))]


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        valid = math.prod(self.shape) == x.size and min(self.shape, default=0) >= 0
        require(valid, "Reshape keeps the element count", x, self.shape)
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def source_index(self, out: Sequence[Index], source: Shape) -> Sequence[Index]:
        # Axes that regroup only among themselves are mapped apart, which keeps their indices simple.
        index: list[Index] = []
        start = 0
        for stop in range(len(out) + 1):
            covered = math.prod(self.shape[:stop])
            ends = [end for end in range(len(index), len(source) + 1) if math.prod(source[:end]) == covered]
            if ends:
                position = flatten(out[start:stop], self.shape[start:stop])
                index += unflatten(position, source[len(index) : ends[-1]])
                start = stop
        return index


@dataclass(frozen=True)
class Broadcast(View):
    """Stretches axes of size 1. The rank stays."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        valid = x.rank == len(self.shape) and all(old in (1, new) for old, new in zip(x.shape, self.shape))
        require(valid, "Broadcast stretches only axes of size 1", x, self.shape)
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def source_index(self, out: Sequence[Index], source: Shape) -> Sequence[Index]:
        return [ZERO if size == 1 else index for index, size in zip(out, source)]


@dataclass(frozen=True)
class Slice(View):
    """Takes `shape` elements along each axis, from `starts` by `steps`. A negative step reverses."""

    starts: Shape
    steps: Shape
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank == len(self.starts) == len(self.steps) == len(self.shape), "Slice covers each axis", x)
        for start, step, count, size in zip(self.starts, self.steps, self.shape, x.shape):
            inside = count > 0 and step != 0 and 0 <= start < size and 0 <= start + step * (count - 1) < size
            require(inside or count == 0, "Slice stays inside its input", x, self)
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        stepped = x[tuple(slice(start, None, step) for start, step in zip(self.starts, self.steps))]
        return stepped[tuple(map(slice, self.shape))]

    def source_index(self, out: Sequence[Index], source: Shape) -> Sequence[Index]:
        return [index * step + start for index, start, step in zip(out, self.starts, self.steps)]


@dataclass(frozen=True)
class Window(View):
    """Slides a window along `axis`, which then counts positions. A new last axis runs over the window."""

    axis: int
    size: int
    stride: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def infer(self, x: TensorType) -> TensorType:
        require(0 < self.span <= x.shape[self.axis], "a Window fits its axis", x, self)
        shape = [*x.shape, self.size]
        shape[self.axis] = (x.shape[self.axis] - self.span) // self.stride + 1
        return TensorType(x.dtype, tuple(shape))

    def evaluate(self, x: Array) -> Array:
        windows = np.lib.stride_tricks.sliding_window_view(x, self.span, self.axis)
        steps = [slice(None)] * x.ndim + [slice(None, None, self.dilation)]
        steps[self.axis] = slice(None, None, self.stride)
        return windows[tuple(steps)]

    def source_index(self, out: Sequence[Index], source: Shape) -> Sequence[Index]:
        index = list(out[:-1])
        index[self.axis] = out[self.axis] * self.stride + out[-1] * self.dilation
        return index
