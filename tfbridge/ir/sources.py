"""Ops without inputs, and the one op without a use."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfbridge.ir.graph import Op, require
from tfbridge.ir.types import BOOL, INTEGERS, Array, DType, TensorType


@dataclass(frozen=True, eq=False)
class Parameter(Op):
    """An input or a weight of the graph."""

    name: str
    type: TensorType

    def infer(self) -> TensorType:
        return self.type

    def __repr__(self) -> str:
        return f"Parameter({self.name!r})"


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """Constants are equal when their bits are."""

    array: Array

    @cached_property
    def fingerprint(self) -> tuple[TensorType, bytes]:
        data = np.ascontiguousarray(self.array).reshape(-1).view(np.uint8)
        return self.infer(), hashlib.sha256(data.data).digest()

    def infer(self) -> TensorType:
        return TensorType.of(self.array)

    def evaluate(self) -> Array:
        return self.array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"Constant({self.array.tolist() if self.array.size <= 8 else '...'})"


@dataclass(frozen=True)
class Iota(Op):
    """The vector 0, 1, ... size - 1."""

    size: int
    dtype: DType

    def infer(self) -> TensorType:
        require(self.dtype in INTEGERS, "Iota counts in integers", self.dtype)
        return TensorType(self.dtype, (self.size,))

    def evaluate(self) -> Array:
        return np.arange(self.size).astype(self.dtype)


@dataclass(frozen=True)
class Check(Op):
    """Fails the call with InputError unless its first input, a scalar, is true. Never dead code.

    The message is `parts` with the other inputs' values between them. Checks are read after the
    whole graph has run, so every op must survive the values that a check refuses.
    """

    parts: tuple[str, ...]

    def infer(self, holds: TensorType, *details: TensorType) -> TensorType:
        require(holds == TensorType(BOOL, ()), "Check takes a scalar condition", holds)
        require(len(self.parts) == len(details) + 1, "Check puts one value between two parts", self.parts)
        return holds

    def evaluate(self, holds: Array, *details: Array) -> Array:
        return holds

    def message(self, *details: Array) -> str:
        values = [str(detail) for detail in details]
        return "".join(part + value for part, value in zip(self.parts, [*values, ""]))
