"""The meaning of a graph, computed with NumPy."""

from collections.abc import Callable, Collection, Sequence
from weakref import WeakValueDictionary

import numpy as np

from tfbridge.errors import InputError
from tfbridge.interruption import interruptible
from tfbridge.ir.control import Case, Control, Result, While, result_readers
from tfbridge.ir.graph import Graph, Node, Value
from tfbridge.ir.positions import DynamicUpdate
from tfbridge.ir.sources import Check, Parameter
from tfbridge.ir.types import Array


def evaluate_node(node: Node, inputs: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):
        result = np.asarray(node.op.evaluate(*inputs))
    if isinstance(node.op, Check) and not result:
        raise InputError(node.op.message(*inputs[1:]))
    return result


def evaluate(graph: Graph, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> list[Array]:
    """The graph's outputs. They may be views of inputs, of constants or of each other."""
    return _Evaluation().run(graph, [*inputs, *weights])


class _Evaluation:
    """Drops each array after its last use, so that an update can see that it may write in place."""

    def __init__(self) -> None:
        self._steps: dict[Graph, list[tuple[Node, set[Value]]]] = {}
        self._readers: dict[Node, list[tuple[Value, int]]] = {}
        self._held: list[Collection[Array]] = []
        """All arrays that are still to be read, by each graph and loop that is under way."""
        self._copies: WeakValueDictionary[int, Array] = WeakValueDictionary()
        """What updates have made. Any other memory may be the caller's or a constant's."""

    def run(self, graph: Graph, arguments: list[Array]) -> list[Array]:
        """Empties `arguments`."""
        arrays = dict(zip([*graph.inputs, *graph.weights], arguments, strict=True))
        arguments.clear()
        self._held.append(arrays.values())
        if graph not in self._steps:
            self._steps[graph] = _steps(graph)
            self._readers.update(result_readers(graph))
        for node, dying in self._steps[graph]:
            operands = [arrays[value] for value in node.inputs]
            for value in dying:
                del arrays[value]
            if isinstance(node.op, Control):
                results = self._results(node.op, operands)
                arrays.update((reader, results[at]) for reader, at in self._readers.get(node, ()))
            elif isinstance(node.op, DynamicUpdate):
                arrays[node] = node.op.overwrite(self._writable(operands[0]), *operands[1:])
            else:
                arrays[node] = evaluate_node(node, operands)
        self._held.pop()
        return [arrays[value] for value in graph.outputs]

    def _results(self, op: Control, operands: list[Array]) -> list[Array]:
        first = operands.pop(0)
        if isinstance(op, Case):
            return self.run(op.branches[op.chosen(int(first))], operands)
        assert isinstance(op, While)
        carried, invariants, goes_on = operands[: op.carried], operands[op.carried :], first
        self._held.append(invariants)
        with interruptible() as raise_if_interrupted:
            while goes_on:
                raise_if_interrupted()
                *carried, goes_on = self.run(op.body, carried + invariants)
        self._held.pop()
        return carried

    def _writable(self, x: Array) -> Array:
        ours = id(x if x.base is None else x.base) in self._copies and x.flags.writeable
        if ours and not any(np.may_share_memory(x, other) for held in self._held for other in held):
            return x
        copy = x.copy()
        self._copies[id(copy)] = copy
        return copy


def _steps(graph: Graph) -> list[tuple[Node, set[Value]]]:
    """Each node that computes something, with the operands that nothing needs after it."""
    nodes = [node for node in graph.nodes if not isinstance(node.op, Parameter | Result)]
    last_user = {value: node for node in nodes for value in node.inputs}
    outputs = set(graph.outputs)
    return [(node, {x for x in node.inputs if last_user[x] is node} - outputs) for node in nodes]


def constant_value(
    value: Value, known: dict[Value, Array | None], affords: Callable[[Node], bool] = lambda node: True
) -> Array | None:
    """The array of a value that depends on no parameter, or None. `known` remembers answers between calls.

    A node that `affords` refuses counts as unknown, and so does a loop or a choice of branch.
    """
    pending = [value]
    while pending:
        node = pending[-1]
        inputs = [known.get(operand) for operand in node.inputs if operand in known]
        if node in known:
            pending.pop()
        elif isinstance(node.op, Parameter | Control) or any(array is None for array in inputs):
            known[node] = None
        elif len(inputs) == len(node.inputs):
            arrays = [array for array in inputs if array is not None]
            known[node] = evaluate_node(node, arrays) if affords(node) else None
        else:
            pending.extend(operand for operand in node.inputs if operand not in known)
    return known[value]
