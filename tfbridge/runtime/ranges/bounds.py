"""The sizes that one program serves, and the ladder that their upper ends are taken from."""

from operator import le
from typing import NamedTuple, TypeAlias

Point: TypeAlias = tuple[int, ...]
"""One call's sizes: a number for each of its family's dimensions."""

FINEST = 16
"""Rungs an octave. Above 64 they are all multiples of 8, and above 256 of 16."""
LARGEST_RANGED = 1 << 30
"""A larger number is no size, but something like the end of a slice that means "all"."""


def rung(size: int, per_octave: int) -> int:
    """The first rung that is at least `size`. With one rung an octave, they are the powers of two."""
    step = max((1 << (size - 1).bit_length()) // (2 * per_octave), 8 if size > 64 else 1)
    return -(-size // step) * step


def can_be_ranged(size: int) -> bool:
    return 0 < size <= LARGEST_RANGED


class Bounds(NamedTuple):
    """Each dimension is exact, or ranges from 1 to its bound."""

    least: Point
    most: Point

    @classmethod
    def exactly(cls, point: Point) -> "Bounds":
        return cls(point, point)

    @property
    def is_exact(self) -> bool:
        return self.least == self.most

    @property
    def ranged(self) -> list[int]:
        return [at for at, (least, most) in enumerate(zip(self.least, self.most)) if least < most]

    def covers(self, point: Point) -> bool:
        return all(map(le, point, self.most)) and all(map(le, self.least, point))
