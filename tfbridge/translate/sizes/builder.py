"""The builder under every translation: it sends padded operands to their rules, and makes counted sizes."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfbridge.errors import UnsupportedError
from tfbridge.ir import Array, Cast, Check, Concat, Elementwise, Fn, Op, Parameter, Value, View
from tfbridge.ir.types import F32, F64, I32, I64, INTEGERS
from tfbridge.translate.sizes import arithmetic
from tfbridge.translate.sizes.formulas import Formula, Symbol
from tfbridge.translate.sizes.padding import MOST_ROOM, PaddingBuilder
from tfbridge.translate.sizes.rules import emit_padded, sizes_among
from tfbridge.translate.sizes.size import Ledger, Size, bound, formula_of, is_padded
from tfbridge.translate.sizes.sizing import BROKEN_GUARD, Sizing

FIRST_CAPACITY = 1024
"""For a counted size that has no bound."""


class Asks(Exception):
    """Translation stops here, until the host has this value."""

    def __init__(self, site: str, value: Value) -> None:
        self.site, self.value = site, value


class SizingBuilder(PaddingBuilder):
    def __init__(self, sizing: Sizing | None = None) -> None:
        super().__init__(Ledger())
        self.sizing = sizing or Sizing()
        self.reports: dict[Symbol, Value] = {}
        """Each counted size's count, which may be above its capacity."""
        self.may_outgrow: set[Symbol] = set()
        self._elements: dict[Value, Array] = {}
        self._leaves: dict[tuple[Value, int], int] = {}
        self._sites: Counter[str] = Counter()
        self._regions = 0

    def known(self, value: Value) -> Array | None:
        raise NotImplementedError

    def emit(self, op: Op, *inputs: Value) -> Value:
        if not self.ledger.causes:
            return super().emit(op, *inputs)
        if any(is_padded(*x.shape) for x in inputs) or any(True for _ in sizes_among(op)):
            return emit_padded(self, op, inputs)
        return self._followed(super().emit(op, *inputs))

    def note_count(self, formula: Formula, value: Value) -> None:
        super().note_count(formula, value)
        self._elements[value] = arithmetic.elements_of([self.ledger.size(formula)], ())

    def new_size(self, symbol: Symbol, cause: Any) -> int:
        self.ledger.causes[symbol] = cause
        return self.ledger.size(Formula.of(symbol))

    def counted(self, count: Value, most: int | None = None, likely: int = 0) -> int:
        """The size that a scalar on the device holds. It is never above `most`."""
        if (elements := self.elements(count)) is not None and elements.item() is not None:
            return elements.item()
        if most is not None and bound(most) == 0:
            return 0
        site = self.new_site()
        if self.sizing.is_exact(site) and not self._regions:
            return int(self.answer(site, count).item())
        return self._reported(count, site, site, most, likely)

    def sizes_in(self, x: Value) -> tuple[int, ...]:
        """The elements of a small tensor of integers. Those that come from data become counted sizes."""
        elements = self.elements(x)
        if elements is not None and all(element is not None for element in elements.flat):
            return tuple(elements.flat)
        if (known := self.known(x)) is not None:
            return tuple(known.reshape(-1).tolist())
        site = self.new_site()
        if (
            (self.sizing.is_exact(site) and not self._regions)
            or x.dtype not in (I32, I64)
            or not arithmetic.is_small(x)
        ):
            return tuple(self.answer(site, x).reshape(-1).tolist())
        return tuple([self._traced(x, at, site) for at in range(x.size)])

    def on_host(self, x: Value) -> Array:
        """The elements of an input that a translator reads. They are objects if any is a Size."""
        if (known := self.known(x)) is not None:
            return known
        if x.dtype in (F32, F64) and isinstance(x.op, Cast) and x.inputs[0] in self._elements:
            # A range of floats takes its limit so.
            return self.on_host(x.inputs[0])
        if x.dtype not in INTEGERS or is_padded(*x.shape):
            return self.answer(self.new_site(), x)
        sizes = self.sizes_in(x)
        return (
            arithmetic.elements_of(sizes, x.shape)
            if is_padded(*sizes)
            else np.array(sizes, x.dtype).reshape(x.shape)
        )

    def elements(self, x: Value) -> Array | None:
        """What is known of a small tensor of integers or bools, as `arithmetic` holds it."""
        if x in self._elements or not arithmetic.is_small(x):
            return self._elements.get(x)
        known = self.known(x)
        return None if known is None else known.astype(I64).astype(object)

    def sizes_behind(self, operands: Sequence[Any]) -> list[Size]:
        """The Sizes in the shapes and the elements of these operands."""
        values = [x for x in operands if isinstance(x, Value)]
        held = [each for x in values if x in self._elements for each in self._elements[x].flat]
        return list(sizes_among([values, held]))

    def new_site(self) -> str:
        name = self.origins[-1] if self.origins else ""
        self._sites[name] += 1
        return f"{name}#{self._sites[name]}"

    def answer(self, site: str, value: Value) -> Array:
        if is_padded(*value.shape):
            raise self.ledger.needs_exact(map(formula_of, value.shape))
        if given := self._only_given_behind(value):
            raise self.ledger.needs_exact(given)
        if self._regions:
            raise UnsupportedError(
                f"'{self.origins[-1]}' needs a size that changes inside a loop or a branch."
            )
        if site not in self.sizing.answers:
            raise Asks(site, value)
        return np.asarray(self.sizing.answers[site], value.dtype).reshape(value.shape)

    def capacity(self, name: str, most: int | None = None, likely: int = 0) -> int:
        """How much room a counted size gets."""
        limit = MOST_ROOM if most is None else min(bound(most), MOST_ROOM)
        first = max(bound(likely), FIRST_CAPACITY) if most is None else limit
        return min(self.sizing.capacities.get(name, first), limit)

    def size_from(self, count: Value, room: int, site: str, name: str | None = None) -> int:
        """A counted size, from an int32 scalar that is known to be from 0 to `room`."""
        symbol = Symbol(name or self.new_site(), 0, room, is_counted=True)
        size = self.new_size(symbol, site)
        self.note_count(Formula.of(symbol), count)
        if not self._regions:
            self.reports[symbol] = count
        return size

    def report(self, name: str, capacity: int, count: Value) -> None:
        """Fail the call if an int32 scalar is above the capacity, so that it is run again with more."""
        self.emit(Check((f"{name} outgrew its capacity.",)), self.apply(Fn.LE, count, capacity))
        symbol = Symbol(name, 0, capacity, is_counted=True)
        self.reports[symbol] = count
        self.may_outgrow.add(symbol)

    def shortcut(self) -> str | None:
        """A site for a quicker way that suits most values. None if it has failed, or must not fail."""
        site = self.new_site()
        return None if self._regions or self.sizing.is_exact(site) or site in self.sizing.capacities else site

    def abandon_if(self, shortcut: str, fails: Value) -> None:
        """If a bool scalar is true, the call is run again without the shortcut."""
        self.report(shortcut, 0, self.cast(fails, I32))

    def settle_guards(self) -> None:
        """Turn the guards that only the device can judge into Checks."""
        guards, self.ledger.device_guards = dict.fromkeys(self.ledger.device_guards), []
        for guard in guards:
            holds = self.apply(Fn.GE, self._computed(guard), 0)
            self.emit(Check((BROKEN_GUARD,)), holds)

    @contextlib.contextmanager
    def region(self) -> Iterator[None]:
        """Around the nodes of a body or a branch, which nothing after them may read."""
        self.settle_guards()
        counts, leaves = dict(self.counts), dict(self._leaves)
        self._regions += 1
        try:
            yield
            self.settle_guards()
        finally:
            self._regions -= 1
            self.ledger.device_guards.clear()
            self.counts, self._leaves = counts | self.borrowed, leaves

    def _reported(self, count: Value, name: str, site: str, most: int | None, likely: int) -> int:
        room = bound(most) if self._regions and most is not None else self.capacity(name, most, likely)
        wide = self.cast(self.reshape(count, ()), I64)
        if most is None:
            self.emit(Check(("A size is negative.",)), self.apply(Fn.GE, wide, 0))
        count = self.cast(self.apply(Fn.MIN, self.apply(Fn.MAX, wide, 0), MOST_ROOM), I32)
        size = self.size_from(self.apply(Fn.MIN, count, room), room, site, name)
        if most is None or room < bound(most):
            self.report(name, room, count)
        return size

    def _only_given_behind(self, value: Value) -> list[Formula]:
        """The given sizes that a value follows from, if it follows from nothing else."""
        formulas = {count: formula for formula, count in self.borrowed.items()}
        pending, seen = [value], {value}
        while pending:
            node = pending.pop()
            if isinstance(node.op, Parameter) and node not in formulas:
                return []
            pending += set(node.inputs) - seen
            seen.update(node.inputs)
        return [formula for count, formula in formulas.items() if count in seen]

    def _followed(self, node: Value) -> Value:
        """The node, or a constant if the sizes that it reads make no difference to it."""
        if self._elements.keys().isdisjoint(node.inputs) or not arithmetic.is_small(node):
            return node
        if not all(map(arithmetic.is_small, node.inputs)):
            return node
        operands = [np.full(x.shape, None) if (own := self.elements(x)) is None else own for x in node.inputs]
        elements = arithmetic.computed(node, operands)
        if elements is None or not arithmetic.fits(elements, node):
            return node
        if all(type(element) is int for element in elements.flat):
            return self.constant(elements.astype(node.dtype))
        if any(element is not None for element in elements.flat):
            self._elements[node] = elements
        return node

    def _element(self, x: Value, at: int) -> int | None:
        return None if (elements := self.elements(x)) is None else elements.flat[at]

    def _traced(self, x: Value, at: int, site: str) -> int:
        """One element. Those that come from the same datum share its symbol, as i and i + 1 do."""
        if (element := self._element(x, at)) is not None:
            return element
        if all(arithmetic.is_small(each) and each.dtype in (I32, I64) for each in x.inputs):
            match x.op:
                case View() | Concat():
                    places = [(each, position) for each in x.inputs for position in range(each.size)]
                    ends = np.cumsum([each.size for each in x.inputs])
                    numbers = [
                        np.arange(end - each.size, end).reshape(each.shape)
                        for each, end in zip(x.inputs, ends)
                    ]
                    source, position = places[np.asarray(x.op.evaluate(*numbers)).flat[at]]
                    return self._traced(source, position, site)
                case Cast():
                    return self._traced(x.inputs[0], at, site)
                case Elementwise(Fn.ADD | Fn.MUL | Fn.SUB as fn):
                    left, right = (self._element(each, at) for each in x.inputs)
                    if right is not None or (left is not None and fn is not Fn.SUB):
                        first, second = (self._traced(each, at, site) for each in x.inputs)
                        return {Fn.ADD: first + second, Fn.MUL: first * second, Fn.SUB: first - second}[fn]
        if (x, at) not in self._leaves:
            datum = self.part(self.reshape(x, [x.size]), 0, at, 1)
            self._leaves[x, at] = self._reported(datum, self.new_site(), site, None, 0)
        return self._leaves[x, at]
