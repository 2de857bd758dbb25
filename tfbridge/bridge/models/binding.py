"""Makes a function of a part of a graph, and binds its variables and tables."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, ProtoNode, alias, placeholder
from tfbridge.bridge.graph.graph_defs import rename_functions
from tfbridge.bridge.graph.library import bare
from tfbridge.bridge.graph.nodes import parse_input, to_shape
from tfbridge.bridge.models import tracing
from tfbridge.translate import Ref

Restore = Callable[[Any], None]
"""Imports a graph into the default one, and gives its variables and tables their values in a Session."""

VARIABLES = kinds.REFERENCE_VARIABLES | {"VarHandleOp"}
TABLES = ("HashTableV2", "MutableHashTableV2")
_WITHOUT_REFERENCE = {"RefSwitch": "Switch", "RefEnter": "Enter", "AssignAdd": "Add", "AssignSub": "Sub"}
"""An update on the way to the outputs, as in an old batch norm, gives its value and keeps nothing."""
_OLDEST_WITH_SCALAR_PLACEHOLDERS = 22


def standalone(part: tracing.Traced) -> tracing.Traced:
    """Give each input of a cut the shape of the tensor that it replaces, and drop what was cut off."""
    graph = part.graph
    for argument, name in zip(graph.arguments, part.input_names):
        ref, node = parse_input(name), graph.nodes[argument]
        if "shape" not in node.attr and (source := graph.nodes.get(ref.node)):
            shapes = [source.attr["shape"].shape] if "shape" in source.attr else []
            shapes = shapes or source.get("_output_shapes").list.shape
            if ref.output < len(shapes):
                graph.add(replace(node, attr={**node.attr, "shape": AttrValue(shape=shapes[ref.output])}))
    graph.prune()
    return part


def snapshot(nodes: list[ProtoNode], restore: Restore) -> dict[str, Any]:
    """An eager variable or table for each of the graph's, with the value that it was saved with."""
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        restore(session)

        def read(node: ProtoNode) -> Any:
            tensor = graph.get_tensor_by_name(f"{node.name}:0")
            if node.op in TABLES:
                keys, values = (tf.as_dtype(node.attr[key].type) for key in ("key_dtype", "value_dtype"))
                return tuple(tf.raw_ops.LookupTableExportV2(table_handle=tensor, Tkeys=keys, Tvalues=values))
            if node.op == "VarHandleOp":
                return tf.raw_ops.ReadVariableOp(resource=tensor, dtype=tf.as_dtype(node.attr["dtype"].type))
            return tensor

        saved = session.run({node.name: read(node) for node in nodes})

    def revive(value: Any) -> Any:
        if not isinstance(value, tuple):
            return tf.Variable(value, trainable=False)
        keys, values = map(tf.constant, value)
        table = tf.lookup.experimental.MutableHashTable(
            keys.dtype, values.dtype, tf.zeros(values.shape[1:], values.dtype)
        )
        table.insert(keys, values)
        return table

    return {name: revive(value) for name, value in saved.items()}


def bound(traced: tracing.Traced, resources: Mapping[str, Any]) -> tracing.Traced:
    """The graph with a captured resource in place of each variable and table."""
    graph, captures = traced.graph.copy(), {}
    for name, resource in resources.items():
        node, handle = graph.nodes[name], name
        if node.op in kinds.REFERENCE_VARIABLES:
            handle = graph.fresh(f"{name}/handle")
            graph.add(node.derive(name, "ReadVariableOp", Ref(handle), dtype=node.attr["dtype"]))
        graph.add(placeholder(handle, RESOURCE))
        captures[handle] = getattr(resource, "resource_handle", resource)
    for node in graph.having(_WITHOUT_REFERENCE):
        attr = {key: value for key, value in node.attr.items() if key != "use_locking"}
        graph.add(replace(node, op=_WITHOUT_REFERENCE[node.op], attr=attr))
    for node in graph.having(("Assign", "PlaceholderWithDefault")):
        graph.add(alias(node, node.name, node.inputs[-1:], node.output_types(), node.controls))
    return replace(traced, graph=graph, captures=captures)


def as_function(traced: tracing.Traced, versions: Any) -> Any:
    graph = traced.graph
    captures = {name: value for name, value in traced.captures.items() if name in graph.nodes}
    given = {*graph.arguments, *captures}
    graph_def = GraphDef(versions=versions)
    graph_def.versions.producer = versions.producer or tf.version.GRAPH_DEF_VERSION
    graph_def.library.function.extend(traced.library.declared.values())
    for node in graph.nodes.values():
        if node.name not in given:
            controls = tuple(name for name in node.controls if name not in given)
            replace(bare(node), controls=controls).write(graph_def.node.add())
    rename_functions(graph_def)
    read = {ref.node for node in graph.nodes.values() for ref in node.inputs}
    computed = [ref for ref in graph.results if ref.node not in given]

    def model(*inputs: Any) -> Any:
        tensors = dict(zip(graph.arguments, inputs))
        for name, value in captures.items():
            if isinstance(value, tf.Variable):
                tf.compat.v1.get_default_graph().watch_variable(value)
            tensors[name] = tf.compat.v1.get_default_graph().capture(getattr(value, "handle", value))
        input_map = {f"{name}:0": tensor for name, tensor in tensors.items() if name in read}
        fetched = tf.import_graph_def(
            graph_def, input_map, [f"{r.node}:{r.output}" for r in computed], name=""
        )
        results = dict(zip(computed, fetched or ())) | {Ref(name): x for name, x in tensors.items()}
        in_order = [results[graph.results[position]] for position in tf.nest.flatten(traced.structure)]
        return tf.nest.pack_sequence_as(traced.structure, in_order)

    specs = [
        _spec(name, graph.nodes[argument], versions.producer)
        for name, argument in zip(traced.input_names, graph.arguments)
    ]
    return tf.compat.v1.wrap_function(model, specs)


def _spec(name: str, node: ProtoNode, producer: int) -> Any:
    shape = to_shape(node.get("shape").shape)
    is_unknown = shape == () and 0 < producer < _OLDEST_WITH_SCALAR_PLACEHOLDERS
    return tf.TensorSpec(None if is_unknown else shape, tf.as_dtype(node.attr["dtype"].type).base_dtype, name)
