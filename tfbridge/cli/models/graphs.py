"""Makes a function of a graph: finds its outputs, cuts it, and binds its variables and tables."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, VARIANT, ProtoGraph, ProtoNode, alias, placeholder
from tfbridge.bridge.graph.library import bare
from tfbridge.bridge.graph.nodes import format_input, op_def, parse_input, to_dtype, to_shape
from tfbridge.bridge.models import tracing
from tfbridge.cli import names
from tfbridge.cli.command import CommandError, listing
from tfbridge.cli.models.base import Selection, leaves
from tfbridge.cli.models.functions import FunctionModel, to_spec
from tfbridge.cli.models.locating import Location
from tfbridge.cli.models.protos import all_nodes, rename_functions
from tfbridge.translate import Port, Ref

Restore = Callable[[Any], None]
"""Imports a graph into the default one, and gives its variables and tables their values in a Session."""

_VARIABLES = kinds.REFERENCE_VARIABLES | {"VarHandleOp"}
_TABLES = ("HashTableV2", "MutableHashTableV2")
_TABLE_INITIALIZERS = ("InitializeTableV2", "InitializeTableFromTextFileV2", "LookupTableImportV2")
_UPKEEP_SCOPE = re.compile(r"(^|/)(gradients|gradient_tape|save|Initializer|report_uninitialized\w*)(_\d+)?/")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients|gradient_tape)(_\d+)?/")
_UPKEEP_OPS = re.compile(r"Assign|Apply|Summary|Save|Restore|Initialized|Assert|Dataset|Enqueue|QueueSize")
_WITHOUT_REFERENCE = {"RefSwitch": "Switch", "RefEnter": "Enter", "AssignAdd": "Add", "AssignSub": "Sub"}
"""An update on the way to the outputs, as in an old batch norm, gives its value and keeps nothing."""
_OLDEST_WITH_SCALAR_PLACEHOLDERS = 22


def has_nodes(graph_def: Any) -> bool:
    return bool(graph_def.node) and all(node.name and node.op for node in graph_def.node)


def selected(model: FunctionModel, selection: Selection) -> FunctionModel:
    """The part of a model that --feeds and --outputs name."""
    if not (selection.feeds or selection.outputs):
        return model
    traced = model.traced
    # A tensor may be given by the model's name for it, or by the short name that reports print.
    full = {names.short(name): name for name in reversed(model.normalized.nodes)}

    def resolved(given: list[str], known: Mapping[str, str]) -> list[str]:
        refs = (parse_input(known.get(name, name)) for name in given)
        return [
            format_input(r if r.node in model.normalized.nodes else r._replace(node=full.get(r.node, r.node)))
            for r in refs
        ]

    outputs = resolved(
        selection.outputs or [], dict(zip(model.output_names, map(format_input, traced.graph.results)))
    )
    feeds = resolved(selection.feeds or [], dict(zip(traced.input_names, traced.graph.arguments)))
    part = _cut(traced, feeds, outputs or None)
    name_of = dict(zip(feeds, selection.feeds or []))
    part = replace(part, input_names=[name_of.get(name, name) for name in part.input_names])
    result = FunctionModel(model.location, _as_function(part, GraphDef().versions), model)
    result.output_names = selection.outputs or model.output_names
    return result


def from_frozen_graph(location: Location, graph_def: GraphDef, selection: Selection) -> FunctionModel:
    def restore(session: Any) -> None:
        tf.import_graph_def(graph_def, name="")
        session.run([node.name for node in graph_def.node if node.op in _TABLE_INITIALIZERS])

    return from_session(location, graph_def, restore, selection, None, is_frozen=True)


def from_session(
    location: Location,
    graph_def: GraphDef,
    restore: Restore,
    selection: Selection,
    signature: Any,
    is_frozen: bool = False,
) -> FunctionModel:
    _require_whole(location, graph_def)
    traced = tracing.from_graph_def(graph_def)
    fed = _tensor_names(signature.inputs) if signature else {}
    known = _tensor_names(signature.outputs) if signature else {}
    outputs = selection.outputs or list(known) or _find_outputs(location, traced.graph, is_frozen)
    feeds = [fed.get(name, name) for name in selection.feeds or fed]
    part = _cut(traced, feeds, [known.get(name, name) for name in outputs])
    key_of = {tensor.removesuffix(":0"): key for key, tensor in fed.items()}
    part = replace(part, input_names=[key_of.get(name, name) for name in part.input_names])
    if known and not selection.outputs:
        part = replace(part, structure={key: position for position, key in enumerate(known)})

    state = part.graph.having(_VARIABLES | set(_TABLES))
    if is_frozen and (variables := [node.name for node in state if node.op in _VARIABLES]):
        raise CommandError(
            f"{location.path} is not frozen: it has no values for the variables {listing(variables)}. "
            "Name its checkpoint's .meta file or its SavedModel instead."
        )
    resources = _snapshot(state, restore) if state else {}
    concrete = _as_function(_bound(part, resources), graph_def.versions)
    model = FunctionModel(location, concrete, resources)
    model.output_names = list(outputs)
    if part.graph.having(kinds.REFERENCE_VARIABLES):
        model.notes.append("Reference variables were loaded as resource variables, which stay on the GPU.")
    return model


def _tensor_names(infos: Mapping[str, Any]) -> dict[str, str]:
    """The graph's name for each tensor of a signature. A sparse or ragged one counts as its parts."""
    return dict(sorted(leaves({key: _tensors_of(info) for key, info in infos.items()})))


def _tensors_of(info: Any) -> Any:
    if info.HasField("coo_sparse"):
        parts = (getattr(info.coo_sparse, f"{part}_tensor_name") for part in tracing.SparseParts._fields)
        return tracing.SparseParts(*parts)
    if not info.HasField("composite_tensor"):
        return str(info.name)
    tensors, spec = list(map(_tensors_of, info.composite_tensor.components)), info.composite_tensor.type_spec
    is_ragged = spec.type_spec_class == spec.RAGGED_TENSOR_SPEC
    return tracing.RaggedParts(tensors[0], tuple(tensors[1:])) if is_ragged else tensors


def _require_whole(location: Location, graph_def: GraphDef) -> None:
    functions = {function.signature.name for function in graph_def.library.function}
    if unknown := {n.op for n in all_nodes(graph_def) if n.op not in functions and op_def(n.op) is None}:
        raise CommandError(
            f"{location} has ops that this TensorFlow does not know: {listing(sorted(unknown))}."
        )
    found: set[str] = set()
    for node in graph_def.node:
        if node.name in found:
            raise CommandError(f"{location} is damaged: it has two nodes named {node.name!r}.")
        found.add(node.name)
    for node in graph_def.node:
        if missing := [text for text in node.input if parse_input(text).node not in found]:
            raise CommandError(
                f"{location} is cut short or damaged: {node.name!r} reads a missing {missing[0]!r}."
            )


def _find_outputs(location: Location, graph: ProtoGraph, is_frozen: bool) -> list[str]:
    """What the model computes from its inputs and reads no further, leaving out training and saving."""
    upkeep: set[str] = set()
    backward: set[str] = set()
    for node in graph.ordered():
        sources = [ref.node for ref in node.inputs]
        is_upkeep = _UPKEEP_SCOPE.search(node.name) or _UPKEEP_OPS.search(node.op) or not node.output_types()
        if is_upkeep or not backward.isdisjoint(sources):
            upkeep.add(node.name)
            if _GRADIENT_SCOPE.search(node.name) or not backward.isdisjoint(sources):
                backward.add(node.name)
    working = [node for node in graph.nodes.values() if node.name not in upkeep]
    live = _fed_by_inputs(working)
    updates = [node for node in graph.nodes.values() if node.op.startswith("Assign")]
    read = {ref.node for node in [*working, *updates] for ref in node.inputs}
    ends = [
        node
        for node in working
        if node.name not in read
        and node.op not in kinds.INPUTS | kinds.DATAFLOW - kinds.MERGES - kinds.EXITS
        and not {RESOURCE, VARIANT} & set(node.output_types())
        and not _is_pivot(node, graph)
    ]
    ends = [node for node in ends if node.name in live] or [n for n in ends if kinds.is_compute(n.op)]
    ends = [node for node in ends if node.op not in kinds.EXITS] or ends
    found = [node.name for node in ends]
    if not found:
        raise CommandError(f"{location} computes nothing from its inputs. Name its results with --outputs.")
    if len(found) > 1 and not is_frozen:
        raise CommandError(
            f"{location} has several possible outputs. Choose with --outputs: {listing(found)}."
        )
    return found


def _fed_by_inputs(nodes: list[ProtoNode]) -> set[str]:
    """Not one sweep in order: a loop's result may depend on the inputs only through a back edge."""
    readers = defaultdict(list)
    for node in nodes:
        for ref in node.inputs:
            readers[ref.node].append(node.name)
    pending = [
        n.name for n in nodes if n.op in kinds.INPUTS or n.op.startswith(("IteratorGet", "QueueDequeue"))
    ]
    reached: set[str] = set()
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += readers[name]
    return reached


def _is_pivot(node: ProtoNode, graph: ProtoGraph) -> bool:
    """Whether the node only marks a branch of a condition, and is dead when the other one is taken."""
    return node.op == "Identity" and graph.nodes[node.inputs[0].node].op in kinds.SWITCHES


def _cut(traced: tracing.Traced, feeds: list[str], outputs: list[str] | None) -> tracing.Traced:
    try:
        part = tracing.cut(traced, feeds or None, outputs)
    except ValueError as error:
        raise CommandError(str(error)) from None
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


def _snapshot(nodes: list[ProtoNode], restore: Restore) -> dict[str, Any]:
    """An eager variable or table for each of the graph's, with the value that it was saved with."""
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        restore(session)

        def read(node: ProtoNode) -> Any:
            tensor = graph.get_tensor_by_name(f"{node.name}:0")
            if node.op in _TABLES:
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


def _bound(traced: tracing.Traced, resources: Mapping[str, Any]) -> tracing.Traced:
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


def _as_function(traced: tracing.Traced, versions: Any) -> Any:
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
        to_spec(_port(name, graph.nodes[argument], versions.producer))
        for name, argument in zip(traced.input_names, graph.arguments)
    ]
    return tf.compat.v1.wrap_function(model, specs)


def _port(name: str, node: ProtoNode, producer: int) -> Port:
    shape = to_shape(node.get("shape").shape)
    is_unknown = shape == () and 0 < producer < _OLDEST_WITH_SCALAR_PLACEHOLDERS
    return Port(name, to_dtype(node.attr["dtype"].type), None if is_unknown else shape)
