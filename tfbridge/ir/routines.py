"""Routines: ops that work on whole signals or matrices, and that a library computes in one step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfbridge.ir.graph import Op, require
from tfbridge.ir.types import COMPLEX, Array, DType, Shape, TensorType, component

PART_GRAIN = 4
"""Each part of a packed result starts at a multiple of this many elements."""


def as_pairs(type: TensorType) -> TensorType:
    """The same bytes as real numbers."""
    return TensorType(component(type.dtype), (*type.shape, 2)) if type.dtype in COMPLEX else type


def real_view(x: Array) -> Array:
    return np.ascontiguousarray(x).view(component(x.dtype)).reshape(as_pairs(TensorType.of(x)).shape)


class Routine(Op):
    """It states its own types, none of which is empty. The first axis of each is a batch.

    Several results are packed into one real vector, from which `Builder.routine` takes them.
    """

    @property
    def operand_types(self) -> list[TensorType]:
        raise NotImplementedError

    @property
    def part_types(self) -> list[TensorType]:
        raise NotImplementedError

    @property
    def operations(self) -> int:
        """Roughly how many multiplications and additions it takes."""
        raise NotImplementedError

    def parts(self, *operands: Array) -> Sequence[Array]:
        raise NotImplementedError

    @property
    def plain(self) -> "Routine":
        """The routine that does the work, whichever way its numbers are held."""
        return self

    @property
    def part_starts(self) -> list[int]:
        """Where each part begins among the result's real numbers, and last where they end."""
        starts = [0]
        for part in self.part_types:
            starts.append(starts[-1] + -(-as_pairs(part).size // PART_GRAIN) * PART_GRAIN)
        return starts

    def infer(self, *operands: TensorType) -> TensorType:
        valid = list(operands) == self.operand_types and all(x.size for x in operands)
        require(valid, "a routine takes the types that it states", self, *operands)
        first, *others = self.part_types
        return TensorType(component(first.dtype), (self.part_starts[-1],)) if others else first

    def typed_parts(self, *operands: Array) -> list[Array]:
        return [np.asarray(x, type.dtype) for x, type in zip(self.parts(*operands), self.part_types)]

    def evaluate(self, *operands: Array) -> Array:
        parts = self.typed_parts(*operands)
        if len(parts) == 1:
            return parts[0]
        packed = np.zeros(self.part_starts[-1], component(parts[0].dtype))
        for start, part in zip(self.part_starts, map(real_view, parts)):
            packed[start : start + part.size] = part.reshape(-1)
        return packed


@dataclass(frozen=True)
class OnPairs(Routine):
    """A routine whose complex numbers are held as pairs of real ones."""

    routine: Routine

    @property
    def plain(self) -> Routine:
        return self.routine

    @property
    def operand_types(self) -> list[TensorType]:
        return list(map(as_pairs, self.routine.operand_types))

    @property
    def part_types(self) -> list[TensorType]:
        return list(map(as_pairs, self.routine.part_types))

    def parts(self, *operands: Array) -> Sequence[Array]:
        types = self.routine.operand_types
        joined = (np.ascontiguousarray(x).view(t.dtype).reshape(t.shape) for x, t in zip(operands, types))
        return list(map(real_view, self.routine.typed_parts(*joined)))


@dataclass(frozen=True)
class Fourier(Routine):
    """The discrete Fourier transform over one to three axes, unscaled in both directions.

    With `real`, the signal is real and the spectrum keeps half of its last axis. The inverse is then
    specified only for a spectrum that a real signal has.
    """

    dtype: DType
    """That of the spectrum."""
    batch: int
    lengths: Shape
    inverse: bool
    real: bool

    @property
    def _signal_and_spectrum(self) -> list[TensorType]:
        *outer, last = self.batch, *self.lengths
        return [
            TensorType(component(self.dtype) if self.real else self.dtype, (*outer, last)),
            TensorType(self.dtype, (*outer, last // 2 + 1 if self.real else last)),
        ]

    @property
    def operand_types(self) -> list[TensorType]:
        return [self._signal_and_spectrum[self.inverse]]

    @property
    def part_types(self) -> list[TensorType]:
        return [self._signal_and_spectrum[not self.inverse]]

    @property
    def operations(self) -> int:
        size = math.prod(self.lengths)
        return 5 * self.batch * size * size.bit_length()

    def parts(self, *operands: Array) -> Sequence[Array]:
        transform = getattr(np.fft, "i" * self.inverse + "r" * self.real + "fftn")
        axes = range(1, len(self.lengths) + 1)
        return [transform(operands[0], self.lengths, axes, "forward" if self.inverse else "backward")]
