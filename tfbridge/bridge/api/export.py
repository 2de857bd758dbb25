"""Writes a model as a bundle."""

import contextlib
import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfbridge.bridge.api.exported_seeds import COUNTER, draw_seeds_from
from tfbridge.bridge.api.exported_writes import return_writes, variable_names, with_variable_types
from tfbridge.bridge.cluster import front_ends
from tfbridge.bridge.cluster.clustering import Fallback
from tfbridge.bridge.cluster.marking import mark
from tfbridge.bridge.cluster.rewriting import refuse
from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, alias, placeholder, type_attr
from tfbridge.bridge.graph.nodes import format_input, to_array, to_dtype
from tfbridge.bridge.graph.subgraphs import to_subgraph
from tfbridge.bridge.graph.terms import Speller
from tfbridge.bridge.models import tracing
from tfbridge.bridge.models.cutting import runnable_parts
from tfbridge.bridge.normalize import Normalizer
from tfbridge.bridge.normalize.random import seed_draws
from tfbridge.bridge.normalize.writes.handles import dtype_of_variable
from tfbridge.ir import Array
from tfbridge.runtime import bundle
from tfbridge.runtime.options import Options
from tfbridge.translate import ForeignType, Ref

_MOST_CUTS_TRIED = 3


def export(
    fn_or_model: Any,
    path: str | os.PathLike[str],
    input_signature: Sequence[Any] | None = None,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | str | None = None,
    *,
    precision: str | None = None,
) -> None:
    """Write a model, with its weights, as one file that `tfbridge.load` runs without TensorFlow.

    The model may write variables, as a training step does. The bundle then has its own copy of them.

    Args:
      fn_or_model: A function, tf.function, concrete function, Keras model, loaded SavedModel or GraphDef.
      path: The file to write.
      input_signature: A tf.TensorSpec for each argument, unless the model has its own. None stays dynamic.
      signature: Which signature of a SavedModel to take.
      inputs: Names of tensors at which the bundle starts, in place of the model's inputs.
      outputs: Names of tensors at which it ends. A GraphDef needs them.
      precision: The default of that option for `load`.

    Raises:
      ValueError: The arguments or the model's shapes are wrong.
      RuntimeError: The model has an op that a bundle cannot run. The message names it, and where to cut.
    """
    Options(precision=precision)
    if isinstance(fn_or_model, GraphDef) and not outputs:
        raise ValueError("Pass outputs, the names of the tensors to compute, to export a GraphDef.")
    if input_signature is not None and not isinstance(input_signature, list | tuple):
        input_signature = [input_signature]
    # A Keras layer that builds itself in the first trace has other names from the second on. A refusal gives
    # the lasting ones, so they must work in a new process too.
    trace = functools.partial(tracing.trace, fn_or_model, input_signature, signature)
    first = trace()
    try:
        traced = _cut(first, inputs, outputs)
    except ValueError:
        traced = _cut(trace(), inputs, outputs)
    graph, weights, variables = _freeze(traced)
    if faults := _faults(graph):
        advice = "Pass inputs= and outputs= to export only the part that tfbridge can run."
        with contextlib.suppress(ValueError):
            advice += _where_to_cut(trace(), inputs, outputs)
        raise refuse("A bundle runs without TensorFlow, so it cannot hold:", faults, advice)
    allow_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    subgraph = to_subgraph(graph, list(weights))
    names = tuple(traced.input_names)
    contents = bundle.Contents(subgraph, names, traced.structure, weights, allow_tf32, precision, variables)
    bundle.write(path, contents)


def _freeze(traced: tracing.Traced) -> tuple[ProtoGraph, dict[str, Array], dict[str, bundle.Written]]:
    """The graph as a bundle holds it, the values of its weights, and those of them that it writes."""
    graph = Normalizer(traced.library)(with_variable_types(traced.graph, traced.captures))
    _drop_idle_seeds(graph, traced)
    _measure_values(graph)
    outputs = return_writes(graph, traced.captures)
    dtypes = {handle: graph.nodes[graph.results[at].node].attr["T"].type for handle, at in outputs.items()}
    weights, ports = _bind_weights(graph, traced, dtypes)
    written = {handle: x for handle, x in traced.captures.items() if handle in outputs}
    if seed_draws(graph):
        name = graph.fresh(COUNTER)
        counter = _bind(graph, weights, name, tf.int64.as_datatype_enum, np.zeros((), np.int64))
        written[name], ports[name], outputs[name] = counter, name, len(graph.results)
        graph.results.append(draw_seeds_from(graph, counter))
    names = variable_names(written)
    return (
        graph,
        weights,
        {name: bundle.Written(ports[handle], outputs[handle]) for handle, name in names.items()},
    )


def _cut(
    whole: tracing.Traced, inputs: Sequence[str] | None, outputs: Sequence[str] | str | None
) -> tracing.Traced:
    return whole if inputs is None and outputs is None else tracing.cut(whole, inputs, outputs)


def _where_to_cut(
    whole: tracing.Traced, inputs: Sequence[str] | None, outputs: Sequence[str] | str | None
) -> str:
    """A cut within the caller's own, if one is found that a trial accepts."""
    refused = _cut(whole, inputs, outputs)
    graph, weights, _ = _freeze(refused)
    # A user can feed the end of a text front end, and hardly its middle.
    front_end = front_ends.bookkeeping(graph, mark(graph, any_device=True))
    parts = runnable_parts(graph, {*front_end, *(each.node for each in _faults(graph))}, weights)
    # The model's own inputs need no name. One that the caller's cut made keeps the name that it was given.
    given = dict(zip(refused.graph.arguments, refused.input_names))
    for part in itertools.islice(parts, _MOST_CUTS_TRIED):
        starts = [
            given.get(r.node) or format_input(r) for r in part.inputs if r.node not in whole.graph.arguments
        ]
        ends = list(map(format_input, part.outputs))
        with contextlib.suppress(ValueError):
            if not _faults(_freeze(tracing.cut(whole, starts, ends))[0]):
                lines = [f"\n  inputs: {','.join(starts)}"] if starts else []
                return "".join(
                    [" These tensors bound the largest such part:", *lines, f"\n  outputs: {','.join(ends)}"]
                )
    return ""


def _drop_idle_seeds(graph: ProtoGraph, traced: tracing.Traced) -> None:
    """Keras's recurrent layers advance their dropout seeds even for inference, where nothing uses them."""
    variables = {name: x for name, x in traced.captures.items() if hasattr(x, "handle")}
    seeds = {name for name, variable in variables.items() if "seed_generator_state" in variable.name}
    without = graph.copy()
    for node in graph.having(("AssignVariableOp",)):
        if graph.origin(node.inputs[0]).node in seeds:
            without.add(ProtoNode(node.name, "NoOp", controls=node.controls))
    without.prune()
    used = {ref.node for node in without.nodes.values() for ref in node.inputs}
    used.update(ref.node for ref in without.results)
    reads = without.having(("ReadVariableOp",))
    if not any(node.name in used and without.origin(node.inputs[0]).node in seeds for node in reads):
        graph.nodes = without.nodes


def _measure_values(graph: ProtoGraph) -> None:
    """A bundle has a variable's value and no handle, so it takes the shape from that."""
    for node in graph.having(("VariableShape",)):
        if enum := dtype_of_variable(graph, graph.origin(node.inputs[0])):
            value = Speller(graph, node, node.controls).read(node.inputs[0], enum).ref
            graph.add(
                node.derive(node.name, "Shape", value, T=type_attr(enum), out_type=node.get("out_type"))
            )


def _bind_weights(
    graph: ProtoGraph, traced: tracing.Traced, written: Mapping[str, int]
) -> tuple[dict[str, Array], dict[str, str]]:
    """Make an argument of each variable, captured tensor and large constant.

    `written` has the dtypes of the variables that need one even if nothing reads them, by handle. Returns the
    arguments' values, and the names of those of `written`.
    """
    weights: dict[str, Array] = {}
    by_handle: dict[str, Ref] = {}
    bind = functools.partial(_bind, graph, weights)
    for node in list(graph.nodes.values()):
        if node.op not in ("Const", "Placeholder", "ReadVariableOp"):
            continue
        enum = node.attr["dtype"].type
        if isinstance(to_dtype(enum), ForeignType):
            continue
        if node.op == "Const" and kinds.is_weight(node):
            bind(node.name, enum, to_array(node.attr["value"].tensor))
        elif node.op == "Placeholder" and node.name in traced.captures:
            bind(node.name, enum, np.asarray(traced.captures[node.name].numpy()))
        elif node.op == "ReadVariableOp" and (handle := graph.origin(node.inputs[0]).node) in traced.captures:
            if handle not in by_handle:
                by_handle[handle] = bind(
                    graph.fresh(f"{node.name}/value"), enum, _read(traced.captures[handle], enum)
                )
            graph.add(alias(node, node.name, [by_handle[handle]], [enum], node.controls))
    for handle, enum in written.items():
        if handle not in by_handle:
            by_handle[handle] = bind(
                graph.fresh(f"{handle}/value"), enum, _read(traced.captures[handle], enum)
            )
    ports = {handle: by_handle[handle].node for handle in written}
    # What is left of a handle's path through inlined calls only orders other nodes.
    for node in graph.ordered():
        if node.name in by_handle or (node.op == "Identity" and node.inputs[0].node in by_handle):
            by_handle[node.name] = Ref(node.name)
            graph.add(ProtoNode(node.name, "NoOp", (), tuple(node.sources)))
    graph.prune()
    return weights, ports


def _bind(graph: ProtoGraph, weights: dict[str, Array], name: str, enum: int, array: Array) -> Ref:
    node = placeholder(name, enum)
    shape = AttrValue(shape=tf.TensorShape(array.shape).as_proto())
    graph.arguments.append(name)
    weights[name] = array
    return graph.add(replace(node, attr={**node.attr, "shape": shape}))


def _read(variable: Any, enum: int) -> Array:
    handle = getattr(variable, "handle", variable)
    return np.asarray(tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.as_dtype(enum)).numpy())


def _faults(graph: ProtoGraph) -> list[Fallback]:
    reasons = mark(graph, any_device=True).reasons
    for name in graph.arguments:
        reasons.pop(name, None)
    for ref in [*map(Ref, graph.arguments), *graph.results]:
        if isinstance(dtype := to_dtype(graph.nodes[ref.node].output_types()[ref.output]), ForeignType):
            reasons.setdefault(ref.node, f"a bundle cannot take or return {dtype.name}")
    faults = []
    for name, reason in reasons.items():
        op = graph.nodes[name].op
        if op == "Placeholder" and name not in graph.arguments:
            reason = "it is a table, a string or a variable that the model does more with than read and write"
        elif op in kinds.VARIABLE_READS:
            reason = "its value is not in the graph; freeze the graph first"
        faults.append(Fallback(name, op, reason))
    return sorted(faults, key=lambda fault: not kinds.is_compute(fault.op))
