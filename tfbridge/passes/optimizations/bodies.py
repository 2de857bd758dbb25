"""Runs the passes on the graphs of loops and branches."""

from collections.abc import Callable, Sequence

from tfbridge.ir import Builder, Control, Graph, Node, Value
from tfbridge.passes.loops.hoisting import hoist
from tfbridge.passes.loops.regions import has_controls, rebuild_controls, splice
from tfbridge.passes.optimizations.assumptions import Assumption, Judge


def optimize_bodies(graph: Graph, optimize: Callable[[Graph, Judge], Graph], judge: Judge) -> Graph:
    """What the passes make of an inner graph's weights leaves it, and so becomes the outer graph's work."""
    if not has_controls(graph):
        return graph
    graph = hoist(graph)
    positions = {weight: position for position, weight in enumerate(graph.weights)}

    def judge_of(weights: Sequence[Value]) -> Judge:
        def judge_inside(assumption: Assumption) -> bool:
            values = splice(Builder(), assumption.operands, [weights[at] for at in assumption.sources])
            return judge(Assumption.about(values, positions, assumption.condition))

        return judge_inside

    def build(b: Builder, node: Node, operands: list[Value]) -> list[Value]:
        assert isinstance(node.op, Control)
        graphs = [optimize(inner, judge_of(node.inputs[1 + len(inner.inputs) :])) for inner in node.op.graphs]
        return b.control(node.op.with_graphs(graphs), operands[0], operands[1:])

    return hoist(rebuild_controls(graph, build))
