"""Integer formulas over sizes that only a call knows: polynomials, kept in one normal form."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

Function: TypeAlias = Literal["div", "mod", "min", "max"]


@dataclass(frozen=True, order=True)
class Atom:
    """What a polynomial's terms are made of. Atoms are equal when their names are."""

    name: str
    least: int = field(compare=False)
    most: int = field(compare=False)


@dataclass(frozen=True, eq=False)
class Symbol(Atom):
    is_counted: bool = False
    """Whether only the device knows it."""


@dataclass(frozen=True, eq=False)
class Applied(Atom):
    """`div` floors, and it and `mod` take a positive divisor."""

    function: Function
    left: "Formula"
    right: "Formula"


Monomial: TypeAlias = tuple[Atom, ...]
_MEANINGS: dict[Function, Callable[[int, int], int]] = {
    "div": lambda x, y: x // max(y, 1),
    "mod": lambda x, y: x % max(y, 1),
    "min": min,
    "max": max,
}


def _rank(monomial: Monomial) -> tuple[int, list[str]]:
    return len(monomial), [atom.name for atom in monomial]


def _sorted(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=lambda atom: atom.name))


class Formula:
    """Equal to another just when their normal forms are. `least` and `most` enclose its values."""

    def __init__(self, terms: Iterable[tuple[Monomial, int]]) -> None:
        sums: dict[Monomial, int] = {}
        for monomial, weight in terms:
            sums[monomial] = sums.get(monomial, 0) + weight
        ordered = sorted(filter(sums.__getitem__, sums), key=_rank, reverse=True)
        self.terms = {monomial: sums[monomial] for monomial in ordered}
        self.text = "+".join("*".join([str(sums[each]), *(atom.name for atom in each)]) for each in ordered)
        self.least = self.most = 0
        for monomial, weight in self.terms.items():
            low = high = weight
            for atom in monomial:
                corners = [x * y for x in (low, high) for y in (atom.least, atom.most)]
                low, high = min(corners), max(corners)
            self.least, self.most = self.least + low, self.most + high

    @classmethod
    def of(cls, item: "int | Atom | Formula") -> "Formula":
        if isinstance(item, Formula):
            return item
        return cls([((item,), 1)] if isinstance(item, Atom) else [((), operator.index(item))])

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def content(self) -> int:
        """The greatest number that divides every term."""
        return math.gcd(*self.terms.values())

    @property
    def atom(self) -> Atom | None:
        """The one atom that it is, if it is."""
        match list(self.terms.items()):
            case [((atom,), 1)]:
                return atom
        return None

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        found: set[Symbol] = set()
        for atom in {atom for monomial in self.terms for atom in monomial}:
            if isinstance(atom, Applied):
                found |= atom.left.symbols | atom.right.symbols
            elif isinstance(atom, Symbol):
                found.add(atom)
        return frozenset(found)

    @property
    def is_counted(self) -> bool:
        return any(symbol.is_counted for symbol in self.symbols)

    def value(self, symbols: Callable[[Symbol], int]) -> int:
        def of_atom(atom: Atom) -> int:
            if isinstance(atom, Applied):
                return _MEANINGS[atom.function](atom.left.value(symbols), atom.right.value(symbols))
            assert isinstance(atom, Symbol)
            return symbols(atom)

        return sum([weight * math.prod(map(of_atom, monomial)) for monomial, weight in self.terms.items()])

    @property
    def at_bounds(self) -> int:
        return self.value(lambda symbol: symbol.most)

    def substituted(self, aliases: Mapping[Symbol, "Formula"]) -> "Formula":
        def of_atom(atom: Atom) -> Formula:
            if isinstance(atom, Applied):
                return atom.left.substituted(aliases).apply(atom.function, atom.right.substituted(aliases))
            assert isinstance(atom, Symbol)
            return aliases[atom].substituted(aliases) if atom in aliases else Formula.of(atom)

        if self.symbols.isdisjoint(aliases):
            return self
        products = (math.prod(map(of_atom, each), start=Formula.of(w)) for each, w in self.terms.items())
        return sum(products, Formula.of(0))

    def __add__(self, other: "Formula | int") -> "Formula":
        return Formula([*self.terms.items(), *Formula.of(other).terms.items()])

    def __neg__(self) -> "Formula":
        return self * -1

    def __sub__(self, other: "Formula | int") -> "Formula":
        return self + -Formula.of(other)

    def __mul__(self, other: "Formula | int") -> "Formula":
        right = Formula.of(other).terms.items()
        return Formula((_sorted(x + y), v * w) for x, v in self.terms.items() for y, w in right)

    def quotient(self, divisor: "Formula | int") -> "Formula | None":
        """None unless the divisor goes into it evenly, whatever the sizes."""
        divisor, rest, result = Formula.of(divisor), self, Formula.of(0)
        if not divisor.terms:
            return None
        lead, lead_weight = next(iter(divisor.terms.items()))
        while rest.terms:
            monomial, weight = next(iter(rest.terms.items()))
            if weight % lead_weight or any(monomial.count(atom) < lead.count(atom) for atom in lead):
                return None
            left = list(monomial)
            for atom in lead:
                left.remove(atom)
            step = Formula([(tuple(left), weight // lead_weight)])
            rest, result = rest - step * divisor, result + step
        return result

    def apply(self, function: Function, other: "Formula | int") -> "Formula":
        other = Formula.of(other)
        if function in ("min", "max"):
            return _extreme(function, self, other)
        if (quotient := self.quotient(other)) is not None:
            return quotient if function == "div" else Formula.of(0)
        if other.constant is None:
            return _divided(function, self, other)
        return _by_constant(function, self, other.constant)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text or "0"


def _applied(function: Function, left: Formula, right: Formula, least: int, most: int) -> Formula:
    if least == most:
        return Formula.of(least)
    return Formula.of(Applied(f"{function}({left},{right})", least, most, function, left, right))


def _extreme(function: Function, x: Formula, y: Formula) -> Formula:
    gap, pick = x - y, _MEANINGS[function]
    if gap.most <= 0 or gap.least >= 0:
        return x if (gap.most <= 0) == (function == "min") else y
    x, y = sorted([x, y], key=repr)
    return _applied(function, x, y, pick(x.least, y.least), pick(x.most, y.most))


def _divided(function: Function, x: Formula, divisor: Formula) -> Formula:
    if x.least >= 0 and x.most < divisor.least:
        return x if function == "mod" else Formula.of(0)
    if function == "mod":
        return _applied(function, x, divisor, 0, max(divisor.most - 1, 0))
    corners = [n // max(d, 1) for n in (x.least, x.most) for d in (divisor.least, divisor.most)]
    return _applied(function, x, divisor, min(corners), max(corners))


def _by_constant(function: Function, x: Formula, divisor: int) -> Formula:
    falls = x.constant is None and all(weight < 0 for monomial, weight in x.terms.items() if monomial)
    if function == "div" and falls:
        # Rounding up is spelled -(-n // d).
        return -_by_constant(function, -x + (divisor - 1), divisor)
    for monomial, weight in x.terms.items() if function == "div" else ():
        # A number that has lost its remainder divides as the number does.
        match monomial, weight:
            case (Applied(function="mod", left=left, right=right) as remainder,), -1 if (
                right.constant == divisor
            ):
                whole = x + Formula.of(remainder)
                if (whole - left).quotient(divisor) is not None:
                    return _by_constant(function, whole, divisor)
    even = [(each, weight) for each, weight in x.terms.items() if each and weight % divisor == 0]
    whole = Formula(
        [*((each, weight // divisor) for each, weight in even), ((), x.terms.get((), 0) // divisor)]
    )
    rest = x - whole * divisor
    if function == "mod":
        return _divided(function, rest, Formula.of(divisor))
    offset = rest.terms.get((), 0)
    inner = (rest - offset).atom
    if isinstance(inner, Applied) and inner.function == "div" and (first := inner.right.constant):
        return whole + _by_constant(function, inner.left + offset * first, first * divisor)
    return whole + _divided(function, rest, Formula.of(divisor))
