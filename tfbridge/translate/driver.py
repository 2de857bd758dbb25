"""Turns a subgraph and the types of its inputs into IR, one translator call per node."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tfbridge.errors import ShapeError, UnsupportedError
from tfbridge.ir import (
    Array,
    Check,
    Combine,
    Constant,
    Elementwise,
    Fn,
    InvalidIR,
    Op,
    Reshape,
    Scatter,
    Value,
    constant_value,
)
from tfbridge.translate.control.drafts import DraftingBuilder
from tfbridge.translate.mismatch import ListedOperand, Mismatch, name_node
from tfbridge.translate.nodes import Ref, Subgraph, TFNode
from tfbridge.translate.registry import REGISTRY, refusal
from tfbridge.translate.sizes import Sizing, bounds, is_padded
from tfbridge.translate.sizes.rules import sizes_among

MAX_FOLDED_ELEMENTS = 1 << 20
"""Translation computes no larger tensor, whatever a model asks for."""
MAX_FOLDED_IN_ALL = 1 << 25


class Translation(DraftingBuilder):
    """The builder that translators get. It also evaluates shape arithmetic and inlines subgraphs."""

    def __init__(self, sizing: Sizing | None = None) -> None:
        super().__init__(sizing)
        self._known: dict[Value, Array | None] = {}
        self._folded = 0
        self._node = TFNode("", "NoOp")
        self._operands: Sequence[Any] = ()
        self.state: set[Value] = set()
        """The inputs that the subgraph updates, and what scatters, reshapes and choices make of them."""

    def emit(self, op: Op, *inputs: Value) -> Value:
        node = super().emit(op, *inputs)
        if self.state:
            tables = inputs[:1] if isinstance(op, Reshape | Scatter) else ()
            if not self.state.isdisjoint(inputs[1:] if op == Elementwise(Fn.SELECT) else tables):
                self.state.add(node)
        return node

    def known(self, value: Value) -> Array | None:
        """The value's elements, if they follow from shapes and constants alone."""
        return None if is_padded(*value.shape) else constant_value(value, self._known, self._affords)

    def _affords(self, node: Value) -> bool:
        if isinstance(node.op, Constant):
            return True
        size = math.prod(bounds(node.shape))
        if size > MAX_FOLDED_ELEMENTS or self._folded + size > MAX_FOLDED_IN_ALL:
            return False
        self._folded += size
        return True

    def inline(self, subgraph: Subgraph, arguments: Sequence[Any]) -> list[Any]:
        """Translate the subgraph's nodes, given its inputs and then its weights, and return its outputs."""
        ports = subgraph.inputs + subgraph.weights
        values = {Ref(port.name): argument for port, argument in zip(ports, arguments, strict=True)}
        outer = self.origins
        for node in subgraph.nodes:
            self.origins = (node.name,)
            results = self.translate_node(node, [values[ref] for ref in node.inputs])
            values.update((Ref(node.name, number), result) for number, result in enumerate(results))
        self.origins = outer
        return [values[ref] for ref in subgraph.outputs]

    def require(self, holds: Value, before: str, detail: Value | None = None, after: str = "") -> None:
        """Fail the call unless all of `holds` is true. The rule is two texts with `detail` between them.

        The run checks it only if the answer is not known by now.
        """
        holds = self.reduce(Combine.MIN, holds, range(holds.rank), keep_dims=False)
        verdict = self.known(holds)
        if verdict is None:
            heading = name_node(self._node)
            rest = Mismatch(after).describe(self._node, self._listed()).removeprefix(heading)
            if detail is None:
                self.emit(Check((heading + before + rest,)), holds)
            else:
                self.emit(Check((heading + before, rest)), holds, detail)
        elif not verdict:
            raise Mismatch(f"{before}{'' if detail is None else self.known(detail)}{after}")

    def translate_node(self, node: TFNode, operands: Sequence[Any]) -> Sequence[Any]:
        if reason := refusal(node):
            raise UnsupportedError(f"{name_node(node)}{reason}.")
        registration = REGISTRY[node.op]
        arguments: dict[str, Any] = {name: [] for name in registration.variadic}
        for name, operand in zip(registration.input_names(len(operands)), operands, strict=True):
            is_moving = name in registration.positions and self.known(operand) is None
            on_host = name in registration.host_inputs and not is_moving
            argument = self._on_host(node, name, operand) if on_host else operand
            if name in registration.variadic:
                arguments[name].append(argument)
            else:
                arguments[name] = argument
        attrs = {**node.attrs, "node": node}
        arguments.update((name, attrs[name]) for name in registration.attrs if name in attrs)
        outer = self._node, self._operands
        self._node, self._operands = node, operands
        try:
            results = registration.translator(self, **arguments)
        except (Mismatch, InvalidIR, AttributeError, TypeError, ValueError) as error:
            # Only exact sizes can tell whether the fault is the model's, and word it.
            read = [
                x.tolist()
                for x in _flat(arguments.values())
                if isinstance(x, np.ndarray) and x.dtype == object
            ]
            if sizes := [*self.sizes_behind(operands), *sizes_among(read)]:
                raise self.ledger.needs_exact(size.formula for size in sizes) from error
            if isinstance(error, Mismatch):
                raise ShapeError(error.describe(node, self._listed())) from None
            raise
        finally:
            self._node, self._operands = outer
        if self.ledger.device_guards:
            self.settle_guards()
        return results if isinstance(results, list | tuple) else [results]

    def _listed(self) -> list[ListedOperand]:
        """The operands of the node being translated, as its error shows them."""
        registration = REGISTRY[self._node.op]
        names = registration.input_names(len(self._operands))
        first = {name: names.index(name) for name in registration.variadic if name in names}
        return [
            ListedOperand(
                f"{name}[{position - first[name]}]" if name in first else name,
                x.type,
                self.known(x) if name in registration.host_inputs else None,
            )
            for position, (name, x) in enumerate(zip(names, self._operands))
            if isinstance(x, Value)
        ]

    def _on_host(self, node: TFNode, name: str, operand: Value) -> Array:
        return self.on_host(operand)


def _flat(arguments: Iterable[Any]) -> list[Any]:
    return [x for each in arguments for x in (each if isinstance(each, list) else [each])]
