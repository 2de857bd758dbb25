"""Moves out of a loop what is the same in all turns, and out of a branch what follows from weights alone."""

from dataclasses import replace

from tfbridge.ir import Builder, Case, Graph, Node, Value, While
from tfbridge.passes.analysis.dependence import weight_only
from tfbridge.passes.loops.pruning import prune
from tfbridge.passes.loops.regions import has_controls, rebuild_controls, splice
from tfbridge.passes.partition.pieces import weight_sources
from tfbridge.passes.partition.weight_work import split_weight_work


def hoist(graph: Graph) -> Graph:
    """Afterwards the weights of each inner graph are just the invariants that follow from outer weights."""
    if not has_controls(graph):
        return graph
    static = weight_only(graph)

    def build(b: Builder, node: Node, operands: list[Value]) -> list[Value]:
        are_weights = [value in static for value in node.inputs[1:]]
        if isinstance(node.op, While):
            return _hoist_from_loop(b, node.op, operands, are_weights[node.op.carried :])
        assert isinstance(node.op, Case)
        return _hoist_from_branches(b, node.op, operands, are_weights)

    return prune(rebuild_controls(graph, build))


def _hoist_from_loop(b: Builder, op: While, operands: list[Value], are_weights: list[bool]) -> list[Value]:
    ports, invariants = [*op.body.inputs, *op.body.weights], operands[1 + op.carried :]
    body = replace(op.body, inputs=ports[: op.carried], weights=ports[op.carried :])
    before, body = split_weight_work(body, every_product=True)
    invariants += splice(b, before, invariants)
    are_weights += [all(are_weights[i] for i in sources) for sources in weight_sources(before)]
    changing, weights = _divided(body.weights, are_weights)
    body = replace(body, inputs=body.inputs + changing, weights=weights)
    changing, weights = _divided(invariants, are_weights)
    return b.control(
        op.with_graphs([body]), operands[0], [*operands[1 : 1 + op.carried], *changing, *weights]
    )


def _hoist_from_branches(b: Builder, op: Case, operands: list[Value], are_weights: list[bool]) -> list[Value]:
    changing, weights = _divided(operands[1:], are_weights)
    branches, prepared = [], []
    for branch in op.branches:
        inputs, its_weights = _divided([*branch.inputs, *branch.weights], are_weights)
        before, rest = split_weight_work(replace(branch, inputs=inputs, weights=its_weights))
        branches.append(rest)
        prepared.append(splice(b, before, weights))
    for number, branch in enumerate(branches):
        unused, ports = Builder(), branch.weights[: len(weights)]
        for owner, values in enumerate(prepared):
            own = branch.weights[len(weights) :]
            ports += own if owner == number else [unused.parameter("unused", x.type) for x in values]
        branches[number] = replace(branch, nodes=unused.nodes + branch.nodes, weights=ports)
    hoisted = [value for values in prepared for value in values]
    return b.control(op.with_graphs(branches), operands[0], [*changing, *weights, *hoisted])


def _divided(values: list[Value], are_weights: list[bool]) -> tuple[list[Value], list[Value]]:
    pairs = list(zip(values, are_weights, strict=True))
    return [x for x, is_weight in pairs if not is_weight], [x for x, is_weight in pairs if is_weight]
