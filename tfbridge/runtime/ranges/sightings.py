"""What a family's calls have shown of its dimensions: which change, how far, and which change together."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tfbridge.runtime.ranges.bounds import Bounds, Point, can_be_ranged, rung

MOST_SPREAD = 32
"""A batch seen large with short rows, and rows seen long in a small batch, need not ever come together."""


class Tie(NamedTuple):
    """A dimension has always been `scale * leader + offset`, as row splits are one more than the rows."""

    leader: int
    scale: int = 1
    offset: int = 0

    def of(self, sizes: Sequence[int] | Mapping[int, int]) -> int:
        return self.scale * sizes[self.leader] + self.offset


def _tie(leader: int, first: Sequence[int], second: Sequence[int]) -> Tie | None:
    if len(offsets := {y - x for x, y in zip(first, second)}) == 1:
        return Tie(leader, offset=offsets.pop())
    scale = max(second) // max(*first, 1)
    return Tie(leader, scale) if scale > 1 and all(y == scale * x for x, y in zip(first, second)) else None


class Sightings:
    """Never changed, so that a call which turns out to be wrong teaches nothing."""

    def __init__(
        self, ports: Sequence[int], witnesses: Sequence[Point], largest: Sequence[Point] = ()
    ) -> None:
        """`ports` has the input of each dimension. Each witness broke a rule that earlier ones kept."""
        self._ports, self._witnesses = ports, witnesses
        self._columns = list(zip(*witnesses))
        self.changing = [at for at, column in enumerate(self._columns) if len(set(column)) > 1]
        points = [*witnesses, *largest]
        self._largest = tuple(max(filter(can_be_ranged, column), default=1) for column in zip(*points))
        self._bulkiest = max(points, key=self.volume)

    def including(self, point: Point) -> "Sightings":
        expected = list(self._witnesses[0])
        for at, tie in self.ties.items():
            expected[at] = tie.of(point)
        is_news = tuple(expected) != point
        if not is_news and self._within_the_largest(point):
            return self
        seen = Sightings(self._ports, [*self._witnesses, *[point] * is_news], [self._largest, point])
        seen._bulkiest = max(self._bulkiest, point, key=seen.volume)
        return seen

    @cached_property
    def ties(self) -> dict[int, Tie]:
        """For each changing dimension. One that follows no other leads itself."""
        ties: dict[int, Tie] = {}
        leaders: list[int] = []
        for at in sorted(self.changing, key=lambda at: sum(self._columns[at])):
            found = (_tie(leader, self._columns[leader], self._columns[at]) for leader in leaders)
            ties[at] = next(filter(None, found), Tie(at))
            leaders += [at] * (ties[at].leader == at)
        return ties

    def volume(self, point: Point) -> int:
        """Roughly proportional to the work of a call with these sizes."""
        by_port: defaultdict[int, int] = defaultdict(lambda: 1)
        for at in self.changing:
            by_port[self._ports[at]] *= point[at] if can_be_ranged(point[at]) else 1
        return max(by_port.values(), default=1)

    def leaders(self, point: Point, pinned: Collection[int]) -> dict[int, int]:
        """The call's sizes in the dimensions that may be raised, and that raise the others."""
        held = {tie.leader for at, tie in self.ties.items() if at in pinned or not can_be_ranged(point[at])}
        return {tie.leader: point[tie.leader] for tie in self.ties.values() if tie.leader not in held}

    def unit(self, leader: int) -> int:
        """What every size seen in this dimension is a multiple of."""
        return math.gcd(*self._columns[leader], self._largest[leader])

    def bounds(self, point: Point, leaders: Mapping[int, int]) -> Bounds:
        """With these bounds for the leaders. What follows none of them is exact."""
        least, most = list(point), list(point)
        for at, tie in self.ties.items():
            if tie.leader in leaders:
                least[at], most[at] = 1, tie.of(leaders)
        return Bounds(tuple(least), tuple(most))

    def on_ladder(self, point: Point, pinned: Collection[int], per_octave: int) -> dict[int, int]:
        return {at: rung(size, per_octave) for at, size in self.leaders(point, pinned).items()}

    def generous(self, point: Point, pinned: Collection[int]) -> dict[int, int]:
        """Powers of two that cover all that was seen, unless that is far more than any one call brought."""
        everything = {at: rung(self._largest[at], 1) for at in self.leaders(point, pinned)}
        too_much = self.volume(self.bounds(point, everything).most) > MOST_SPREAD * self.volume(
            self._bulkiest
        )
        return self.on_ladder(point, pinned, 1) if too_much else everything

    def _within_the_largest(self, point: Point) -> bool:
        fits = all(point[at] <= self._largest[at] for at in self.changing)
        return fits and self.volume(point) <= self.volume(self._bulkiest)
