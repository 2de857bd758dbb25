"""Turns a graph's Checks into outputs, so that no backend has to stop in the middle of a run."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from tfbridge.errors import InputError, UnsupportedError
from tfbridge.ir import Array, Builder, Check, Fn, Graph, Node
from tfbridge.passes.engine.dead_code import remove_dead_code
from tfbridge.passes.loops.checks import lift_checks
from tfbridge.passes.loops.pruning import prune
from tfbridge.translate.sizes.sizing import BROKEN_GUARD


class Checks:
    """A call computes only whether all hold. The values for a message are computed once one has failed."""

    def __init__(self, graph: Graph) -> None:
        self._graph = lift_checks(graph)
        self._nodes = [node for node in self._graph.nodes if isinstance(node.op, Check)]

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def with_verdict(self) -> Graph:
        """The graph without Checks. If it had any, a last output says whether they all hold."""
        if not self._nodes:
            return self._graph
        b = Builder()
        verdict = functools.reduce(
            functools.partial(b.apply, Fn.AND), dict.fromkeys(n.inputs[0] for n in self._nodes)
        )
        return self._giving([*self._graph.outputs, verdict], b.nodes)

    def details(self) -> Graph:
        """A graph of the same inputs and weights, whose outputs `failure` reads."""
        return replace(self._giving([value for node in self._nodes for value in node.inputs]), updates={})

    def last_output(self) -> Graph:
        """A graph of the same inputs and weights that gives nothing else."""
        return replace(self._giving(self._graph.outputs[-1:]), updates={})

    def failure(self, details: Sequence[Array]) -> InputError | UnsupportedError:
        remaining = iter(details)
        for node in self._nodes:
            holds, *values = (next(remaining) for _ in node.inputs)
            if not holds:
                assert isinstance(node.op, Check)
                message = node.op.message(*values)
                return UnsupportedError(message) if message == BROKEN_GUARD else InputError(message)
        return InputError("A check of the model's failed, but held when it was run again.")

    def _giving(self, outputs: list[Node], added: Sequence[Node] = ()) -> Graph:
        nodes = [node for node in self._graph.nodes if not isinstance(node.op, Check)]
        return prune(remove_dead_code(replace(self._graph, nodes=[*nodes, *added], outputs=outputs)))
