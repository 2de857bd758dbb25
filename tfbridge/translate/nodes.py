"""TensorFlow's graph as plain records, which need no TensorFlow to read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfbridge.ir import DType


class Ref(NamedTuple):
    """One output of a node. An input or a weight of a subgraph is output 0 of its name."""

    node: str
    output: int = 0


@dataclass(frozen=True)
class ForeignType:
    """A TensorFlow dtype that the IR does not have, such as string or resource."""

    name: str


@dataclass(frozen=True, eq=False)
class TFNode:
    """A node with every attribute present, defaults too.

    An attribute is a bool, int, float, str, NumPy dtype, ForeignType, NumPy array or Subgraph, or a tuple
    of them. A shape is a tuple with None for an unknown size, or None for an unknown rank.
    """

    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Port:
    """A tensor that enters a subgraph. `shape` is None for an unknown rank."""

    name: str
    dtype: DType | ForeignType
    shape: tuple[int | None, ...] | None = None


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A cluster, or the body of a loop or branch: nodes in topological order.

    Every node is translated, used or not, so that an Assert needs no control edge.
    """

    inputs: tuple[Port, ...]
    nodes: tuple[TFNode, ...]
    outputs: tuple[Ref, ...]
    weights: tuple[Port, ...] = ()
    updates: Mapping[int, str] = field(default_factory=dict)
    """By an output's position, the name of the input whose place it takes. Such an input is state."""

    def updated_ports(self) -> dict[int, int]:
        """`updates`, with each input's position for its name."""
        positions = {port.name: position for position, port in enumerate(self.inputs)}
        for output, name in self.updates.items():
            if name not in positions or output not in range(len(self.outputs)):
                raise ValueError(f"An update must pair an output with an input, not {output} with {name!r}.")
        if len(set(self.updates.values())) < len(self.updates):
            raise ValueError(f"An input may have only one update, but these are {dict(self.updates)}.")
        return {output: positions[name] for output, name in self.updates.items()}
