"""Runs rewrite rules to a fixed point, merging equal nodes and dropping dead ones on the way.

A rule looks at one node, whose inputs are final, and returns the value to use instead, or None.
What it builds is visited next, so one sweep does nearly everything.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tfbridge.ir import Builder, Graph, Node, Op, Value
from tfbridge.passes.engine.dead_code import is_always_kept, remove_dead_code
from tfbridge.passes.engine.origins import Heirs
from tfbridge.passes.engine.splats import is_splat

T = TypeVar("T")


class Rewriter(Builder):
    """The builder that rules get. It also knows who reads each value."""

    def __init__(self, reads: dict[Value, int]) -> None:
        super().__init__()
        self._reads = reads
        self._remembered: dict[Hashable, Any] = {}
        self.found_shared: set[Value] = set()

    def has_one_user(self, value: Value) -> bool:
        """Whether one node reads `value`, once, and nothing else needs it. Never true of a parameter."""
        if self._reads[value] == 1:
            return True
        self.found_shared.add(value)
        return False

    def remember(self, analysis: Callable[..., T], *arguments: Hashable) -> T:
        """`analysis(*arguments)`, computed once in a sweep."""
        key = analysis, arguments
        if key not in self._remembered:
            self._remembered[key] = analysis(*arguments)
        return self._remembered[key]


Rule = Callable[[Rewriter, Node], Value | None]
_TARGETS: dict[Rule, tuple[type[Op], ...]] = {}


def rewrites(*ops: type[Op]) -> Callable[[Rule], Rule]:
    """Declares a rule, and the ops that it is to be tried on."""

    def declare(rule: Rule) -> Rule:
        _TARGETS[rule] = ops
        return rule

    return declare


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """Rules are tried in order. Each must make progress by some measure, or this never ends."""
    graph = remove_dead_code(graph)
    while True:
        sweep = _Sweep(graph, rules)
        graph = sweep.run()
        if not sweep.may_have_missed():
            return graph


class _Sweep:
    def __init__(self, graph: Graph, rules: Sequence[Rule]) -> None:
        self.graph, self.rules = graph, rules
        self.rules_by_op: dict[type[Op], list[Rule]] = {}
        self.reads: dict[Value, int] = {}
        """For each live node: its reads by nodes and outputs, and one more if it is always kept."""
        self.replacements: dict[Value, Value] = {}
        self.visited: dict[tuple[Op, tuple[Value, ...]], Node] = {}
        self.order: list[Node] = []
        self.pending = graph.nodes[::-1]
        self.heirs = Heirs()
        self.b = Rewriter(self.reads)
        self._count(graph.nodes)
        for value in graph.outputs:
            self.reads[value] += 1

    def run(self) -> Graph:
        while self.pending:
            self._visit(self.pending.pop())
        if not self.replacements:
            return self.graph
        nodes = [node for node in self.order if node in self.reads]
        outputs = [self._current(value) for value in self.graph.outputs]
        return self.heirs.settle(self.graph, replace(self.graph, nodes=nodes, outputs=outputs))

    def may_have_missed(self) -> bool:
        """Whether a rule held back for a value's other users, which have gone since."""
        return any(self.reads.get(value) == 1 for value in self.b.found_shared)

    def _visit(self, node: Node) -> None:
        if not self.replacements.keys().isdisjoint(node.inputs):
            stale, node = node, Node(node.op, tuple(map(self._current, node.inputs)), node.type, node.origins)
            self.reads[node] = self.reads.pop(stale)
            self.replacements[stale] = node
            self.heirs.bequeath(stale, node)
        key = node.op, node.inputs
        twin = self.visited.get(key)
        if twin is not None and twin in self.reads:
            self._replace(node, twin)
            if not is_splat(node):  # Or the number 0 would be named after half of the model.
                self.heirs.bequeath(node, twin)
        elif not self._apply_rules(node):
            self.visited[key] = node
            self.order.append(node)

    def _apply_rules(self, node: Node) -> bool:
        kind, b = type(node.op), self.b
        if kind not in self.rules_by_op:
            self.rules_by_op[kind] = [rule for rule in self.rules if issubclass(kind, _TARGETS[rule])]
        b.origins = node.origins
        for rule in self.rules_by_op[kind]:
            result = rule(b, node)
            if result is not None:
                assert result.type == node.type, f"{rule.__name__} turned {node} into {result}"
                built = self._take_built(result)
                self.heirs.share_out(self._replace(node, result), built, result)
                self.pending += reversed(built)
                return True
            b.nodes.clear()
        return False

    def _take_built(self, result: Value) -> list[Node]:
        needed, built = {result}, []
        for node in reversed(self.b.nodes):
            if node in needed or is_always_kept(node):
                needed.update(node.inputs)
                built.append(node)
        built.reverse()
        self.b.nodes.clear()
        self._count(built)
        return built

    def _count(self, nodes: list[Node]) -> None:
        reads = self.reads
        for node in nodes:
            reads[node] = int(is_always_kept(node))
            for value in node.inputs:
                reads[value] += 1

    def _replace(self, old: Node, new: Value) -> list[Node]:
        """Returns the nodes that died: `old`, and those that only it needed."""
        self.replacements[old] = new
        self.reads[new] += self.reads.pop(old) - is_always_kept(old)
        dead = [old]
        for node in dead:
            for value in node.inputs:
                self.reads[value] -= 1
                if not self.reads[value]:
                    del self.reads[value]
                    dead.append(value)
        return dead

    def _current(self, value: Value) -> Value:
        passed = []
        while value in self.replacements:
            passed.append(value)
            value = self.replacements[value]
        for old in passed[:-1]:
            self.replacements[old] = value
        return value
