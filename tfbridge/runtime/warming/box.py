"""The shapes of a model's inputs, in which some sizes are ranges, and the few corners that serve them all."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tfbridge.ir import Array, Shape
from tfbridge.runtime.ranges.bounds import FINEST, LARGEST_RANGED, Point, rung

SAMPLES = 4000
MOST_CANDIDATES = 1500
TOLERATED_WASTE = 0.08
FIXED_MICROSECONDS = 300.0
"""About what a call takes however small it is, and so what waste is compared with in a small model."""


class Span(NamedTuple):
    """Both ends belong to it."""

    least: int
    most: int


def span(least: int, most: int) -> int | Span:
    if least == most:
        return least
    if not 1 <= least < most <= LARGEST_RANGED:
        raise ValueError(
            f"A range must go up from 1 or more, to at most {LARGEST_RANGED:,}. {least}:{most} does not."
        )
    return Span(least, most)


Sizes: TypeAlias = Sequence[int | Span]


class Box:
    """Inputs with equal spans change together, as ids and their mask do.

    Equal spans in one input, such as a height and a width, are taken to be equal in half of the calls.
    """

    def __init__(self, shapes: Sequence[Sizes]) -> None:
        self._shapes = [_numbered(shape) for shape in shapes]
        self._spans = list(dict.fromkeys(x for shape in self._shapes for x in shape if isinstance(x, tuple)))
        self._least = tuple(span.least for span, _ in self._spans)
        self._most = tuple(span.most for span, _ in self._spans)
        self.lowest, self.widest = self._at(self._least), self._at(self._most)
        self.has_spans = self.lowest != self.widest

    def corners(self, microseconds: float, most: int) -> list[list[Shape]]:
        """Below the widest, which takes `microseconds`. Each saves more than the next, over uniform calls."""
        points = self._samples()
        rounded = (tuple(map(min, [rung(n, FINEST) for n in point], self._most)) for point in points.tolist())
        corners = np.array(list(dict.fromkeys(rounded))[:MOST_CANDIDATES])
        costs = np.where((points[:, None] <= corners).all(axis=2), self._work(corners), np.float32(1))
        paid, least = np.ones(SAMPLES, np.float32), self._work(points).sum()
        tolerated = TOLERATED_WASTE * (least + SAMPLES * FIXED_MICROSECONDS / max(microseconds, 1e-6))
        chosen: list[list[Shape]] = []
        while len(chosen) < most and paid.sum() - least > tolerated:
            best = np.minimum(costs, paid[:, None]).sum(axis=0).argmin()
            if not (costs[:, best] < paid).any():
                break
            paid = np.minimum(paid, costs[:, best])
            chosen.append(self._at(tuple(corners[best].tolist())))
        return chosen

    def _samples(self) -> Array:
        points = np.random.default_rng(0).integers(
            self._least, self._most, (SAMPLES, len(self._spans)), endpoint=True
        )
        for at, (span, _) in enumerate(self._spans):
            points[::2, at] = points[::2, self._spans.index((span, 0))]
        return points

    def _work(self, points: Array) -> Array:
        """As a share of the widest call's, judged by the input that changes most."""
        shares = points / self._most
        spans = ([self._spans.index(x) for x in shape if isinstance(x, tuple)] for shape in self._shapes)
        columns = max(spans, key=lambda columns: math.prod(self._most[at] for at in columns))
        return shares[:, columns].prod(axis=1).astype(np.float32)

    def _at(self, point: Point) -> list[Shape]:
        sizes = dict(zip(self._spans, point))
        return [tuple(sizes[x] if isinstance(x, tuple) else x for x in shape) for shape in self._shapes]


def _numbered(shape: Sizes) -> list[int | tuple[Span, int]]:
    """Each span with the number of equal ones before it."""
    seen: Counter[Span] = Counter()
    numbered: list[int | tuple[Span, int]] = []
    for size in shape:
        numbered.append((size, seen[size]) if isinstance(size, Span) else size)
        seen.update([size] if isinstance(size, Span) else [])
    return numbered
