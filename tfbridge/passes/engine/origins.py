"""Carries TF names from the nodes that a rewrite removes to those that do their work."""

from collections.abc import Hashable, Sequence

from tfbridge.ir import BatchMatMulTranspose, Elementwise, Graph, Node, Value, merge_origins
from tfbridge.passes.engine.splats import is_splat


class Heirs:
    """Names move once, at the end. Moving them at each step would be quadratic in a chain that collapses."""

    def __init__(self) -> None:
        self._heir: dict[Node, Node] = {}

    def bequeath(self, dead: Node, heir: Node) -> None:
        self._heir[dead] = heir

    def share_out(self, dead: Sequence[Node], built: Sequence[Node], result: Value) -> None:
        """A dead node's heir is a new node of its own kind if there is one, and the result otherwise."""
        by_kind = {_kind(node): node for node in built}
        for node in dead:
            if node is dead[0] or not is_splat(node):
                self._heir[node] = by_kind.get(_kind(node), result)

    def settle(self, before: Graph, after: Graph) -> Graph:
        """`after`, with the names of the nodes of `before` on their last heirs."""
        inherited: dict[Node, list[tuple[str, ...]]] = {}
        for node in before.nodes:
            if node.origins:
                inherited.setdefault(self._last_heir(node), []).append(node.origins)
        renamed: dict[Node, Node] = {}
        for node in after.nodes:
            groups = inherited.get(node)
            origins = (
                node.origins
                if not groups or groups == [node.origins]
                else merge_origins(*groups, node.origins)
            )
            inputs = tuple(map(renamed.__getitem__, node.inputs))
            unchanged = origins is node.origins and inputs == node.inputs
            renamed[node] = node if unchanged else Node(node.op, inputs, node.type, origins)
        parameters, outputs, weights = (
            [renamed[value] for value in group] for group in (after.inputs, after.outputs, after.weights)
        )
        return Graph(list(renamed.values()), parameters, outputs, weights, after.updates)

    def _last_heir(self, node: Node) -> Node:
        passed = []
        while node in self._heir:
            passed.append(node)
            node = self._heir[node]
        for dead in passed[:-1]:
            self._heir[dead] = node
        return node


def _kind(node: Node) -> Hashable:
    if isinstance(node.op, Elementwise):
        return node.op.fn
    return "product" if isinstance(node.op, BatchMatMulTranspose) else type(node.op).__name__
