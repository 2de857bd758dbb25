"""Leaves a loop or a condition only arguments that a cluster can hold.

Variables that it only reads are read once, before it. Constant strings move inside.
"""

from dataclasses import replace

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import (
    RESOURCE,
    STRING,
    ProtoGraph,
    ProtoNode,
    alias,
    placeholder,
    types_attr,
)
from tfbridge.bridge.graph.library import bare
from tfbridge.bridge.normalize.asserts import forward_messages
from tfbridge.bridge.normalize.variables import operand_waits
from tfbridge.bridge.normalize.writes.precedence import has_writes
from tfbridge.translate import Ref


def simplify_captures(graph: ProtoGraph) -> None:
    nodes = [node for node in graph.ordered() if node.bodies] if graph.having(kinds.STRUCTURED) else []
    moves: dict[Ref, Ref] = {}
    is_step = bool(nodes) and has_writes(graph)
    for node in nodes:
        if not {RESOURCE, STRING}.isdisjoint(node.input_types()):
            moves |= _simplify(graph, node, is_step)
    graph.redirect(moves)


def _uses(body: ProtoGraph, argument: str) -> list[ProtoNode]:
    """The nodes that do more with an argument than pass it on."""
    readers = (node for node in body.nodes.values() if node.op != "Identity")
    return [node for node in readers if any(body.origin(ref) == Ref(argument) for ref in node.inputs)]


def _is_only_lent(node: ProtoNode, position: int) -> bool:
    """Whether a loop hands the argument on unchanged, and whether nothing else returns it."""
    last = node.bodies[-1]
    returned = [
        (body is last, number)
        for body in node.bodies
        for number, ref in enumerate(body.results)
        if body.origin(ref) == Ref(body.arguments[position])
    ]
    return returned == ([(True, position)] if node.op in kinds.LOOPS else [])


def _simplify(graph: ProtoGraph, node: ProtoNode, is_step: bool) -> dict[Ref, Ref]:
    is_loop = node.op in kinds.LOOPS
    first = 0 if is_loop else 1
    values, types = list(node.inputs[first:]), node.input_types()[first:]
    bodies = [body.copy() for body in node.bodies]
    dropped = set()
    controls = [*node.controls, *(operand_waits(graph, node) if is_step else ())]
    for position, enum in enumerate(types):
        if enum not in (RESOURCE, STRING) or not _is_only_lent(node, position):
            continue
        uses = [_uses(body, body.arguments[position]) for body in bodies]
        source = graph.nodes[graph.origin(values[position]).node]
        reads = [use for group in uses for use in group]
        if not reads or (enum == STRING and source.op == "Const"):
            dropped.add(position)
            for body in bodies:
                name = body.arguments[position]
                inside = bare(replace(source, name=name, controls=())) if reads else ProtoNode(name, "NoOp")
                _rebind(body, name, inside)
        elif all(use.op == "ReadVariableOp" for use in reads):
            dtype = reads[0].attr["dtype"]
            name = graph.fresh(f"{node.name}/ReadVariableOp")
            read = node.derive(name, "ReadVariableOp", values[position], controls=controls, dtype=dtype)
            values[position], types[position] = graph.add(read), dtype.type
            for body, group in zip(bodies, uses):
                argument = body.arguments[position]
                _rebind(body, argument, placeholder(argument, dtype.type))
                for use in group:
                    body.add(alias(use, use.name, [Ref(argument)], [dtype.type], use.controls))
    if not dropped and values == list(node.inputs[first:]):
        return {}
    kept = [position for position in range(len(values)) if position not in dropped]
    if is_loop:
        bodies[-1].results = [bodies[-1].results[position] for position in kept]
    for body in bodies:
        body.arguments = [body.arguments[position] for position in kept]
        forward_messages(body)
        body.prune()
    attr = {key: value for key, value in node.attr.items() if key not in ("output_shapes", "_output_shapes")}
    attr["T" if is_loop else "Tin"] = types_attr(types[position] for position in kept)
    inputs = (*node.inputs[:first], *(values[position] for position in kept))
    name = graph.fresh(f"{node.name}/{node.op}")
    graph.add(replace(node, name=name, inputs=inputs, attr=attr, bodies=tuple(bodies)))
    outputs = [Ref(name, number) for number in range(len(node.output_types()))]
    if is_loop:
        numbers = {
            position: number
            for number, position in enumerate(kept)
            if values[position] == node.inputs[position]
        }
        outputs = [Ref(name, numbers[i]) if i in numbers else ref for i, ref in enumerate(node.inputs)]
    return graph.supplant(node, outputs, node.output_types(), name)


def _rebind(body: ProtoGraph, argument: str, inside: ProtoNode) -> None:
    """Put another node in an argument's place, and correct the Identity nodes that pass it on."""
    for node in [each for each in body.having(("Identity",)) if body.origin(each.inputs[0]) == Ref(argument)]:
        types = inside.output_types()
        body.add(alias(node, node.name, [Ref(argument)] * len(types), types, node.controls))
    body.add(inside)
