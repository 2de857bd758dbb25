"""Keeps Asserts from splitting a model."""

from dataclasses import replace

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import BOOL, STRING, ProtoGraph, ProtoNode, alias, type_attr
from tfbridge.bridge.normalize.calls import splice
from tfbridge.translate import Ref

_GUARD_OPS = frozenset({"Assert", "Const", "Identity", "NoOp", "Placeholder"})


def _is_guard(node: ProtoNode) -> bool:
    ops = {inner.op for body in node.bodies for inner in body.nodes.values()}
    only_flags = {node.attr["Tcond"].type, *node.output_types()} == {BOOL}
    return "Assert" in ops and ops <= _GUARD_OPS and only_flags


def flatten_assert_guards(graph: ProtoGraph) -> None:
    """Replace the If that tf.debugging wraps an Assert in by an Assert that holds where it would not run."""
    guards = [node for node in graph.having(kinds.IFS) if _is_guard(node)]
    may_be_dead = bool(guards and graph.having(kinds.DATAFLOW))
    moves: dict[Ref, Ref] = {}
    for node in guards:
        condition, *values = node.inputs
        otherwise = graph.add(node.derive(graph.fresh(f"{node.name}/not"), "LogicalNot", condition))
        branch = replace(node, controls=(*node.controls, otherwise.node))
        results, effects = [], []
        for body, skipped in zip(node.bodies, (otherwise, condition)):
            added, values_out, waits = splice(graph, branch, body, values, may_be_dead)
            for check in (each for each in added if each.op == "Assert"):
                name = graph.fresh(f"{check.name}/holds")
                holds = graph.add(node.derive(name, "LogicalOr", skipped, check.inputs[0]))
                graph.add(replace(check, inputs=(holds, *check.inputs[1:])))
                waits.append(check.name)
            results.append(values_out)
            effects += waits
        done = graph.add(alias(node, graph.fresh(f"{node.name}/done"), [], [], effects)).node
        selects = [
            node.derive(
                graph.fresh(f"{node.name}/output"),
                "SelectV2",
                condition,
                *pair,
                controls=[done],
                T=type_attr(BOOL),
            )
            for pair in zip(*results)
        ]
        moves |= graph.supplant(node, list(map(graph.add, selects)), node.output_types(), done)
    graph.redirect(moves)


def forward_messages(graph: ProtoGraph) -> None:
    """Let each Assert read its constant strings directly, so that they can be folded into its message."""
    for node in graph.having(("Assert",)):
        inputs, controls = list(node.inputs), list(node.controls)
        for position, enum in enumerate(node.input_types()):
            if enum == STRING and graph.nodes[graph.origin(inputs[position]).node].op == "Const":
                while (forward := graph.nodes[inputs[position].node]).op == "Identity":
                    inputs[position] = forward.inputs[0]
                    controls += forward.controls
        graph.add(replace(node, inputs=tuple(inputs), controls=tuple(controls)))
