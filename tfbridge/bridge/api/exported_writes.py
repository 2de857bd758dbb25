"""Turns the variable writes of a model that is being exported into results."""

import itertools
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode, alias, types_attr
from tfbridge.bridge.graph.nodes import to_dtype
from tfbridge.bridge.graph.shapes import shape_attrs
from tfbridge.translate import ForeignType


def with_variable_types(graph: ProtoGraph, captures: Mapping[str, Any]) -> ProtoGraph:
    """A condition that writes variables becomes a choice between values only if their shapes are known."""
    graph = graph.copy()
    for name, variable in captures.items():
        if name in graph.nodes and hasattr(variable, "handle"):
            attr = {**graph.nodes[name].attr, "_handle_dtypes": types_attr([variable.dtype.as_datatype_enum])}
            if variable.shape.is_fully_defined():
                attr |= shape_attrs(tuple(variable.shape), "_handle_shapes")
            graph.add(replace(graph.nodes[name], attr=attr))
    return graph


def return_writes(graph: ProtoGraph, captures: Container[str]) -> dict[str, int]:
    """By handle, the position of the result that is now the variable's new value.

    A variable must have one assignment, and only reads from before it. The writes of any other stay.
    """
    accesses: dict[str, list[ProtoNode]] = defaultdict(list)
    later: dict[str, list[str]] = defaultdict(list)
    for node in graph.nodes.values():
        for source in node.sources:
            later[source].append(node.name)
        for ref, enum in zip(node.inputs, node.input_types()):
            if enum == RESOURCE and node.op != "Identity":
                accesses[graph.origin(ref).node].append(node)
    outputs = {}
    for handle, nodes in accesses.items():
        writes = [node for node in nodes if node.op != "ReadVariableOp"]
        if handle not in captures or [write.op for write in writes] != ["AssignVariableOp"]:
            continue
        write, enum = writes[0], writes[0].attr["dtype"].type
        after = _descendants(write.name, later)
        if not isinstance(to_dtype(enum), ForeignType) and not any(node.name in after for node in nodes):
            outputs[handle] = len(graph.results)
            graph.results.append(
                graph.add(alias(write, write.name, write.inputs[1:], [enum], write.controls))
            )
    return outputs


def _descendants(name: str, later: Mapping[str, list[str]]) -> set[str]:
    found, pending = set(), [name]
    while pending:
        new = [each for each in later.get(pending.pop(), ()) if each not in found]
        found.update(new)
        pending += new
    return found


def variable_names(variables: Mapping[str, Any]) -> dict[str, str]:
    """By handle, each variable's own name without its ":0". One that is taken gets a number."""
    wishes = {handle: getattr(x, "name", handle).removesuffix(":0") for handle, x in variables.items()}
    reserved, handles = set(wishes.values()), dict[str, str]()
    for handle, wish in wishes.items():
        numbered = (name for n in itertools.count(1) if (name := f"{wish}_{n}") not in reserved)
        name = next(numbered) if wish in handles else wish
        reserved.add(name)
        handles[name] = handle
    return {handle: name for name, handle in handles.items()}
