"""Ops that choose where elements come from or go, beyond what a view can say."""

from dataclasses import dataclass

import numpy as np

from tfbridge.ir.graph import Op, require
from tfbridge.ir.reductions import Combine
from tfbridge.ir.types import I32, I64, Array, Shape, TensorType, accumulator


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


@dataclass(frozen=True)
class Pad(Op):
    """Puts a scalar, the second input, before, after and between the elements along each axis."""

    before: Shape
    after: Shape
    between: Shape

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        require(fill == TensorType(x.dtype, ()), "Pad fills with a scalar of its input's dtype", x, fill)
        amounts = self.before, self.after, self.between
        valid = all(len(counts) == x.rank and min(counts, default=0) >= 0 for counts in amounts)
        require(valid, "Pad takes counts for each axis", x, self)
        shape = (low + high + n + gap * max(n - 1, 0) for low, high, gap, n in zip(*amounts, x.shape))
        return TensorType(x.dtype, tuple(shape))

    def evaluate(self, x: Array, fill: Array) -> Array:
        result = np.full(self.infer(TensorType.of(x), TensorType.of(fill)).shape, fill)
        bounds = zip(self.before, self.after, self.between, result.shape)
        result[tuple(slice(low, n - high, gap + 1) for low, high, gap, n in bounds)] = x
        return result


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        alike = len({(part.dtype, part.rank, _without(part.shape, self.axis)) for part in parts}) == 1
        require(alike and 0 <= self.axis < parts[0].rank, "Concat's parts differ only along its axis", *parts)
        shape = list(parts[0].shape)
        shape[self.axis] = sum(part.shape[self.axis] for part in parts)
        return TensorType(parts[0].dtype, tuple(shape))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


@dataclass(frozen=True)
class Gather(Op):
    """NumPy's take_along_axis: `indices` has the result's shape. Indices out of range are clamped."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        alike = x.rank == indices.rank and _without(x.shape, self.axis) == _without(indices.shape, self.axis)
        require(alike and indices.dtype in (I32, I64), "Gather's indices match its input", x, indices, self)
        require(x.shape[self.axis] > 0 or indices.size == 0, "Gather needs something to take", x, indices)
        return TensorType(x.dtype, indices.shape)

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.take_along_axis(x, np.clip(indices, 0, max(x.shape[self.axis] - 1, 0)), self.axis)


@dataclass(frozen=True)
class Scatter(Op):
    """Combines each element of `updates` into `x` at the place that Gather would read it from.

    It adds, or keeps the MAX or MIN, which pass NaN on. Updates whose index is out of range are dropped.
    Without `combine` they replace the elements, and no two may have the same place.
    """

    combine: Combine | None
    axis: int

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        alike = x.rank == indices.rank and _without(x.shape, self.axis) == _without(indices.shape, self.axis)
        require(alike and indices.dtype in (I32, I64), "Scatter's indices match its input", x, indices, self)
        require(updates == TensorType(x.dtype, indices.shape), "one update per index", indices, updates)
        require(self.combine is not Combine.PROD, "no GPU multiplies atomically", self)
        require(
            not self.combine or x.dtype in self.combine.dtypes, "the dtype must suit the scatter", x, self
        )
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        result = x.astype(accumulator(x.dtype) if self.combine else x.dtype)
        inside = (indices >= 0) & (indices < x.shape[self.axis])
        places = list(np.nonzero(inside))
        places[self.axis] = indices[inside]
        if self.combine:
            self.combine.ufunc.at(result, tuple(places), updates[inside].astype(result.dtype))
        else:
            result[tuple(places)] = updates[inside]
        return result.astype(x.dtype)
