"""Traces whatever a user calls a model into one graph, for `export` and `explain`."""

import difflib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, placeholder
from tfbridge.bridge.graph.library import FunctionLibrary
from tfbridge.bridge.graph.nodes import parse_input
from tfbridge.bridge.models.shape_errors import detailed_shape_errors
from tfbridge.bridge.native.keras_inputs import declared_inputs
from tfbridge.bridge.native.private import nest
from tfbridge.bridge.normalize.calls import callee, inline_calls
from tfbridge.translate import Ref

ConcreteFunction = tf.types.experimental.ConcreteFunction


@dataclass(frozen=True)
class Traced:
    graph: ProtoGraph
    """Its arguments are the model's inputs, and its results the outputs."""
    library: FunctionLibrary
    input_names: list[str]
    structure: Any
    """The positions of the results, nested as the model returns them."""
    captures: Mapping[str, Any]
    """By placeholder, the variables and eager tensors that the model closes over."""


class RaggedParts(NamedTuple):
    """The arguments of `tf.RaggedTensor.from_nested_row_splits`."""

    flat_values: Any
    nested_row_splits: tuple[Any, ...]


class SparseParts(NamedTuple):
    """The arguments of `tf.SparseTensor`."""

    indices: Any
    values: Any
    dense_shape: Any


def is_keras_model(model: Any) -> bool:
    return any(kind.__name__ == "Layer" and "keras" in kind.__module__ for kind in type(model).__mro__)


def trace(
    model: Any, arguments: Sequence[Any] | None, signature: str | None = None, composites: bool = False
) -> Traced:
    """`arguments` may be tensors or TensorSpecs, or None for a model that has a signature of its own.

    A sparse or ragged result of a signature or a concrete function, which the user cannot rewrite, is
    nested as its parts. With `composites` that of any model counts as its parts, and the structure is flat.
    """
    if isinstance(model, GraphDef):
        return from_graph_def(model)
    with detailed_shape_errors():
        concrete = _concrete(model, arguments, signature)
    function = concrete.graph
    graph_def = function.as_graph_def(add_shapes=True)
    graph = ProtoGraph.of(map(ProtoNode.read, graph_def.node), (op.name for op in function.control_outputs))
    inputs = function.inputs[: len(function.inputs) - len(concrete.captured_inputs)]
    graph.arguments = [tensor.op.name for tensor in inputs]

    variables = {id(variable.handle): variable for variable in concrete.variables}
    captured = zip(function.inputs[len(inputs) :], concrete.captured_inputs)
    captures = {inner.op.name: variables.get(id(outer), outer) for inner, outer in captured}

    is_fixed = concrete is model or any(
        concrete is f for f in (getattr(model, "signatures", None) or {}).values()
    )

    def position(output: Any) -> Any:
        if output is None:
            return None
        if not isinstance(output, tf.Tensor | tf.TensorSpec):
            if is_fixed and nest.is_nested_or_composite(output):
                return tf.nest.map_structure(position, _parts(output))
            raise TypeError(f"The model must return dense tensors, not {type(output).__name__}.")
        graph.results.append(parse_input(function.outputs[len(graph.results)].name))
        return len(graph.results) - 1

    structure = tf.nest.map_structure(
        position, function.outputs if composites else concrete.structured_outputs
    )
    return Traced(
        graph, FunctionLibrary(graph_def.library), _input_names(concrete, graph), structure, captures
    )


def _parts(composite: Any) -> Any:
    parts = tf.nest.flatten(composite, expand_composites=True)
    if isinstance(composite, tf.RaggedTensor | tf.RaggedTensorSpec):
        return RaggedParts(parts[0], tuple(parts[1:]))
    return SparseParts(*parts) if isinstance(composite, tf.SparseTensor | tf.SparseTensorSpec) else parts


def _concrete(model: Any, arguments: Sequence[Any] | None, signature: str | None) -> Any:
    signatures = getattr(model, "signatures", None)
    if signature is not None or (signatures and (arguments is None or not callable(model))):
        return _signature(signatures or {}, signature)
    if isinstance(model, ConcreteFunction):
        return model
    if not callable(model):
        raise TypeError(
            f"Expected a function, a Keras model, a loaded SavedModel or a GraphDef, not {model!r:.80}."
        )
    if is_keras_model(model):
        return trace_keras(model, arguments)
    function = model if hasattr(model, "get_concrete_function") else tf.function(model)
    if arguments is None and getattr(function, "input_signature", None) is None and _needs_arguments(model):
        raise ValueError("Pass input_signature, a list of tf.TensorSpec, to say what the function takes.")
    return function.get_concrete_function(*(arguments or ()))


def _needs_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


def _signature(signatures: Mapping[str, Any], name: str | None) -> Any:
    if name is None:
        name = next(iter(signatures)) if len(signatures) == 1 else "serving_default"
    if name not in signatures:
        raise ValueError(
            f"The model has no signature {name!r}. It has {', '.join(map(repr, signatures)) or 'none'}."
        )
    return signatures[name]


def trace_keras(model: Any, arguments: Sequence[Any] | None, flat: bool = False) -> Any:
    """With `flat`, the function takes the leaves of `arguments`, which so go by the names of their specs."""
    declared = declared_inputs(model)
    if arguments is None:
        if declared is None:
            raise ValueError("This Keras model has no declared inputs. Pass input_signature.")
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), declared)
        arguments = [specs]
    elif len(arguments) > 1 and declared is not None:
        arguments = [list(arguments)]

    def call(*inputs: Any) -> Any:
        return model(*(tf.nest.pack_sequence_as(arguments, inputs) if flat else inputs), training=False)

    return tf.function(call, autograph=not flat).get_concrete_function(
        *(tf.nest.flatten(arguments) if flat else arguments)
    )


def _input_names(concrete: Any, graph: ProtoGraph) -> list[str]:
    """An input's key in a dict, or else the name of its spec or its parameter."""
    leaves = nest.flatten_with_tuple_paths(concrete.structured_input_signature)
    specs = [(path, spec) for path, spec in leaves if isinstance(spec, tf.TensorSpec)]
    if len(specs) != len(graph.arguments):
        return list(graph.arguments)
    names = [
        path[-1] if isinstance(path[-1], str) else (spec.name or fallback)
        for (path, spec), fallback in zip(specs, graph.arguments)
    ]
    return names if len(set(names)) == len(names) else list(graph.arguments)


def input_specs(traced: Traced) -> list[Any]:
    """The inputs as the model declares them."""
    placeholders = (traced.graph.nodes[name] for name in traced.graph.arguments)
    return [tf.TensorSpec(node.get("shape").shape, node.attr["dtype"].type) for node in placeholders]


def from_graph_def(graph_def: GraphDef) -> Traced:
    """Until `cut` names its outputs, a GraphDef runs every node that no other reads."""
    graph = ProtoGraph.of(map(ProtoNode.read, graph_def.node))
    read = {name for node in graph.nodes.values() for name in node.sources}
    graph.targets = [name for name in graph.nodes if name not in read]
    graph.fetched = frozenset(graph.targets)
    graph.arguments = [node.name for node in graph.having(("Placeholder",))]
    return Traced(graph, FunctionLibrary(graph_def.library), list(graph.arguments), None, {})


def cut(traced: Traced, inputs: Sequence[str] | None, outputs: Sequence[str] | str | None) -> Traced:
    """The part of a model between named tensors."""
    graph, structure = traced.graph.copy(), traced.structure
    # Tensors inside calls get the names that `explain` and the refusals of `export` show.
    calls = [node.name for node in graph.nodes.values() if callee(node, traced.library)]
    graph.targets, graph.fetched = calls, frozenset(calls)
    inline_calls(graph, traced.library, keep=(), options=None)
    if outputs is not None:
        graph.results = [_find(graph, name) for name in ([outputs] if isinstance(outputs, str) else outputs)]
        structure = 0 if len(graph.results) == 1 else list(range(len(graph.results)))
    names = dict(zip(graph.arguments, traced.input_names))
    chosen, moves = [], {}
    for name in [inputs] if isinstance(inputs, str) else inputs or ():
        ref = _find(graph, name)
        node = graph.nodes[ref.node]
        if node.op != "Placeholder":
            fed = placeholder(graph.fresh(f"{ref.node}/input"), node.output_types()[ref.output])
            moves[ref] = graph.add(fed)
        chosen.append(moves.get(ref, ref).node)
        names[chosen[-1]] = name.removesuffix(":0")
    graph.redirect(moves)
    # Effects, and the control edges that wait for them, belong to the part that is cut off.
    graph.targets, graph.fetched = [], frozenset()
    _drop_outside_controls(graph, set(chosen))
    used = graph.ancestors(ref.node for ref in graph.results)
    graph.arguments = list(dict.fromkeys([*chosen, *(name for name in graph.arguments if name in used)]))
    return replace(
        traced, graph=graph, input_names=[names[name] for name in graph.arguments], structure=structure
    )


def _find(graph: ProtoGraph, name: str) -> Ref:
    ref = parse_input(name)
    node = graph.nodes.get(ref.node)
    if node is None or not 0 <= ref.output < len(node.output_types()):
        close = difflib.get_close_matches(ref.node, graph.nodes, 3)
        raise ValueError(
            f"The graph has no tensor {name!r}." + (f" It has {', '.join(close)}." if close else "")
        )
    return ref


def _drop_outside_controls(graph: ProtoGraph, inputs: set[str]) -> None:
    """Keep a control edge only if its source needs no input that the outputs' data do without."""
    data = ProtoGraph.of(replace(node, controls=()) for node in graph.nodes.values())
    used = data.ancestors([*inputs, *(ref.node for ref in graph.results)])
    outside = {name for name in graph.arguments if name not in used}
    for node in graph.ordered():
        if any(ref.node in outside for ref in node.inputs):
            outside.add(node.name)
        elif not outside.isdisjoint(node.controls):
            graph.add(replace(node, controls=tuple(name for name in node.controls if name not in outside)))
