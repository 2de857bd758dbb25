"""Draws a seed's cases from the functions that the families register."""

import importlib
import math
import pkgutil
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from tools.benchmarks.cases import BYTES_PER_MICROSECOND
from tools.benchmarks.sweep import families
from tools.benchmarks.sweep.case import ITEM_BYTES, OPERATIONS_PER_MICROSECOND, Case

T = TypeVar("T")
KNOWN = "known"
"""The family that no seed changes. It counts in no mean but its own."""
MOST_ELEMENTS = 1 << 27


class Draw:
    """The choices of one case. With `small`, they are the same but for sizes that suit a CPU."""

    def __init__(self, seed: str, number: int, small: bool) -> None:
        self._random, self._number, self._small = random.Random(f"{seed}/{number}"), number, small
        self.microseconds = 35 * 10 ** self._random.random()
        """The least time that the case aims at."""

    def pick(self, *options: T) -> T:
        return self._random.choice(options)

    def in_turn(self, *options: T) -> T:
        """Each case of a function takes the next option, so that no seed leaves one out."""
        return options[self._number % len(options)]

    def size(self, *options: int) -> int:
        size = self.pick(*options)
        return min(size, 6 + size % 7) if self._small else size

    def to_move(self, dtype: str, elements: float) -> int:
        """How many items fill the time, if each reads and writes so many elements."""
        total = min(self.microseconds * BYTES_PER_MICROSECOND / ITEM_BYTES[dtype], MOST_ELEMENTS)
        return self._count(total / elements)

    def to_multiply(self, dtype: str, multiplications: int, elements: int) -> int:
        operations = self.microseconds * OPERATIONS_PER_MICROSECOND[dtype]
        return min(self._count(operations / (2 * multiplications)), self.to_move(dtype, elements))

    def _count(self, wanted: float) -> int:
        """Most are round, as batches are."""
        step = 2 ** max(int(math.log2(max(wanted, 1))) - 2, 0) if self._random.random() < 0.75 else 1
        count = max(round(wanted / step) * step, 1)
        return min(count, 3) if self._small else count


Drawer = Callable[[Draw], Case]
_DRAWERS: list[tuple[Drawer, int]] = []


def draws(count: int) -> Callable[[Drawer], Drawer]:
    """Registers a function for so many cases of each seed. Its module's name is their family."""

    def register(drawer: Drawer) -> Drawer:
        _DRAWERS.append((drawer, count))
        return drawer

    return register


def draw_cases(seed: int, small: bool = False) -> Sequence[Case]:
    """The known cases come first. The others are shuffled, so that a run cut short is a fair sample."""
    for module in pkgutil.iter_modules(families.__path__):
        importlib.import_module(f"{families.__name__}.{module.name}")
    cases = {}
    for drawer, count in _DRAWERS:
        family = drawer.__module__.rpartition(".")[2]
        for number in range(count):
            draw = Draw(f"{seed}/{family}/{drawer.__name__}", number, small)
            case = replace(drawer(draw), family=family)
            cases[case.label] = case
    shuffled = random.Random(seed).sample(sorted(cases), len(cases))
    return sorted(map(cases.__getitem__, shuffled), key=lambda case: case.family != KNOWN)
