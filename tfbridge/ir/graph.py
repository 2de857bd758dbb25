"""Ops, nodes, values and graphs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tfbridge.ir.types import Array, DType, Shape, TensorType


class InvalidIR(Exception):
    """A translator or a pass built something that the IR forbids: a bug in tfbridge, never in the model."""


def require(condition: bool, rule: str, *seen: object) -> None:
    if not condition:
        raise InvalidIR(f"{rule}; got {', '.join(map(str, seen))}")


class Op:
    """What a node does. Ops are frozen and compare by value; each owns its shape rule and NumPy meaning."""

    def infer(self, *inputs: Any) -> TensorType:
        """The result's type, from the inputs' types."""
        raise NotImplementedError

    def evaluate(self, *inputs: Any) -> Array:
        """The result, from the inputs' arrays. It may be a view of an input."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    """One use of an op, and the tensor that it yields. Nodes compare by identity."""

    op: Op
    inputs: tuple["Node", ...]
    type: TensorType
    origins: tuple[str, ...] = ()
    """Names of the TF nodes that this one came from."""

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def size(self) -> int:
        return self.type.size

    def __repr__(self) -> str:
        return f"<{self.op}: {self.type}>"


Value = Node
"""Every node yields one tensor, so a node stands for its own result."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in topological order, parameters included.

    A call passes `inputs`, which change every time, and `weights`, which seldom do.
    """

    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    weights: list[Value] = field(default_factory=list)
    updates: Mapping[int, int] = field(default_factory=dict)
    """By an output's position, that of the input whose place it takes. The graph's meaning stays pure."""

    def users(self) -> dict[Value, list[Node]]:
        """The nodes that read each value, once per read. Being an output is not a use."""
        users: dict[Value, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for value in node.inputs:
                users[value].append(node)
        return users


def merge_origins(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))
