"""What a bundle holds, and the limits that it must keep to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tfbridge.ir import Array
from tfbridge.translate import Subgraph

VERSION = 2
"""The newest format. A bundle gets the oldest one that can hold it."""
MAX_HEADER_BYTES = 64 << 20
MAX_NODES = 200_000
MAX_NESTING = 16
MAX_RANK = 32


class BundleError(ValueError):
    """The file is not a bundle, is damaged, is from a newer tfbridge, or is beyond a limit."""


class Written(NamedTuple):
    """A weight that each call replaces with one of its outputs."""

    weight: str
    output: int


@dataclass(frozen=True, eq=False)
class Contents:
    subgraph: Subgraph
    input_names: tuple[str, ...]
    structure: Any
    """The outputs' positions in the subgraph, or None, in nested lists, tuples, named tuples and dicts."""
    weights: Mapping[str, Array]
    """By the names of `subgraph.weights`. A tool may leave some out of the file and supply them later."""
    allow_tf32: bool = False
    precision: str | None = None
    variables: Mapping[str, Written] = field(default_factory=dict)
    """By the names that the user knows them by."""

    @property
    def version(self) -> int:
        return 2 if self.variables else 1

    def stateful_subgraph(self) -> Subgraph:
        """The subgraph as it runs: the variables are state, and follow the other inputs in order."""
        weights = {port.name: port for port in self.subgraph.weights}
        state = tuple(weights.pop(written.weight) for written in self.variables.values())
        return replace(
            self.subgraph,
            inputs=self.subgraph.inputs + state,
            weights=tuple(weights.values()),
            updates={output: weight for weight, output in self.variables.values()},
        )
