"""What the rewrites of this folder may rely on, in the graph that they are building."""

from collections.abc import Sequence

from tfbridge.ir import Builder, Check, Combine, Fn, Graph, Node, Parameter, Premise, Value
from tfbridge.passes.engine.rebuild import Build, Copies, rebuild
from tfbridge.passes.loops.regions import splice
from tfbridge.passes.optimizations.assumptions import Assumption, Judge


class Context:
    """A condition on weights goes to the judge. Any other becomes a Premise."""

    def __init__(self, graph: Graph, judge: Judge) -> None:
        self._graph, self._judge = graph, judge
        self._numbers = {weight.op: position for position, weight in enumerate(graph.weights)}
        self._positions: dict[Value, int] = {}
        self._static: set[Value] = set()
        self._built: list[Node] = []
        self._seen = 0

    def rebuild(self, build: Build) -> Graph:
        def watched(b: Builder, node: Node, copies: Copies) -> Value | None:
            self._built = b.nodes
            return build(b, node, copies)

        return rebuild(self._graph, watched)

    def is_static(self, value: Value) -> bool:
        """Whether a value of the new graph follows from weights and constants alone."""
        for node in self._built[self._seen :]:
            if isinstance(node.op, Parameter):
                if node.op in self._numbers:
                    self._positions[node] = self._numbers[node.op]
                    self._static.add(node)
            elif self._static.issuperset(node.inputs) and not isinstance(node.op, Check):
                self._static.add(node)
        self._seen = len(self._built)
        return value in self._static

    def grants(self, b: Builder, *conditions: Value) -> bool:
        """Whether the weights make every element of the conditions true."""
        holds = _all(b, conditions)
        return self.is_static(holds) and self._judge(Assumption.about([holds], self._positions, bool))

    def judge_inside(self, weights: Sequence[Value]) -> Judge:
        """The judge of an inner graph that gets these static values for its weights."""

        def judge(assumption: Assumption) -> bool:
            values = splice(Builder(), assumption.operands, [weights[at] for at in assumption.sources])
            return self._judge(Assumption.about(values, self._positions, assumption.condition))

        return judge

    def ensures(self, b: Builder, conditions: Sequence[Value]) -> bool:
        """As `grants`, for conditions that may have to wait for the call."""
        late = [each for each in conditions if not self.is_static(each)]
        # The judge is asked even if there is nothing to ask, so that one who refuses all gets no Premise.
        if not self.grants(b, *(each for each in conditions if each not in late)):
            return False
        if late:
            b.emit(Premise(), _all(b, late))
        return True


def _all(b: Builder, conditions: Sequence[Value]) -> Value:
    holds = b.constant(True)
    for each in conditions:
        holds = b.apply(Fn.AND, holds, b.reduce(Combine.MIN, each, range(each.rank), keep_dims=False))
    return holds


def between(b: Builder, low: Value | float, x: Value, high: Value | float) -> Value:
    """False for NaN."""
    return b.apply(Fn.AND, b.apply(Fn.GE, x, low), b.apply(Fn.LE, x, high))
