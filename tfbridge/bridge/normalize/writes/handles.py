"""Which variable a handle stands for, and whether two handles may stand for the same one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode, types_attr
from tfbridge.bridge.graph.library import operands_of
from tfbridge.bridge.graph.nodes import PartialShape, to_shape
from tfbridge.bridge.graph.shapes import shape_attrs
from tfbridge.bridge.normalize.writes.precedence import SKIP, is_write
from tfbridge.translate import Ref

WRITTEN_ON = "_tfbridge_written_on"
"""An attribute of a handle's source: the device of its writes, if its variable is not on the host."""

_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The shared name with which a VarHandleOp makes a new variable each time."""


def handles_of(node: ProtoNode) -> list[Ref]:
    return [ref for ref, enum in zip(node.inputs, node.input_types()) if enum == RESOURCE]


def variable_of(graph: ProtoGraph, handle: Ref) -> Ref:
    """The handle's source, behind the nodes that pass it on, also from one step of a loop to the next."""
    ref = graph.origin(handle, kinds.FORWARDS)
    node = graph.nodes[ref.node]
    if node.op in kinds.MERGES:
        sources = {graph.origin(each, kinds.FORWARDS | {"NextIteration"}) for each in node.inputs} - {ref}
        if len(sources) == 1:
            return variable_of(graph, sources.pop())
    return ref


def shape_of(graph: ProtoGraph, variable: Ref) -> PartialShape:
    node = graph.nodes[variable.node]
    if node.op == "VarHandleOp":
        return to_shape(node.attr["shape"].shape)
    shapes = node.get("_handle_shapes").list.shape
    return to_shape(shapes[0]) if shapes else None


def dtype_of_variable(graph: ProtoGraph, variable: Ref) -> int:
    """0 if the graph does not tell."""
    node = graph.nodes[variable.node]
    if node.op == "VarHandleOp":
        return int(node.attr["dtype"].type)
    return next(iter(node.get("_handle_dtypes").list.type), 0)


def may_lack_value(graph: ProtoGraph, variable: Ref, accesses: Sequence[ProtoNode]) -> bool:
    """Whether these accesses, which are in a loop or a branch, may be what initialises the variable."""
    is_new = graph.nodes[variable.node].op == "VarHandleOp"
    only_assigned = all(node.op == "AssignVariableOp" for node in accesses)
    return (is_new and only_assigned) or bool(graph.having(kinds.HAS_VALUE))


def describe_handles(graph: ProtoGraph, node: ProtoNode, body: ProtoGraph) -> None:
    """Tell a body of the node the types and the devices of the variables that it is given."""
    for (ref, _), name in zip(operands_of(node), body.arguments):
        if (argument := body.nodes[name]).output_types() == [RESOURCE]:
            variable = variable_of(graph, ref)
            attr = {**argument.attr, **shape_attrs(shape_of(graph, variable), "_handle_shapes")}
            if enum := dtype_of_variable(graph, variable):
                attr["_handle_dtypes"] = types_attr([enum])
            if WRITTEN_ON in (source := graph.nodes[variable.node]).attr:
                attr[WRITTEN_ON] = source.attr[WRITTEN_ON]
            body.add(replace(argument, attr=attr))


def place_writes(graph: ProtoGraph) -> None:
    """TensorFlow has not placed the writes inside a call or a branch that it left whole."""
    for node in [node for node in graph.nodes.values() if is_write(node) or node.op == SKIP]:
        source = graph.nodes[variable_of(graph, handles_of(node)[0]).node]
        if WRITTEN_ON in source.attr:
            graph.add(replace(node, device=source.attr[WRITTEN_ON].s.decode()))


def _is_captured(node: ProtoNode) -> bool:
    """Whether a function closes over the handle, which it does once for each variable.

    TensorFlow names a parameter as the user did. It names a capture by a number, or after the op that first
    used it.
    """
    given = node.get("_user_specified_name").s.decode(errors="replace")
    if node.op not in kinds.INPUTS or not given:
        return False
    letters = (re.sub("[^a-z]", "", name.lower()) for name in (given, node.name))
    return given.isdigit() or len(set(letters)) == 2


def _identity(graph: ProtoGraph, variable: Ref) -> object:
    """Equal for one variable, and different for two. None if the graph does not tell."""
    node = graph.nodes[variable.node]
    if node.op != "VarHandleOp":
        return variable if _is_captured(node) else None
    name = node.get("shared_name").s or node.name.encode()
    return variable if name == _ANONYMOUS else name


def _differ_in_type(graph: ProtoGraph, *pair: Ref) -> bool:
    dtypes = [dtype_of_variable(graph, variable) for variable in pair]
    if all(dtypes) and dtypes[0] != dtypes[1]:
        return True
    first, second = (shape_of(graph, variable) for variable in pair)
    return first is not None and second is not None and None not in first + second and first != second


def possible_aliases(graph: ProtoGraph, variables: Collection[Ref]) -> dict[Ref, Ref]:
    """For each of the handles that may be the same variable as another, one such other."""
    aliases: dict[Ref, Ref] = {}
    seen: dict[object, Ref] = {}
    for variable in variables:
        identity = _identity(graph, variable)
        if identity is None:
            others = [other for other in variables if not _differ_in_type(graph, variable, other)]
        else:
            others = [seen.setdefault(identity, variable)]
        for other in others:
            if other != variable:
                aliases[variable], aliases[other] = other, variable
    return aliases
