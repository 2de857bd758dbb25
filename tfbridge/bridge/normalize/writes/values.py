"""Gives the body of a loop or a branch the value of a variable in place of its handle."""

from collections.abc import Mapping

from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, alias, placeholder, type_attr
from tfbridge.bridge.normalize.writes.precedence import dtype_of, is_access
from tfbridge.translate import Ref


def take_values(body: ProtoGraph, dtypes: Mapping[str, int]) -> list[tuple[str, ProtoNode]]:
    """`dtypes` has those of the variables, by argument. No read may come after a write.

    Each write must take a handle and an operand, and becomes that operand. Returns them in order, each with
    its argument.
    """
    source, writes = body.copy(), []
    for node in source.ordered():
        if not (node.op == "Identity" or is_access(node)):
            continue
        if (argument := source.origin(node.inputs[0]).node) not in dtypes:
            continue
        waits = [*node.controls, node.inputs[0].node]
        if node.op == "Identity":
            body.add(alias(node, node.name, [], [], waits))
        elif node.op == "ReadVariableOp":
            body.add(alias(node, node.name, [Ref(argument)], [dtypes[argument]], waits))
        elif node.op == "VariableShape":
            attr = {"T": type_attr(dtypes[argument]), "out_type": node.get("out_type")}
            body.add(node.derive(node.name, "Shape", Ref(argument), controls=waits, **attr))
        else:
            body.add(alias(node, node.name, node.inputs[1:], [dtype_of(node)], waits))
            writes.append((argument, node))
    for argument, enum in dtypes.items():
        body.add(placeholder(argument, enum))
    return writes
