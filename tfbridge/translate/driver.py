"""Turns a subgraph and the types of its inputs into IR, one translator call per node."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfbridge.errors import ShapeError, UnsupportedError
from tfbridge.ir import Array, Builder, Graph, TensorType, Value, constant_value
from tfbridge.translate.host_values import needed_ports
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import Ref, Subgraph, TFNode
from tfbridge.translate.registry import REGISTRY, refusal


class Translation(Builder):
    """The builder that translators get. It also evaluates shape arithmetic and inlines subgraphs."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[Value, Array | None] = {}

    def known(self, value: Value) -> Array | None:
        """The value's elements, if they follow from shapes and constants alone."""
        return constant_value(value, self._known)

    def inline(self, subgraph: Subgraph, arguments: Sequence[Any]) -> list[Any]:
        """Translate the subgraph's nodes, given its inputs and then its weights, and return its outputs."""
        ports = subgraph.inputs + subgraph.weights
        values = {Ref(port.name): argument for port, argument in zip(ports, arguments, strict=True)}
        outer = self.origins
        for node in subgraph.nodes:
            self.origins = (node.name,)
            results = self._translate(node, [values[ref] for ref in node.inputs])
            values.update((Ref(node.name, number), result) for number, result in enumerate(results))
        self.origins = outer
        return [values[ref] for ref in subgraph.outputs]

    def _translate(self, node: TFNode, operands: Sequence[Any]) -> Sequence[Any]:
        if reason := refusal(node):
            raise UnsupportedError(f"{node.op} '{node.name}': {reason}.")
        registration = REGISTRY[node.op]
        named = list(zip(registration.input_names(len(operands)), operands, strict=True))
        arguments: dict[str, Any] = {registration.variadic: []} if registration.variadic else {}
        for name, operand in named:
            argument = self._on_host(node, name, operand) if name in registration.host_inputs else operand
            if name == registration.variadic:
                arguments[name].append(argument)
            else:
                arguments[name] = argument
        attrs = {**node.attrs, "node": node}
        arguments.update((name, attrs[name]) for name in registration.attrs if name in attrs)
        try:
            results = registration.translator(self, **arguments)
        except Mismatch as mismatch:
            listed = [(name, x.dtype, x.shape) for name, x in named if isinstance(x, Value)]
            raise ShapeError(mismatch.describe(node, listed)) from None
        return results if isinstance(results, list | tuple) else [results]

    def _on_host(self, node: TFNode, name: str, operand: Value) -> Array:
        array = self.known(operand)
        if array is None:
            raise UnsupportedError(
                f"{node.op} '{node.name}': its input '{name}' is not known before the run."
            )
        return array


def host_ports(subgraph: Subgraph) -> frozenset[int]:
    """The positions, among inputs and then weights, of the tensors whose values translation needs."""
    return frozenset(needed_ports(subgraph))


def translate(subgraph: Subgraph, types: Sequence[TensorType], host_values: Mapping[int, Array]) -> Graph:
    """The IR for one signature: the types of the inputs and then the weights, and the `host_ports` values."""
    b = Translation()
    ports = subgraph.inputs + subgraph.weights
    parameters = [b.parameter(port.name, type) for port, type in zip(ports, types, strict=True)]
    arguments = [b.constant(host_values[i]) if i in host_values else p for i, p in enumerate(parameters)]
    outputs = b.inline(subgraph, arguments)
    return b.finish(parameters[: len(subgraph.inputs)], outputs, parameters[len(subgraph.inputs) :])
