"""What a rewrite needs to be true of the weights' values, which the passes cannot see.

A rewrite states an Assumption and asks a Judge. If the judge says no, the model's own form stays.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfbridge.ir import Array, Graph, Value, evaluate
from tfbridge.passes.partition.weight_work import structural_keys


@dataclass(frozen=True, eq=False)
class Assumption:
    operands: Graph
    """Work on weights alone."""
    sources: tuple[int, ...]
    """The positions that its weights have in the whole graph."""
    condition: Callable[..., bool]
    """Takes the outputs of `operands`. Its repr must tell it from any other condition."""

    @classmethod
    def about(
        cls, values: Sequence[Value], positions: Mapping[Value, int], condition: Callable[..., bool]
    ) -> "Assumption":
        """`values` depend on weights alone, and `positions` numbers the graph's weights."""
        nodes = _in_order(values)
        weights = [node for node in nodes if node in positions]
        return cls(Graph(nodes, [], list(values), weights), tuple(positions[w] for w in weights), condition)

    @cached_property
    def key(self) -> bytes:
        """Equal just where the same is assumed of weights in the same positions."""
        return repr((self.condition, self.sources, structural_keys(self.operands))).encode()

    def holds(self, sources: Sequence[Array]) -> bool:
        with np.errstate(all="ignore"):
            return self.condition(*evaluate(self.operands, [], sources))


Judge = Callable[[Assumption], bool]


def trust_weights(assumption: Assumption) -> bool:
    """The judge of a plan that is made without the weights' values. Constants are still looked at."""
    return bool(assumption.sources) or assumption.holds([])


def _in_order(values: Sequence[Value]) -> list[Value]:
    """The values and all that they are made from, each after its inputs."""
    ordered: dict[Value, None] = {}
    pending = list(values)
    while pending:
        missing = [value for value in pending[-1].inputs if value not in ordered]
        if missing:
            pending += missing
        else:
            ordered[pending.pop()] = None
    return list(ordered)
