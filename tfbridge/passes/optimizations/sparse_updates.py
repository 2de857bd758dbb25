"""Respells updates of state that change a few rows as scatters into it, which a backend can do in place."""

import numpy as np

from tfbridge.ir import (
    Broadcast,
    Builder,
    Combine,
    DynamicUpdate,
    Elementwise,
    Fn,
    Graph,
    Node,
    Scatter,
    Value,
    View,
)
from tfbridge.ir.row_updates import Rows
from tfbridge.passes.analysis.scatter_chains import lineage
from tfbridge.passes.engine.rebuild import Copies, rebuild
from tfbridge.passes.engine.splats import splat_value
from tfbridge.passes.simplify.rules import simplify


def scatter_into_state(graph: Graph) -> Graph:
    if not graph.updates or not any(isinstance(node.op, Scatter) for node in graph.nodes):
        return graph
    state = {graph.inputs[port].op for port in graph.updates.values()}

    def is_state(value: Value) -> bool:
        return lineage(value)[-1].op in state

    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        match node.op, [copies[value] for value in node.inputs]:
            case Scatter(), [x, indices, _] if (index := splat_value(indices)) is not None and index < 0:
                return x
            case Elementwise(Fn.SELECT), [condition, first, second] if is_state(first):
                return _choose_rows(b, condition, first, second)
            case Elementwise(Fn.ADD | Fn.SUB as fn), [x, change] if is_state(x):
                return _change_rows(b, fn, x, change)
            case Elementwise(Fn.ADD), [change, x] if is_state(x):
                return _change_rows(b, Fn.ADD, x, change)
        return None

    return simplify(rebuild(graph, build))


def _choose_rows(b: Builder, condition: Value, first: Value, second: Value) -> Value | None:
    """A choice between two updates of one table does both, with the indices of one out of range."""
    while isinstance(condition.op, View):
        condition = condition.inputs[0]
    lines = lineage(first), lineage(second)
    table = next((value for value in lines[0] if value in lines[1]), None)
    if table is None or condition.size != 1:
        return None
    if any(isinstance(step.op, DynamicUpdate) for line in lines for step in line[: line.index(table)]):
        return None
    holds, common = b.reshape(condition, ()), table
    for line, chosen in zip(lines, (holds, b.apply(Fn.NOT, holds))):
        for step in reversed(line[: line.index(common)]):
            if isinstance(step.op, Scatter):
                _, indices, updates = step.inputs
                table = b.emit(step.op, b.reshape(table, step.shape), b.select(chosen, indices, -1), updates)
    return b.reshape(table, first.shape)


def _change_rows(b: Builder, fn: Fn, table: Value, change: Value) -> Value | None:
    """The change is a segment sum, perhaps times a finite constant, and so zero in all other rows."""
    factor = None
    if change.op == Elementwise(Fn.MUL):
        factor, change = sorted(change.inputs, key=lambda value: splat_value(value) is None)
        if (number := splat_value(factor)) is None or not np.isfinite(number):
            return None
        factor = b.constant(number)
    if change.op != Scatter(Combine.SUM, 0):
        return None
    start, indices, updates = change.inputs
    rows = indices.inputs[0] if isinstance(indices.op, Broadcast) else indices
    if splat_value(start) != 0 or not rows.size == rows.shape[0] == indices.shape[0] < table.shape[0]:
        return None
    # Each row's updates are summed first, so that the table's element is rounded once, as it was.
    mentions = Rows(b, b.reshape(rows, [rows.size]))
    totals = b.cast(mentions.totals(updates), table.dtype)
    totals = totals if factor is None else b.mul(totals, factor)
    return mentions.written(table, b.apply(fn, mentions.old(table), totals))
