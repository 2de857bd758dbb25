"""What the runtime asks of a translation with padding, and what it is told."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfbridge.ir import Array, Shape
from tfbridge.ir.types import I32
from tfbridge.translate.sizes.formulas import Formula, Symbol


class Given(NamedTuple):
    """A size that the host knows before a call: an axis of an input, or an element of a host-valued one."""

    port: int
    axis: int
    """With `of_value`, the element's flat position."""
    of_value: bool = False


class Every(enum.Enum):
    SITE = enum.auto()


ALL = Every.SITE
BROKEN_GUARD = "A size inside a loop or a branch is not as the program assumed."
"""The message of a guard's Check. It outlasts an exact run only where a count is made inside a loop."""


@dataclass(frozen=True)
class Sizing:
    """A counted size is named by its site, a string that is the same in every translation of a cluster."""

    bounds: Mapping[Given, int] = field(default_factory=dict)
    """The program serves sizes from 1 up to these."""
    capacities: Mapping[str, int] = field(default_factory=dict)
    """Room for counted sizes that have outgrown their first."""
    exact: frozenset[str] | Every = frozenset()
    """The counted sizes that are to be plain integers."""
    answers: Mapping[str, Any] = field(default_factory=dict)
    """This call's values of the exact sites so far. They hold only under the same `bounds` and `exact`."""

    def is_exact(self, site: str) -> bool:
        return isinstance(self.exact, Every) or site in self.exact


@dataclass(frozen=True)
class Sizes:
    """How to call a graph. Its padded inputs and outputs are flat, and start with the true elements."""

    given: Mapping[str, Given] = field(default_factory=dict)
    """By a symbol's name."""
    guards: tuple[Formula, ...] = ()
    arguments: tuple[Formula, ...] = ()
    """If there are any, the graph has a last input that holds their values."""
    counted: tuple[Symbol, ...] = ()
    """If there are any, the graph has a last output that holds their counts."""
    padded_inputs: frozenset[int] = frozenset()
    padded_outputs: Mapping[int, tuple[Formula, ...]] = field(default_factory=dict)
    asks: str | None = None
    """If set, the graph stops at this site. Its value is the only output, apart from the counts."""
    is_exact: bool = True
    """Whether nothing is padded, so that a failed check's message is fit for users."""

    def admits(self, given: Mapping[Given, int]) -> bool:
        """Whether sizes that are within the bounds also meet the guards."""
        return all(guard.value(lambda symbol: given[self.given[symbol.name]]) >= 0 for guard in self.guards)

    def argument(self, given: Mapping[Given, int]) -> Array:
        return np.array(self._values(self.arguments, given, ()), I32)

    def shapes(self, given: Mapping[Given, int], counts: Sequence[int] = ()) -> dict[int, Shape]:
        """The true shape of each padded output, by its position."""
        return {at: self._values(shape, given, counts) for at, shape in self.padded_outputs.items()}

    def outgrown(self, counts: Sequence[int]) -> dict[str, int]:
        """The counts that are above their capacities. All but the first may rest on data that it cut off."""
        return {symbol.name: int(n) for symbol, n in zip(self.counted, counts) if n > symbol.most}

    def _values(
        self, formulas: Sequence[Formula], given: Mapping[Given, int], counts: Sequence[int]
    ) -> Shape:
        values = {name: given[place] for name, place in self.given.items()}
        values.update((symbol.name, int(count)) for symbol, count in zip(self.counted, counts))
        return tuple([formula.value(lambda symbol: values[symbol.name]) for formula in formulas])
