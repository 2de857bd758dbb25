"""Leaves a loop or a condition only arguments that a cluster can hold.

Variables that it only reads are read once, before it. Constant strings move inside.
"""

from dataclasses import replace

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, STRING, ProtoGraph, ProtoNode, alias
from tfbridge.bridge.graph.library import bare, is_only_lent, operands_of, with_operands
from tfbridge.bridge.graph.terms import Speller
from tfbridge.bridge.normalize.asserts import forward_messages
from tfbridge.bridge.normalize.variables import operand_waits
from tfbridge.bridge.normalize.writes.handles import dtype_of_variable, variable_of
from tfbridge.bridge.normalize.writes.precedence import changes_variables, dtype_of, has_writes
from tfbridge.bridge.normalize.writes.values import take_values
from tfbridge.translate import Ref


def simplify_captures(graph: ProtoGraph) -> None:
    nodes = [node for node in graph.ordered() if node.bodies] if graph.having(kinds.STRUCTURED) else []
    moves: dict[Ref, Ref] = {}
    is_step = bool(nodes) and has_writes(graph)
    for node in () if graph.having(kinds.HAS_VALUE) else nodes:
        # A write that is still inside may be to one of the variables that it reads, by another handle.
        if not {RESOURCE, STRING}.isdisjoint(node.input_types()) and not changes_variables(node):
            moves |= _simplify(graph, node, is_step)
    graph.redirect(moves)


def _uses(body: ProtoGraph, argument: str) -> list[ProtoNode]:
    """The nodes that do more with an argument than pass it on."""
    readers = (node for node in body.nodes.values() if node.op != "Identity")
    return [node for node in readers if any(body.origin(ref) == Ref(argument) for ref in node.inputs)]


def _simplify(graph: ProtoGraph, node: ProtoNode, is_step: bool) -> dict[Ref, Ref]:
    is_loop, operands = node.op in kinds.LOOPS, operands_of(node)
    bodies = [body.copy() for body in node.bodies]
    dropped, dtypes = set(), {}
    for position, (ref, enum) in enumerate(operands):
        if enum not in (RESOURCE, STRING) or not is_only_lent(node, position):
            continue
        uses = [use for body in bodies for use in _uses(body, body.arguments[position])]
        source = graph.nodes[graph.origin(ref).node]
        if not uses or (enum == STRING and source.op == "Const"):
            dropped.add(position)
            for body in bodies:
                name = body.arguments[position]
                inside = bare(replace(source, name=name, controls=())) if uses else ProtoNode(name, "NoOp")
                _rebind(body, name, inside)
        elif all(use.op in ("ReadVariableOp", "VariableShape") for use in uses) and (
            dtype := max(map(dtype_of, uses)) or dtype_of_variable(graph, variable_of(graph, ref))
        ):
            dtypes[position] = dtype
    if not dropped and not dtypes:
        return {}
    s = Speller(graph, node, [*node.controls, *(operand_waits(graph, node) if is_step else ())])
    for position, dtype in dtypes.items():
        operands[position] = s.read(operands[position][0], dtype).ref, dtype
    kept = [position for position in range(len(operands)) if position not in dropped]
    if is_loop:
        turn = bodies[-1]
        turn.results = [Ref(turn.arguments[at]) if at in dtypes else turn.results[at] for at in kept]
    for body in bodies:
        take_values(body, {body.arguments[position]: dtype for position, dtype in dtypes.items()})
        body.arguments = [body.arguments[position] for position in kept]
        forward_messages(body)
        body.prune()
    name = graph.fresh(f"{node.name}/{node.op}")
    graph.add(replace(with_operands(node, [operands[position] for position in kept], bodies), name=name))
    outputs = [Ref(name, number) for number in range(len(node.output_types()))]
    if is_loop:
        numbers = {position: number for number, position in enumerate(kept) if position not in dtypes}
        outputs = [Ref(name, numbers[i]) if i in numbers else ref for i, ref in enumerate(node.inputs)]
    return graph.supplant(node, outputs, node.output_types(), name)


def _rebind(body: ProtoGraph, argument: str, inside: ProtoNode) -> None:
    """Put another node in an argument's place, and correct the Identity nodes that pass it on."""
    for node in [each for each in body.having(("Identity",)) if body.origin(each.inputs[0]) == Ref(argument)]:
        types = inside.output_types()
        body.add(alias(node, node.name, [Ref(argument)] * len(types), types, node.controls))
    body.add(inside)
