"""Opens the part of a graph that the flags or its signature name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph
from tfbridge.bridge.graph.graph_defs import all_nodes
from tfbridge.bridge.graph.nodes import format_input, op_def, parse_input
from tfbridge.bridge.models import binding, tracing
from tfbridge.bridge.models.outputs import likely_outputs
from tfbridge.cli import names
from tfbridge.cli.command import CommandError, listing
from tfbridge.cli.models.base import Selection, leaves
from tfbridge.cli.models.functions import FunctionModel
from tfbridge.cli.models.locating import Location

_TABLE_INITIALIZERS = ("InitializeTableV2", "InitializeTableFromTextFileV2", "LookupTableImportV2")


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
    result = FunctionModel(model.location, binding.as_function(part, GraphDef().versions), model)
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
    restore: binding.Restore,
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

    state = part.graph.having(binding.VARIABLES | set(binding.TABLES))
    if is_frozen and (variables := [node.name for node in state if node.op in binding.VARIABLES]):
        raise CommandError(
            f"{location.path} is not frozen: it has no values for the variables {listing(variables)}. "
            "Name its checkpoint's .meta file or its SavedModel instead."
        )
    resources = binding.snapshot(state, restore) if state else {}
    concrete = binding.as_function(binding.bound(part, resources), graph_def.versions)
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
    found = likely_outputs(graph)
    if not found:
        raise CommandError(f"{location} computes nothing from its inputs. Name its results with --outputs.")
    if len(found) > 1 and not is_frozen:
        raise CommandError(
            f"{location} has several possible outputs. Choose with --outputs: {listing(found)}."
        )
    return found


def _cut(traced: tracing.Traced, feeds: list[str], outputs: list[str] | None) -> tracing.Traced:
    try:
        return binding.standalone(tracing.cut(traced, feeds or None, outputs))
    except ValueError as error:
        raise CommandError(str(error)) from None
