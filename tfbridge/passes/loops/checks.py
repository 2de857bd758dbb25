"""Lifts the Checks of loops and branches into the outermost graph, where they are read after the run."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from tfbridge.ir import Builder, Case, Check, Control, Fn, Graph, Node, Result, Value, While, all_nodes
from tfbridge.passes.engine.rebuild import Copies, rebuild
from tfbridge.passes.loops.regions import has_controls


def lift_checks(graph: Graph) -> Graph:
    """A loop stops at its first failure, and none starts after one: on refused values it might never end."""
    if not has_controls(graph) or not any(isinstance(node.op, Check) for node in all_nodes(graph)):
        return graph
    results: dict[Node, list[Value]] = {}
    held: list[Value] = []

    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        operands = [copies[x] for x in node.inputs]
        if isinstance(node.op, Check):
            held.append(operands[0])
        elif isinstance(node.op, Result) and node.inputs[0] in results:
            return results[node.inputs[0]][node.op.position]
        elif isinstance(node.op, Control):
            op = node.op.with_graphs(list(map(lift_checks, node.op.graphs)))
            if held and _may_not_end(op):
                held[:] = [_all(b, held)]
            gate = held[0] if held and _may_not_end(op) else None
            start = len(b.nodes)
            results[node] = _lift(b, op, operands, gate)
            held.extend(added.inputs[0] for added in b.nodes[start:] if isinstance(added.op, Check))
            return b.constant(True)
        return None

    return rebuild(graph, build)


def _may_not_end(op: Control) -> bool:
    inner = (node.op for graph in op.graphs for node in all_nodes(graph))
    return any(isinstance(each, While) and each.turns is None for each in (op, *inner))


def _all(b: Builder, conditions: Sequence[Value]) -> Value:
    return functools.reduce(functools.partial(b.apply, Fn.AND), dict.fromkeys(conditions))


def _lift(b: Builder, op: Control, operands: list[Value], gate: Value | None) -> list[Value]:
    """`gate` says whether the checks so far hold."""
    if isinstance(op, Case):
        return _lift_from_branches(b, op, operands, gate)
    assert isinstance(op, While)
    starts = operands[0] if gate is None else b.apply(Fn.AND, operands[0], gate)
    if not op.has_checks:
        return b.control(op, starts, operands[1:])
    checks, body = _without_checks(op.body)
    # The checks of many lists are of one index, and share what carries them out.
    wanted = [(x, at == 0) for check in checks for at, x in enumerate(check.inputs)]
    reports, count = list(dict.fromkeys(wanted)), op.carried
    added = Builder()
    added.nodes += body.nodes
    inputs = [
        *body.inputs[:count],
        *(added.parameter("report", x.type) for x, _ in reports),
        *body.inputs[count:],
    ]
    goes_on = _all(added, [body.outputs[count], *(check.inputs[0] for check in checks)])
    body = added.finish_body(inputs, [*body.outputs[:count], *(x for x, _ in reports)], goes_on, body.weights)
    carried = [*operands[1 : 1 + count], *(b.full(x.shape, is_flag, x.dtype) for x, is_flag in reports)]
    results = b.control(replace(op, body=body, turns=None), starts, [*carried, *operands[1 + count :]])
    last = dict(zip(reports, results[count:]))
    _emit_checks(b, checks, [last[report] for report in wanted])
    return results


def _lift_from_branches(b: Builder, op: Case, operands: list[Value], gate: Value | None) -> list[Value]:
    count, index = len(op.result_types), operands[0]
    checks, graphs = map(list, zip(*map(_without_checks, op.branches)))
    if gate is not None:
        idle = Builder()
        ports = [idle.parameter("unused", value.type) for value in operands[1:]]
        zeros = [idle.full(type.shape, 0, type.dtype) for type in op.result_types]
        split = len(graphs[0].inputs)
        checks, graphs = [[], *checks], [idle.finish(ports[:split], zeros, ports[split:]), *graphs]
        index = b.select(gate, b.select(b.apply(Fn.LT, index, 0), -1, b.add(index, 1)), 0)
    branches = []
    for number, graph in enumerate(graphs):
        added, outputs = Builder(), graph.outputs[:count]
        for owner, own in enumerate(checks):
            outputs += graph.outputs[count:] if owner == number else _passing(added, own)
        branches.append(replace(graph, nodes=graph.nodes + added.nodes, outputs=outputs))
    results = b.control(Case(tuple(branches)), index, operands[1:])
    _emit_checks(b, [check for own in checks for check in own], results[count:])
    return results


def _without_checks(graph: Graph) -> tuple[list[Node], Graph]:
    """The graph gives its Checks' inputs as further outputs."""
    checks = [node for node in graph.nodes if isinstance(node.op, Check)]
    nodes = [node for node in graph.nodes if not isinstance(node.op, Check)]
    outputs = [*graph.outputs, *(value for check in checks for value in check.inputs)]
    return checks, replace(graph, nodes=nodes, outputs=outputs)


def _passing(b: Builder, checks: Sequence[Node]) -> list[Value]:
    """Inputs with which the checks hold."""
    return [b.full(x.shape, at == 0, x.dtype) for check in checks for at, x in enumerate(check.inputs)]


def _emit_checks(b: Builder, checks: Sequence[Node], inputs: Sequence[Value]) -> None:
    remaining = iter(inputs)
    for check in checks:
        b.origins = check.origins
        b.emit(check.op, *(next(remaining) for _ in check.inputs))
