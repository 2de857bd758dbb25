"""What a cluster's earlier signatures teach about each of its kernels."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

ALWAYS_TIMED_SIGNATURES = 2
NEAR = math.log(16)
"""Later signatures borrow the choice made for a size within this factor, instead of timing again."""


@dataclass
class Site:
    """One place in a cluster, and what its kernel was like under earlier signatures."""

    fixed: frozenset[int] | None = None
    """The extents and strides that have never changed."""
    choices: dict[int, str] = field(default_factory=dict)
    """By the kernel's volume. Only a size that is far from all others is added, so they stay few."""
    timed: frozenset[str] = frozenset()
    """The kernels that those were made for. Several may have one volume."""
    parts: dict[Hashable, "Site"] = field(default_factory=dict)

    def part(self, name: Hashable) -> "Site":
        return self.parts.get(name) or self.parts.setdefault(name, Site())

    def borrowed(self, size: int, however_far: bool = False) -> str | None:
        choices = self.choices
        distances = {known: abs(math.log(size / known)) for known in choices}
        nearest = min(distances, key=distances.__getitem__, default=None)
        if nearest is None:
            return None
        is_trusted = len(self.timed) >= ALWAYS_TIMED_SIGNATURES and distances[nearest] <= NEAR
        return choices[nearest] if is_trusted or however_far else None

    def remember(self, key: str, size: int, winner: str | None, numbers: set[int]) -> None:
        """Note the candidate that won for this kernel, if any was timed, and the numbers in the text."""
        if winner and not self.borrowed(size):
            self.choices = self.choices | {size: winner}  # Another thread may be reading the old ones.
            self.timed |= {key}
        if numbers:
            self.fixed = frozenset(numbers if self.fixed is None else self.fixed & numbers)
