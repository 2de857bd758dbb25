"""Finds the shapes, and where needed the values, of the tensors that enter clusters."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode
from tfbridge.bridge.graph.library import FunctionLibrary, bare, define_bodies
from tfbridge.bridge.graph.nodes import to_dtype
from tfbridge.bridge.graph.shapes import declared_shape
from tfbridge.bridge.native.private import without_grappler
from tfbridge.ir import Array, TensorType
from tfbridge.translate import ForeignType, Ref

_READ_ONLY = kinds.VARIABLE_READS | {"Identity", "LookupTableFindV2", "LookupTableSizeV2", "ResourceGather"}


class Probe:
    """Trusts the shapes that TensorFlow inferred, and runs a part of the model where there are none.

    Nothing that could change a variable, a table or an iterator is ever run.
    """

    def __init__(self, graph: ProtoGraph, library: FunctionLibrary, placeholders: Mapping[str, Any]) -> None:
        """`placeholders` gives a tensor, a variable or a TensorSpec for each that it can."""
        self._graph, self._library, self._placeholders = graph, library, placeholders
        self.types: dict[Ref, TensorType] = {}
        self.values: dict[Ref, Array] = {}

    def find(self, types: Collection[Ref], values: Collection[Ref]) -> None:
        """Fill in `types` and `values` as far as they can be found."""
        for ref in types:
            if ref not in self.types and (declared := self._declared(self._graph.origin(ref))):
                self.types[ref] = declared
        wanted = [
            ref
            for ref in dict.fromkeys(types)
            if ref not in self.types or (ref in values and ref not in self.values)
        ]
        for ref, array in zip(wanted, self._run(wanted) if wanted else []):
            self.types[ref], self.values[ref] = TensorType.of(array), array

    def _declared(self, ref: Ref) -> TensorType | None:
        node = self._graph.nodes[ref.node]
        holder = self._graph.origin(node.inputs[0]).node if node.op == "ReadVariableOp" else node.name
        known = self._placeholders.get(holder)
        if known is not None and known.dtype != tf.resource:
            shape = None if known.shape.rank is None else tuple(known.shape)
        else:
            shape = declared_shape(self._graph, ref)
        types = node.output_types()
        if (
            shape is None
            or None in shape
            or not types
            or isinstance(dtype := to_dtype(types[ref.output]), ForeignType)
        ):
            return None
        return TensorType(dtype, tuple(size or 0 for size in shape))

    def _calls_library(self, node: ProtoNode) -> bool:
        if node.bodies:
            return any(self._calls_library(inner) for body in node.bodies for inner in body.nodes.values())
        return node.op in self._library.declared or any(
            a.func.name or a.list.func for a in node.attr.values()
        )

    def _run(self, refs: list[Ref]) -> list[Array]:
        """The values of `refs`, or none if TensorFlow cannot compute them harmlessly."""
        part = ProtoGraph.of(map(_without_effect, self._graph.nodes.values()), (ref.node for ref in refs))
        part.prune()
        feeds = [node.name for node in part.having(("Placeholder",))]
        if any(map(_may_write, part.nodes.values())) or not self._placeholders.keys() >= set(feeds):
            return []
        graph_def = GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
        functions: dict[str, FunctionDef] = {}
        for node in part.nodes.values():
            define_bodies(bare(node), functions).write(graph_def.node.add())
        # TensorFlow refuses a function that it has loaded when it comes back with shapes added, even unused.
        if any(map(self._calls_library, part.nodes.values())):
            functions |= self._library.declared
        graph_def.library.function.extend(functions.values())
        try:
            imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=""), [])
            function = imported.prune([f"{name}:0" for name in feeds], [f"{r.node}:{r.output}" for r in refs])
            # The plugin may be on, and this run is not the user's.
            with without_grappler():
                results = function(*(_example(self._placeholders[name]) for name in feeds))
            return [np.asarray(x.numpy()) for x in results]
        except (tf.errors.OpError, ValueError):
            return []


def _without_effect(node: ProtoNode) -> ProtoNode:
    """A write, a print or an Assert has no output, so nothing but the order of other nodes needs it."""
    if node.is_stateful and not node.output_types():
        return ProtoNode(node.name, "NoOp", controls=node.controls)
    return node


def _may_write(node: ProtoNode) -> bool:
    return RESOURCE in node.input_types() and node.op not in _READ_ONLY


def _example(known: Any) -> Any:
    if isinstance(known, tf.TensorSpec):
        return tf.zeros(known.shape, known.dtype)
    return getattr(known, "handle", known)
