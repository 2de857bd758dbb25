"""Brings loops and branches into their simplest form, with the outer constants and views inside them."""

from collections.abc import Callable, Hashable, Sequence

from tfbridge.ir import (
    Builder,
    Case,
    Control,
    DynamicSlice,
    DynamicUpdate,
    Elementwise,
    Fn,
    Graph,
    Node,
    Value,
    While,
)
from tfbridge.passes.analysis.ranges import Ranges, is_countable
from tfbridge.passes.engine.splats import splat_value
from tfbridge.passes.loops.counters import Counters
from tfbridge.passes.loops.open_loop import Carried, OpenLoop
from tfbridge.passes.loops.pruning import prune
from tfbridge.passes.loops.regions import Region, emit_case, has_controls, rebuild_controls, splice
from tfbridge.passes.simplify.rules import simplify


def tidy_loops(graph: Graph) -> Graph:
    if not has_controls(graph):
        return graph
    graph = rebuild_controls(prune(graph), _resolve)
    for step in (_merge_carried, _settle_by_ranges, _merge_carried, _read_rows_from_start):
        graph = simplify(_each_graph(each_loop(graph, step), simplify))
    return prune(graph)


def each_loop(graph: Graph, change: Callable[[Builder, OpenLoop], Sequence[Value]]) -> Graph:
    """`change` emits an open loop in some form, and gives its results."""
    return rebuild_controls(
        graph,
        lambda b, node, operands: (
            change(b, OpenLoop.of(node.op, operands)) if isinstance(node.op, While) else None
        ),
    )


def _each_graph(graph: Graph, step: Callable[[Graph], Graph]) -> Graph:
    def build(b: Builder, node: Node, operands: list[Value]) -> list[Value]:
        assert isinstance(node.op, Control)
        return b.control(node.op.with_graphs(list(map(step, node.op.graphs))), operands[0], operands[1:])

    return rebuild_controls(graph, build)


def _resolve(b: Builder, node: Node, operands: list[Value]) -> Sequence[Value] | None:
    """Takes a way that is known by now, and hands on at once what all branches hand on."""
    first, *rest = operands
    known = splat_value(first)
    if isinstance(node.op, While):
        return rest if known is not None and not known else None
    assert isinstance(node.op, Case)
    if known is not None:
        return splice(b, node.op.branches[node.op.chosen(int(known))], rest)
    regions = []
    for branch in node.op.branches:
        inside = Builder()
        regions.append(Region(inside.nodes, splice(inside, branch, rest)))
    choices = zip(*(region.outputs for region in regions))
    return [
        each[0] if len(set(each)) == 1 else result
        for each, result in zip(choices, emit_case(b, first, regions))
    ]


def _merge_carried(b: Builder, loop: OpenLoop) -> list[Value]:
    """Of the carried values that are equal in every turn one stays, and none of those that never change."""
    equals = {each: each.start for each in loop.carried}
    while (refined := _refined(loop, equals)) != equals:
        equals = refined
    loop.replacements.update({each.current: x for each, x in equals.items() if x is not each.current})
    results = {each.current: result for each, result in loop.close(b).items()}
    return [results.get(equals[each], each.start) for each in loop.carried]


def _refined(loop: OpenLoop, equals: dict[Carried, Value]) -> dict[Carried, Value]:
    """Each carried value is taken to equal its start or another one. What of that survives a turn."""
    numbers = {each.current: value for each, value in equals.items()}
    seen: dict[Hashable, Value] = {}
    for node in loop.inside.nodes:
        if node not in numbers:
            numbers[node] = seen.setdefault((node.op, *(numbers.get(x, x) for x in node.inputs)), node)
    leaders: dict[Hashable, Value] = {}
    refined = {}
    for each in loop.carried:
        following = numbers.get(each.following, each.following)
        stays = equals[each] is each.start and (following is each.start or not each.start.size)
        refined[each] = each.start if stays else leaders.setdefault((equals[each], following), each.current)
    return refined


def _settle_by_ranges(b: Builder, loop: OpenLoop) -> list[Value]:
    """Decides the comparisons and clamps that the counters' ranges decide, and with them most checks."""
    ranges = Counters(loop, Ranges()).ranges(loop.most_turns)
    for node in loop.varying():
        if not isinstance(node.op, Elementwise) or not all(map(is_countable, (node, *node.inputs))):
            continue
        if (only := ranges.of(node).only) is not None:
            loop.replacements[node] = loop.inside.full(node.shape, only, node.dtype)
        elif node.op.fn in (Fn.MIN, Fn.MAX):
            low, high = sorted(node.inputs, key=ranges.of)
            if ranges.of(low).most <= ranges.of(high).least:
                loop.replacements[node] = low if node.op.fn is Fn.MIN else high
    return list(loop.close(b).values())


def _read_rows_from_start(b: Builder, loop: OpenLoop) -> list[Value]:
    """Where each turn reads and writes a row of its own, it reads what the loop started with."""
    counters, readers = Counters(loop, Ranges()), loop.readers()
    for each in loop.carried:
        write = each.following
        if not isinstance(write.op, DynamicUpdate) or write.inputs[0] is not each.current:
            continue
        _, row, *starts = write.inputs
        moves = any(counters.stride(x) and row.shape[axis] == 1 for axis, x in zip(write.op.axes, starts))
        for read in readers[each.current] if write.op.inside and moves else ():
            is_same_row = read and isinstance(read.op, DynamicSlice) and read.op.axes == write.op.axes
            if read and is_same_row and read.shape == row.shape and list(read.inputs[1:]) == starts:
                loop.inside.origins = read.origins
                loop.replacements[read] = loop.inside.emit(read.op, each.start, *starts)
    return list(loop.close(b).values())
