"""A model that TensorFlow has loaded, as one concrete function."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import tensorflow as tf

import tfbridge
from tfbridge.bridge.cluster.clustering import place
from tfbridge.bridge.explain.probing import Probe
from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph
from tfbridge.bridge.graph.nodes import to_dtype, to_shape
from tfbridge.bridge.graph.subgraphs import to_plain
from tfbridge.bridge.models import tracing
from tfbridge.bridge.state import state
from tfbridge.cli.command import CommandError
from tfbridge.cli.models.base import (
    Dataflow,
    Model,
    Placed,
    PlacedCluster,
    PlacedFallback,
    Runner,
    output_names,
)
from tfbridge.cli.models.locating import Location
from tfbridge.cli.models.running import refusals, runner
from tfbridge.errors import UnsupportedError
from tfbridge.ir import Array, Shape, TensorType
from tfbridge.runtime.options import Options
from tfbridge.translate import Port, Ref, TFNode


class FunctionModel(Model):
    def __init__(self, location: Location, concrete: Any, owner: object = None) -> None:
        """`owner` keeps the function's variables and tables alive."""
        self.location, self.notes = location, list(location.notes)
        self._concrete, self._owner = concrete, owner
        self.traced = tracing.trace(concrete, None)
        placeholders = (self.traced.graph.nodes[name] for name in self.traced.graph.arguments)
        self.inputs = [
            Port(name, to_dtype(node.attr["dtype"].type), to_shape(node.get("shape").shape))
            for name, node in zip(self.traced.input_names, placeholders)
        ]
        self.output_names = output_names(self.traced.structure)

    @cached_property
    def normalized(self) -> ProtoGraph:
        """Its nodes have the names that reports use."""
        traced = self.traced
        return place(traced.graph, traced.library, Options(), state.ops_left_alone(), inline_all=True).graph

    def dataflow(self) -> Dataflow:
        graph = self.normalized
        nodes = [
            to_plain(node, graph.nodes)
            if node.bodies or kinds.is_small_constant(node) or node.op.startswith("ParseExample")
            else TFNode(node.name, node.op, node.inputs)
            for node in graph.ordered()
        ]
        inner = (node for function in self.traced.library.declared.values() for node in function.node_def)
        ops = frozenset(node.op for node in (*nodes, *inner))
        return Dataflow(nodes, list(graph.arguments), list(graph.results), ops)

    def shape_of(self, ref: Ref, input_types: Sequence[TensorType]) -> Shape | None:
        specs = (tf.TensorSpec(type.shape, tf.as_dtype(type.dtype)) for type in input_types)
        known = dict(zip(self.normalized.arguments, specs)) | dict(self.traced.captures)
        probe = Probe(self.normalized, self.traced.library, known)
        probe.find([ref], ())
        return probe.types[ref].shape if ref in probe.types else None

    def place(self, arrays: Sequence[Array], options: Mapping[str, Any]) -> Placed:
        report = tfbridge.explain(self._concrete, *arrays, **options)
        return Placed(
            [PlacedCluster(c.name, dict(zip(c.nodes, c.ops)), c.plan, c.problem) for c in report.clusters],
            [
                PlacedFallback(each.node, each.op, each.reason, each.bytes_crossing)
                for each in report.fallbacks
            ],
            report.notes,
        )

    def bridged(self, options: Mapping[str, Any]) -> Runner:
        return runner(tfbridge.function(self._function(self.inputs), **options))

    def stock(self, jit_compile: bool = False) -> Runner:
        return runner(self._function(self.inputs, jit_compile or None))

    def repeatable(self, run: Runner) -> Runner:
        def run_and_restore(arrays: Sequence[Array]) -> list[Array]:
            # A read shares the variable's memory until it is written, so this copies no weights.
            saved = [(variable, variable.read_value()) for variable in self._concrete.variables]
            try:
                return run(arrays)
            finally:
                for variable, value in saved:
                    variable.assign(value)

        return run_and_restore

    def export(self, path: Path, inputs: Sequence[Port], precision: str | None) -> None:
        with refusals():
            narrowed = list(inputs) != self.inputs
            concrete = self._function(inputs).get_concrete_function() if narrowed else self._concrete
        try:
            tfbridge.export(concrete, path, precision=precision)
        except UnsupportedError as error:
            raise CommandError(str(error).replace("inputs= and outputs=", "--feeds and --outputs")) from None

    def _function(self, inputs: Sequence[Port], jit_compile: bool | None = None) -> Any:
        """A tf.function that takes the inputs by position."""

        def model(*tensors: Any) -> Any:
            args, kwargs = tf.nest.pack_sequence_as(self._concrete.structured_input_signature, list(tensors))
            return self._concrete(*args, **kwargs)

        return tf.function(model, list(map(to_spec, inputs)), autograph=False, jit_compile=jit_compile)


def to_spec(port: Port) -> Any:
    return tf.TensorSpec(port.shape, tf.as_dtype(port.dtype.name), port.name)
