"""The builder's part in translating a body or a branch: its nodes go to a draft, which may be thrown away."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tfbridge.errors import UnsupportedError
from tfbridge.ir import Node, Value
from tfbridge.ir.types import I32
from tfbridge.passes.analysis.ranges import Range, Ranges, is_single
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.sizes import NeedsExact, Sizing
from tfbridge.translate.sizes.builder import SizingBuilder
from tfbridge.translate.sizes.formulas import Symbol
from tfbridge.translate.sizes.size import formula_of

FIRST_ROOM = 64
"""For a list or an axis that grows by an amount that nothing bounds."""
MOST_RESERVED = 1 << 24
"""A greater bound on a list's length says nothing about how long it gets."""


@dataclass(eq=False)
class Draft:
    outside: list[Node]
    nodes: list[Node] = field(default_factory=list)
    reports: dict[Symbol, Value] = field(default_factory=dict)
    """The counts inside that may outgrow their capacities, of which the host must hear."""
    shared: set[Node] = field(default_factory=set)

    def share(self, value: Value, may_leave: Callable[[Node], bool]) -> bool:
        """Let the nodes outside read a value, if all that it is made from inside may leave."""
        inside, made_from, pending = set(self.nodes) - self.shared, set(), [value]
        while pending:
            if (node := pending.pop()) in inside and node not in made_from:
                if not may_leave(node):
                    return False
                made_from.add(node)
                pending += node.inputs
        self.outside += [node for node in self.nodes if node in made_from] if made_from else []
        self.shared |= made_from
        return True


class DraftingBuilder(SizingBuilder):
    def __init__(self, sizing: Sizing | None = None) -> None:
        super().__init__(sizing)
        self.unrolled: set[TFNode] = set()
        """The loops in which translation needs a value that changes from turn to turn."""
        self.assumed: dict[Value, Range] = {}
        self.ranges = Ranges(self._told)
        self.probing = 0
        """How many loops are still finding out what they carry. Until then no list gets its room."""
        self.put_off = 0
        """How often a list went without its room."""

    def _told(self, value: Value) -> Range | None:
        if value in self.assumed or not is_single(value):
            return self.assumed.get(value)
        elements = self.elements(value)
        if elements is None or elements.item() is None:
            return None
        formula = formula_of(elements.item())
        return Range(formula.least, formula.most)

    def room_for(self, count: Value, room: int) -> int:
        """The capacity of a list that has `room` so far, and is to hold `count` elements."""
        if (most := self.ranges.of(count).most) <= max(room, MOST_RESERVED):
            return max(room, most)
        if self.probing:
            self.put_off += 1
            return max(room, 1)
        site = self.new_site()
        room = max(room, self.sizing.capacities.get(site, FIRST_ROOM))
        self.report(site, room, self.cast(count, I32))
        return room

    @property
    def is_in_region(self) -> bool:
        return self._regions > 0

    def _reported(self, count: Value, name: str, site: str, most: int | None, likely: int) -> int:
        """A size that follows from a loop's counter has the counter's bound."""
        if most is None and is_single(count):
            span = self.ranges.of(count)
            if self.is_in_region and Range(0, MOST_RESERVED).holds(span):
                most = max(span.most, 1)
            elif self.probing:
                most, self.put_off = FIRST_ROOM, self.put_off + 1
        return super()._reported(count, name, site, most, likely)

    def report_from_inside(self, symbol: Symbol, count: Value) -> None:
        """The Check of its capacity is in the body or the branch."""
        self.reports[symbol] = count
        self.may_outgrow.add(symbol)

    def new_draft(self) -> Draft:
        self.settle_guards()
        return Draft(self.nodes)

    @contextlib.contextmanager
    def drafting(self, draft: Draft) -> Iterator[None]:
        """No size that is counted inside can be made exact, since it has no one value in a call."""
        symbols, reports, origins = set(self.ledger.causes), set(self.reports), self.origins
        self.nodes = draft.nodes
        try:
            with self.region():
                yield
        except NeedsExact as need:
            outer = {self.ledger.causes[symbol] for symbol in symbols}
            if need.causes & outer:
                raise NeedsExact(need.causes & outer) from need
            raise UnsupportedError(
                f"'{self.origins[-1]}' needs a size that changes inside a loop or a branch."
            ) from need
        finally:
            self.nodes, self.origins = draft.outside, origins
            for symbol in [symbol for symbol in self.reports if symbol not in reports]:
                draft.reports[symbol] = self.reports.pop(symbol)
                self.may_outgrow.discard(symbol)
            for symbol in self.ledger.causes.keys() - symbols:
                del self.ledger.causes[symbol]

    def checkpoint(self) -> Callable[[], None]:
        """Returns what takes back the sites' names, so that they do not depend on the drafts thrown away."""
        sites = Counter(self._sites)

        def restore() -> None:
            self._sites = Counter(sites)

        return restore
