"""A size that only a call knows, in a form that translators take for an integer."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from tfbridge.translate.sizes.formulas import Applied, Formula, Function, Symbol

if TYPE_CHECKING:
    _Integer: TypeAlias = int
else:
    # A real int would hand its bound to `range` and to NumPy without a word.
    _Integer = object


class NeedsExact(Exception):
    """Translation cannot go on with these sizes padded. Each cause is a `Given` or a site."""

    def __init__(self, causes: Iterable[Hashable]) -> None:
        self.causes = set(causes)
        super().__init__(self.causes)


class Ledger:
    """The symbols of one translation, and what it has assumed of them.

    A guard is a formula that must not be negative. A call that breaks one is run again with exact sizes.
    """

    def __init__(self) -> None:
        self.causes: dict[Symbol, Hashable] = {}
        self.host_guards: dict[Formula, None] = {}
        self.device_guards: list[Formula] = []
        """Those that are still to become Checks."""
        self._aliases: dict[Symbol, Formula] = {}

    def size(self, formula: Formula, room: int | None = None, factors: tuple[int, ...] = ()) -> int:
        """A Size, or a plain integer if the formula is one."""
        formula = self.canonical(formula)
        if formula.constant is not None:
            return formula.constant
        return Size(self, formula, formula.most if room is None else room, factors)

    def canonical(self, formula: Formula) -> Formula:
        return formula.substituted(self._aliases)

    def guard(self, formula: Formula) -> None:
        if formula.least >= 0:
            return
        if formula.is_counted:
            self.device_guards.append(formula)
        else:
            self.host_guards[formula] = None

    def equate(self, x: Formula, y: Formula) -> None:
        x, y = self.canonical(x), self.canonical(y)
        self.guard(x - y)
        self.guard(y - x)
        # A guard on the device may lie in a branch, and says nothing outside it.
        symbols = [each.atom for each in (x, y) if isinstance(each.atom, Symbol) and not each.is_counted]
        if len(set(symbols)) == 2:
            kept, dropped = sorted(symbols, key=lambda symbol: (symbol.most, symbol.name))
            self._aliases[dropped] = Formula.of(kept)

    def needs_exact(self, formulas: Iterable[Formula]) -> NeedsExact:
        symbols = {symbol for formula in formulas for symbol in self.canonical(formula).symbols}
        symbols |= {alias for alias in self._aliases if self.canonical(Formula.of(alias)).symbols & symbols}
        return NeedsExact(self.causes[symbol] for symbol in symbols)


def _arithmetic(function: Callable[[Formula, Formula], Formula], swapped: bool = False) -> Any:
    def method(self: "Size", other: object) -> int:
        if not isinstance(other, int | np.integer | Size):
            self.refuse()
        operands = formula_of(self), formula_of(other)
        return self.ledger.size(function(*(operands[::-1] if swapped else operands)))

    return method


def _division(function: Function, swapped: bool = False) -> Any:
    def method(self: "Size", other: int) -> int:
        x, y = (other, self) if swapped else (self, other)
        if not isinstance(other, int | np.integer | Size) or formula_of(y).most < 1:
            self.refuse()
        if formula_of(x).quotient(formula_of(y)) is None:
            self.ledger.guard(formula_of(y) - 1)
        return self.ledger.size(formula_of(x).apply(function, formula_of(y)))

    return method


class Size(_Integer):
    """Arithmetic on it is exact. A comparison takes the likely answer and leaves a guard in the ledger.

    Whatever would read its value raises NeedsExact, so no translator can take the bound for the size.
    One thing is not guarded: it differs from 0 and from 1, so the general case must be right for those too.

    As the size of an axis it has `room` elements, of which the first are true. An axis that a reshape has
    joined from several has `factors` instead, each with its own padding.
    """

    __array_ufunc__ = None

    def __init__(self, ledger: Ledger, formula: Formula, room: int, factors: tuple[int, ...] = ()) -> None:
        self.ledger, self._formula, self.room, self.factors = ledger, formula, room, factors

    @property
    def formula(self) -> Formula:
        return self.ledger.canonical(self._formula)

    @property
    def most(self) -> int:
        return self.room

    __add__ = __radd__ = _arithmetic(Formula.__add__)
    __mul__ = __rmul__ = _arithmetic(Formula.__mul__)
    __sub__, __rsub__ = _arithmetic(Formula.__sub__), _arithmetic(Formula.__sub__, swapped=True)
    __floordiv__, __rfloordiv__ = _division("div"), _division("div", swapped=True)
    __mod__, __rmod__ = _division("mod"), _division("mod", swapped=True)

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> int:
        return larger(self, -self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | np.integer | Size):
            return self.refuse() if isinstance(other, float | np.generic | np.ndarray) else False
        own, theirs = self.formula, formula_of(other)
        gap = own - theirs
        if gap.constant is not None or gap.least > 0 or gap.most < 0:
            return gap.constant == 0
        if theirs.constant is not None and theirs.constant < 0:
            self.ledger.guard(own)
            return False
        if theirs.constant in (0, 1) and _is_extent(own):
            if not (theirs.constant or own.is_counted):
                self.ledger.guard(own - 1)
            return False
        if isinstance(own.atom, Symbol) and not own.is_counted and theirs.constant is not None:
            self.refuse()
        self.ledger.equate(own, theirs)
        return True

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        return self != 0

    def __ge__(self, other: int) -> bool:
        return _is_at_least_zero(self - other)

    def __gt__(self, other: int) -> bool:
        return _is_at_least_zero(self - other - 1)

    def __le__(self, other: int) -> bool:
        return _is_at_least_zero(other - self)

    def __lt__(self, other: int) -> bool:
        return _is_at_least_zero(other - self - 1)

    def refuse(self, *_: object) -> NoReturn:
        raise self.ledger.needs_exact([self.formula])

    __index__ = __int__ = __float__ = __hash__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = refuse

    def __repr__(self) -> str:
        return "?"


def _is_extent(formula: Formula) -> bool:
    """As opposed to a remainder or a difference, which is compared with 0 in the hope that it is."""
    has_remainder = any(
        isinstance(x, Applied) and x.function == "mod" for each in formula.terms for x in each
    )
    return (not has_remainder or formula.at_bounds > 1) and (formula.least >= 0 or formula.at_bounds > 0)


def _is_at_least_zero(size: int) -> bool:
    if not isinstance(size, Size):
        return size >= 0
    holds = size.formula.at_bounds >= 0
    size.ledger.guard(size.formula if holds else -size.formula - 1)
    return holds


def formula_of(size: Any) -> Formula:
    return size.formula if isinstance(size, Size) else Formula.of(size)


def bound(size: int) -> int:
    """How many elements to build for."""
    return size.room if isinstance(size, Size) else int(size)


def bounds(shape: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(bound, shape))


def is_padded(*sizes: object) -> bool:
    return any([type(size) is Size for size in sizes])


def _extreme(function: Function, x: int, y: int) -> int:
    for each in x, y:
        if isinstance(each, Size):
            return each.ledger.size(formula_of(x).apply(function, formula_of(y)))
    return min(x, y) if function == "min" else max(x, y)


def smaller(x: int, y: int) -> int:
    """Unlike `min`, it assumes nothing about which one is."""
    return _extreme("min", x, y)


def larger(x: int, y: int) -> int:
    return _extreme("max", x, y)


def at_most(x: int, y: int) -> bool:
    """For a rule that a model must keep: unlike `<=`, it is true, with a guard, wherever it may be."""
    if not isinstance(gap := y - x, Size):
        return gap >= 0
    gap.ledger.guard(gap.formula)
    return gap.formula.most >= 0


def same(x: Iterable[int], y: Iterable[int]) -> bool:
    """Whether two shapes are known to be equal. Unlike `==`, it assumes nothing."""
    return list(map(formula_of, x)) == list(map(formula_of, y))


def with_room(size: int, room: int) -> int:
    """The same size, for an axis of `room` elements whose padding all comes last."""
    return size.ledger.size(size.formula, room) if isinstance(size, Size) else size


def factors_of(size: int) -> tuple[int, ...]:
    return size.factors if isinstance(size, Size) and size.factors else (size,)


def joined(parts: Iterable[int]) -> int:
    """The size of the axis that these axes make, in row-major order."""
    factors: list[int] = []
    for factor in (factor for part in parts for factor in factors_of(part)):
        if isinstance(factor, Size) or not factors:
            factors.append(factor)
        else:
            factors[-1] = with_room(factors[-1] * factor, bound(factors[-1]) * factor)
    factors = [factor for factor in factors if isinstance(factor, Size) or factor != 1]
    if len(factors) < 2:
        return factors[0] if factors else 1
    total = math.prod(factors)
    if not isinstance(total, Size):
        return total
    return total.ledger.size(total.formula, math.prod(bounds(factors)), tuple(factors))


def same_padding(x: int, y: int) -> bool:
    """Whether two axes of equal size hold their elements in the same places."""
    left, right = factors_of(x), factors_of(y)
    if bounds(left) != bounds(right):
        return False
    return len(left) == 1 or same(left, right)
