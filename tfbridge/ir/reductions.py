"""Ops that combine the elements along axes."""

import enum
from dataclasses import dataclass

import numpy as np

from tfbridge.ir.graph import Op, require
from tfbridge.ir.types import (
    BOOL,
    BOOLS,
    FLOATS,
    I32,
    I64,
    NUMBERS,
    REALS,
    Array,
    Axes,
    DType,
    TensorType,
    accumulator,
)


class Combine(enum.Enum):
    """How two elements become one. MAX and MIN pass NaN on, and on bool mean any and all.

    LOG_SUM adds numbers that are held as their logarithms.
    """

    SUM = np.add, NUMBERS
    PROD = np.multiply, REALS
    LOG_SUM = np.logaddexp, FLOATS
    MAX = np.maximum, REALS | BOOLS
    MIN = np.minimum, REALS | BOOLS

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        """By name, since its value holds a function."""
        return getattr, (type(self), self.name)

    def __init__(self, ufunc: np.ufunc, dtypes: frozenset[DType]) -> None:
        self.ufunc, self.dtypes = ufunc, dtypes

    def identity(self, dtype: DType) -> float:
        """The result for no elements."""
        if self in (Combine.SUM, Combine.PROD):
            return int(self is Combine.PROD)
        if dtype == BOOL:
            return self is Combine.MIN
        if dtype in FLOATS:
            return np.inf if self is Combine.MIN else -np.inf
        return np.iinfo(dtype).max if self is Combine.MIN else np.iinfo(dtype).min

    def __repr__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Reduce(Op):
    """Combines along `axes`, which stay with size 1. Half types accumulate in float32."""

    combine: Combine
    axes: Axes

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype in self.combine.dtypes, "the dtype must suit the reduction", x, self)
        ordered = list(self.axes) == sorted(set(self.axes) & set(range(x.rank)))
        require(ordered, "reduced axes are sorted, distinct and in range", x, self)
        return TensorType(x.dtype, tuple(1 if axis in self.axes else n for axis, n in enumerate(x.shape)))

    def evaluate(self, x: Array) -> Array:
        # NumPy adds pairwise only along the last axis; along the others float32 would drift.
        wide = np.result_type(accumulator(x.dtype), np.float64) if x.dtype.kind not in "biu" else x.dtype
        start = self.combine.identity(x.dtype)
        result = self.combine.ufunc.reduce(x, self.axes, dtype=wide, keepdims=True, initial=start)
        return np.asarray(result).astype(x.dtype)


@dataclass(frozen=True)
class Scan(Op):
    """Running SUM, PROD or LOG_SUM along `axis`, each element included in its own result."""

    combine: Combine
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        valid = self.combine not in (Combine.MAX, Combine.MIN) and x.dtype in self.combine.dtypes
        require(valid and 0 <= self.axis < x.rank, "Scan adds or multiplies along one axis", x, self)
        return x

    def evaluate(self, x: Array) -> Array:
        wide = accumulator(x.dtype)
        return self.combine.ufunc.accumulate(x.astype(wide), self.axis, dtype=wide).astype(x.dtype)


@dataclass(frozen=True)
class ArgSort(Op):
    """The int32 positions of the last axis's `count` largest elements: NaN first, ties in order."""

    count: int

    def infer(self, x: TensorType) -> TensorType:
        valid = x.dtype in REALS and x.rank > 0 and 0 <= self.count <= x.shape[-1]
        require(valid, "ArgSort takes real rows of at least `count` elements", x, self)
        return TensorType(I32, (*x.shape[:-1], self.count))

    def evaluate(self, x: Array) -> Array:
        backwards = x[..., ::-1].astype(accumulator(x.dtype))
        order = x.shape[-1] - 1 - np.argsort(backwards, kind="stable")[..., ::-1]
        return order[..., : self.count].astype(I32)


@dataclass(frozen=True)
class SortTile(Op):
    """Sorts integers along the last axis, largest first. ArgSort is lowered to it."""

    bitonic: bool = False
    """Whether each row is known to fall and then rise."""

    def infer(self, x: TensorType) -> TensorType:
        valid = x.dtype in (I32, I64) and x.rank > 0 and x.shape[-1] > 1 and x.shape[-1].bit_count() == 1
        require(valid, "SortTile takes integers in rows whose length is a power of two", x)
        return x

    def evaluate(self, x: Array) -> Array:
        return np.sort(x)[..., ::-1]
