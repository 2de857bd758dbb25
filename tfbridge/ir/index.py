"""Integer index expressions, kept simple as they are built.

An Index is a constant plus a weighted sum of atoms. Division and remainder appear only as Digit atoms,
and only where the ranges of the terms do not decide them.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tfbridge.ir.types import row_major_strides


class Atom:
    """An integer that runs from 0 to extent - 1."""

    extent: int


@dataclass(frozen=True, eq=False)
class Axis(Atom):
    """A loop variable."""

    extent: int
    serial: int = field(default_factory=itertools.count().__next__)

    @cached_property
    def index(self) -> "Index":
        return Index.of(self)

    def __repr__(self) -> str:
        return f"i{self.serial}<{self.extent}"


@dataclass(frozen=True)
class Digit(Atom):
    """(source // divisor) % extent, of a source that is never negative."""

    source: "Index"
    divisor: int
    extent: int

    @property
    def wraps(self) -> bool:
        return self.source.high // self.divisor >= self.extent


class Index:
    """Immutable. Equal when the terms are, in whatever order they were added."""

    def __init__(self, terms: dict[Atom, int], constant: int = 0) -> None:
        self.terms = {atom: weight for atom, weight in terms.items() if weight and atom.extent != 1}
        self.constant = constant
        self._hash = hash((frozenset(self.terms.items()), constant))

    @staticmethod
    def of(atom: Atom) -> "Index":
        return Index({atom: 1})

    @cached_property
    def low(self) -> int:
        return self.constant + sum(w * (atom.extent - 1) for atom, w in self.terms.items() if w < 0)

    @cached_property
    def high(self) -> int:
        return self.constant + sum(w * (atom.extent - 1) for atom, w in self.terms.items() if w > 0)

    @property
    def is_affine(self) -> bool:
        return all(isinstance(atom, Axis) for atom in self.terms)

    def stride(self, atom: Atom) -> int:
        return self.terms.get(atom, 0)

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """Every atom, those inside digits too."""
        inner = [atom for digit in self.terms if isinstance(digit, Digit) for atom in digit.source.atoms]
        return tuple(dict.fromkeys([*self.terms, *inner]))

    def substitute(self, replace: Callable[[Atom], "Index | None"]) -> "Index":
        """Rebuild with the atoms for which `replace` gives an index exchanged."""
        parts = []
        for atom, weight in self.terms.items():
            if isinstance(atom, Digit):
                new = atom.source.substitute(replace) // atom.divisor % atom.extent
            else:
                new = replace(atom) or Index.of(atom)
            parts.append((new, weight))
        return weighted_sum(parts, self.constant)

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        return weighted_sum([(self, 1), (other, 1)])

    def __sub__(self, other: "Index | int") -> "Index":
        return self + other * -1

    def __mul__(self, factor: int) -> "Index":
        return Index({atom: weight * factor for atom, weight in self.terms.items()}, self.constant * factor)

    def __floordiv__(self, divisor: int) -> "Index":
        if divisor == 1:
            return self
        quotient, rest = self._divide(divisor)
        if rest.high < divisor:
            return quotient
        if step := rest._separable_at(divisor):
            return quotient + rest._divide(step)[0] // (divisor // step)
        match rest._only_atom():
            case Digit(source, inner, extent) as digit if extent % divisor == 0 or not digit.wraps:
                return quotient + Index.of(Digit(source, inner * divisor, -(-extent // divisor)))
        return quotient + Index.of(Digit(rest, divisor, rest.high // divisor + 1))

    def __mod__(self, modulus: int) -> "Index":
        if modulus == 1:
            return ZERO
        _, rest = self._divide(modulus)
        if rest.high < modulus:
            return rest
        if step := rest._separable_at(modulus):
            upper, lower = rest._divide(step)
            return upper % (modulus // step) * step + lower
        match rest._only_atom():
            case Digit(source, divisor, extent) as digit if extent % modulus == 0 or not digit.wraps:
                return Index.of(Digit(source, divisor, modulus))
        return Index.of(Digit(rest, 1, modulus))

    def _divide(self, divisor: int) -> tuple["Index", "Index"]:
        """(q, r) with self == q * divisor + r, where r's lowest value is in [0, divisor)."""
        rest = Index({atom: w for atom, w in self.terms.items() if w % divisor}, self.constant)
        carried = rest.low // divisor
        quotient = Index({atom: w // divisor for atom, w in self.terms.items() if not w % divisor}, carried)
        return quotient, rest - carried * divisor

    def _separable_at(self, divisor: int) -> int | None:
        """A factor of `divisor` below which the small terms never carry into the large ones."""
        steps = sorted({math.gcd(weight, divisor) for weight in self.terms.values()} - {1}, reverse=True)
        return next((step for step in steps if self._divide(step)[1].high < step), None)

    def _only_atom(self) -> Atom | None:
        return next(iter(self.terms)) if list(self.terms.values()) == [1] and not self.constant else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return " + ".join([*(f"{w}*{atom}" for atom, w in self.terms.items()), str(self.constant)])


ZERO = Index({})


def weighted_sum(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    terms: dict[Atom, int] = {}
    for index, factor in parts:
        constant += index.constant * factor
        for atom, weight in index.terms.items():
            terms[atom] = terms.get(atom, 0) + weight * factor
    return _join_digits(Index(terms, constant))


def _join_digits(index: Index) -> Index:
    """Put back together two neighbouring digits of one number, as in x // 4 * 4 + x % 4."""
    digits = [atom for atom in index.terms if isinstance(atom, Digit)]
    for low, high in itertools.permutations(digits, 2):
        weight = index.terms[low]
        adjacent = low.source == high.source and low.divisor * low.extent == high.divisor
        if adjacent and index.terms[high] == weight * low.extent:
            others = Index({a: w for a, w in index.terms.items() if a not in (low, high)}, index.constant)
            return others + low.source // low.divisor % (low.extent * high.extent) * weight
    return index


def flatten(index: Sequence[Index], shape: Sequence[int]) -> Index:
    """The row-major position of an element."""
    return weighted_sum(zip(index, row_major_strides(shape)))


def unflatten(position: Index, shape: Sequence[int]) -> list[Index]:
    """The index of the element at a row-major position, which must be inside the shape."""
    index = []
    for size, stride in zip(shape, row_major_strides(shape)):
        outermost = size * stride == math.prod(shape)
        index.append(ZERO if size == 1 else position // stride if outermost else position // stride % size)
    return index
