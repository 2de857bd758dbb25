"""A bundle as a model. Only its comparison with stock TensorFlow needs TensorFlow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfbridge.cli.models.base import (
    Dataflow,
    Model,
    Placed,
    PlacedCluster,
    Runner,
    Selection,
    leaves,
    output_names,
)
from tfbridge.cli.models.locating import Location
from tfbridge.cli.stock import require_tensorflow
from tfbridge.errors import BridgeError, InputError, NotProfitable
from tfbridge.ir import Array, Shape, TensorType
from tfbridge.runtime import bundle
from tfbridge.runtime.options import Options
from tfbridge.runtime.planning import AwaitsData, plan
from tfbridge.translate import Port, Ref, host_ports, translate

NOT_COMPUTE = ("Const", "Identity", "IdentityN")


class BundleModel(Model):
    def __init__(self, location: Location, selection: Selection) -> None:
        selection.refuse(location, "signature", "tags", "outputs", "feeds")
        self.location, self.notes = location, list(location.notes)
        self._contents = contents = bundle.read(location.path)
        # Makes the checks that any caller's `load` would.
        bundle.Bundle(contents, backend="CPU")
        self._positions = sorted(position for _, position in leaves(contents.structure))
        self._weights = [contents.weights[port.name] for port in contents.subgraph.weights]
        self.inputs = [
            replace(p, name=name) for p, name in zip(contents.subgraph.inputs, contents.input_names)
        ]
        self.output_names = output_names(contents.structure)

    def dataflow(self) -> Dataflow:
        subgraph = self._contents.subgraph
        outputs = [subgraph.outputs[position] for position in self._positions]
        return Dataflow(list(subgraph.nodes), [port.name for port in subgraph.inputs], outputs)

    def shape_of(self, ref: Ref, input_types: Sequence[TensorType]) -> Shape | None:
        subgraph, needed = self._contents.subgraph, {ref.node}
        for node in reversed(subgraph.nodes):
            needed.update(source.node for source in node.inputs if node.name in needed)
        part = replace(subgraph, nodes=tuple(n for n in subgraph.nodes if n.name in needed), outputs=(ref,))
        weights = dict(enumerate(self._weights, len(input_types)))
        known = {port: weights[port] for port in host_ports(part) if port in weights}
        try:
            return translate(part, [*input_types, *map(TensorType.of, self._weights)], known).outputs[0].shape
        except (BridgeError, InputError):
            return None

    def place(self, arrays: Sequence[Array], options: Mapping[str, Any]) -> Placed:
        contents, subgraph = self._contents, self._contents.stateful_subgraph()
        held = (subgraph.inputs + subgraph.weights)[len(arrays) :]
        operands = [*arrays, *(contents.weights[port.name] for port in held)]
        ops = {node.name: node.op for node in contents.subgraph.nodes if node.op not in NOT_COMPUTE}
        parsed = Options.parse(dict(options), precision=contents.precision)
        known = {port: operands[port] for port in host_ports(subgraph)}
        types = list(map(TensorType.of, operands))
        try:
            cluster = PlacedCluster("bundle", ops, plan(subgraph, types, known, parsed, contents.allow_tf32))
        except (NotProfitable, AwaitsData) as error:
            cluster = PlacedCluster("bundle", ops, None, str(error))
        return Placed([cluster], [], [])

    def bridged(self, options: Mapping[str, Any]) -> Runner:
        loaded = bundle.Bundle(replace(self._contents, structure=self._positions), **options)
        return lambda arrays: loaded(*arrays)

    def stock(self, jit_compile: bool = False) -> Runner:
        require_tensorflow("A comparison with stock TensorFlow")
        from tfbridge.cli.models.rebuilding import stock_runner

        subgraph = replace(self._contents.subgraph, outputs=tuple(self.dataflow().outputs))
        return stock_runner(subgraph, self._weights, jit_compile=jit_compile)

    def export(self, path: Path, inputs: Sequence[Port], precision: str | None) -> None:
        contents = self._contents
        ports = tuple(replace(own, shape=given.shape) for own, given in zip(contents.subgraph.inputs, inputs))
        subgraph = replace(contents.subgraph, inputs=ports)
        bundle.write(path, replace(contents, subgraph=subgraph, precision=precision or contents.precision))
