"""Finds the carried integers that depend on no tensor, and works out their values for many turns at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfbridge.ir import Array, Broadcast, Cast, Constant, Elementwise, Graph, Node, Reshape, Value, While
from tfbridge.ir.types import BOOL, INTEGERS

MOST_CORRECTIONS = 4


class Turns(NamedTuple):
    """Some turns in a row, all of which are due."""

    length: int
    values: list[Array]
    """Each counter before each turn, and after the last."""
    goes_on: bool


@dataclass(frozen=True, eq=False)
class Counters:
    carried: Sequence[int]
    invariants: Sequence[int]
    """Both are positions among the loop's operands after the first."""
    graph: Graph
    """From those to the counters' next values, and last whether to go on, unless `turns` says that."""
    turns: int | None

    def next_turns(self, given: Sequence[Array], most: int) -> Turns:
        """At least one turn, and seldom fewer than `most` unless the loop ends.

        Each counter is guessed to keep its first step, and is then corrected from the guesses for the turn
        before. All is right up to the first turn that a correction changes.
        """
        first, fixed = given[: len(self.carried)], given[len(self.carried) :]
        values = [_line(x, y, most + 1) for x, y in zip(first, self._evaluate(given, 1))]
        for _ in range(MOST_CORRECTIONS):
            following = self._evaluate([*(x[:-1] for x in values), *fixed], most)
            wrong = np.zeros(most, bool)
            for guess, value in zip(values, following):
                wrong |= guess[1:] != value
                guess[1:] = value
            stops = ~following[-1] if self.turns is None else np.zeros(most, bool)
            last = int(np.argmax(ends)) if (ends := wrong | stops).any() else most - 1
            if stops[last] or last == most - 1:
                break
        return Turns(last + 1, [x[: last + 2] for x in values], not stops[last])

    def _evaluate(self, given: Sequence[Array], length: int) -> list[Array]:
        arrays = dict(zip(self.graph.inputs, given, strict=True))
        with np.errstate(all="ignore"):
            for node in self.graph.nodes:
                if isinstance(node.op, Reshape | Broadcast):
                    arrays[node] = arrays[node.inputs[0]]
                elif node not in arrays:
                    operands = np.broadcast_arrays(*(arrays[x] for x in node.inputs))
                    arrays[node] = np.reshape(node.op.evaluate(*operands), -1)
        return [np.broadcast_to(arrays[x], length) for x in self.graph.outputs]


def _line(first: Array, second: Array, length: int) -> Array:
    start, following = first.astype(np.int64), second.astype(np.int64)
    return (start + (following - start) * np.arange(length)).astype(first.dtype)


def counters_of(loop: While) -> Counters | None:
    """None, unless the host can tell by them how many turns the loop takes."""
    body = loop.body
    ports = [*body.inputs, *body.weights]
    carried = [at for at in range(loop.carried) if _is_integer(ports[at])]
    invariants = [at for at in range(loop.carried, len(ports)) if _is_integer(ports[at])]
    while True:
        known = {ports[at] for at in carried + invariants}
        known.update(node for node in body.nodes if _follows(node, known))
        if len(closed := [at for at in carried if body.outputs[at] in known]) == len(carried):
            break
        carried = closed
    outputs = [body.outputs[at] for at in carried] + body.outputs[-1:] * (loop.turns is None)
    if not known.issuperset(outputs):
        return None
    needed = set(outputs)
    for node in reversed(body.nodes):
        needed.update(node.inputs if node in needed else ())
    invariants = [at for at in invariants if ports[at] in needed]
    nodes = [node for node in body.nodes if node in needed]
    return Counters(
        carried, invariants, Graph(nodes, [ports[at] for at in carried + invariants], outputs), loop.turns
    )


def _is_integer(value: Value) -> bool:
    """Floats stay on the device, which may round otherwise."""
    return value.size == 1 and (value.dtype in INTEGERS or value.dtype == BOOL)


def _follows(node: Node, known: set[Value]) -> bool:
    simple = isinstance(node.op, Elementwise | Cast | Reshape | Broadcast | Constant)
    return simple and _is_integer(node) and known.issuperset(node.inputs)
