"""Loops and branches. Each holds closed graphs, and passes them its operands.

The operands after the first are a graph's inputs and then its weights. Weights are the operands that follow
from the outer graph's weights alone. The node's own value means nothing: Results read what it gives.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from tfbridge.ir.graph import Graph, Node, Op, Value, require
from tfbridge.ir.sources import Check, Constant, Parameter
from tfbridge.ir.types import BOOL, I32, TensorType

TRUTH = TensorType(BOOL, ())
POSITION = TensorType(I32, ())


class Control(Op):
    """Compares by identity. Its repr is equal just where its graphs compute the same in the same way."""

    @property
    def graphs(self) -> tuple[Graph, ...]:
        raise NotImplementedError

    @property
    def result_types(self) -> list[TensorType]:
        raise NotImplementedError

    def with_graphs(self, graphs: Sequence[Graph]) -> Self:
        raise NotImplementedError

    @cached_property
    def has_checks(self) -> bool:
        return any(isinstance(node.op, Check) for graph in self.graphs for node in all_nodes(graph))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr([_structure(graph) for graph in self.graphs]).encode()).hexdigest()[:32]

    def _require_operands(self, operands: Sequence[TensorType]) -> None:
        for graph in self.graphs:
            ports = [value.type for value in (*graph.inputs, *graph.weights)]
            require(ports == list(operands), "the operands are the inputs and weights", ports, operands)


@dataclass(frozen=True, eq=False, repr=False)
class While(Control):
    """Runs `body` for as long as it says to go on. The first operand says whether to start.

    The body's first inputs are the carried values. Its outputs are their next values, which `updates` says
    too, and last whether to go on. The results are the carried values at the end.
    """

    body: Graph
    turns: int | None = None
    """If given, a loop that starts runs just so many turns, and nobody has to read whether to go on."""
    most_turns: int | None = None

    @property
    def carried(self) -> int:
        return len(self.body.outputs) - 1

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    @property
    def result_types(self) -> list[TensorType]:
        return [value.type for value in self.body.outputs[:-1]]

    def with_graphs(self, graphs: Sequence[Graph]) -> Self:
        return replace(self, body=graphs[0])

    def infer(self, starts: TensorType, *operands: TensorType) -> TensorType:
        goes_on = self.body.outputs[-1].type
        require(starts == goes_on == TRUTH, "a loop starts and goes on by a scalar bool", starts, goes_on)
        self._require_operands(operands)
        in_place = dict(self.body.updates) == {i: i for i in range(self.carried)}
        require(in_place, "a body updates each carried value", self.body.updates)
        require(self.result_types == list(operands[: self.carried]), "carried values keep their types")
        return TRUTH

    def __repr__(self) -> str:
        return f"While({self.digest}, turns={self.turns}, most_turns={self.most_turns})"


@dataclass(frozen=True, eq=False, repr=False)
class Case(Control):
    """Runs the branch that its first operand names, or the last one if that is out of range."""

    branches: tuple[Graph, ...]

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self.branches

    @property
    def result_types(self) -> list[TensorType]:
        return [value.type for value in self.branches[0].outputs]

    def with_graphs(self, graphs: Sequence[Graph]) -> Self:
        return replace(self, branches=tuple(graphs))

    def chosen(self, index: int) -> int:
        return index if 0 <= index < len(self.branches) else len(self.branches) - 1

    def infer(self, index: TensorType, *operands: TensorType) -> TensorType:
        require(index == POSITION, "Case chooses by an int32 scalar", index)
        self._require_operands(operands)
        for branch in self.branches:
            types = [value.type for value in branch.outputs]
            require(types == self.result_types, "branches give the same types", types, self.result_types)
            require(len(branch.weights) == len(self.branches[0].weights), "branches take the same weights")
        return TRUTH

    def __repr__(self) -> str:
        return f"Case({self.digest})"


@dataclass(frozen=True)
class Result(Op):
    """One of the results of its input, which is a While or a Case."""

    position: int
    type: TensorType

    def infer(self, control: TensorType) -> TensorType:
        return self.type

    def __repr__(self) -> str:
        return f"Result({self.position})"


def result_readers(graph: Graph) -> dict[Node, list[tuple[Value, int]]]:
    """For each While and Case of which something is read: its Result nodes, with their positions."""
    readers: dict[Node, list[tuple[Value, int]]] = {}
    for node in graph.nodes:
        if isinstance(node.op, Result):
            readers.setdefault(node.inputs[0], []).append((node, node.op.position))
    return readers


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The graph's nodes, each While and Case after those of its own graphs."""
    for node in graph.nodes:
        if isinstance(node.op, Control):
            for inner in node.op.graphs:
                yield from all_nodes(inner)
        yield node


def _structure(graph: Graph) -> object:
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    nodes = [
        (_identity(node.op), str(node.type), [numbers[value] for value in node.inputs])
        for node in graph.nodes
    ]
    return nodes, [[numbers[x] for x in group] for group in (graph.inputs, graph.weights, graph.outputs)]


def _identity(op: Op) -> object:
    if isinstance(op, Constant):
        return op.fingerprint
    return None if isinstance(op, Parameter) else op
