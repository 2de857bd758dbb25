"""Raises a regular loop frame, of Enter, Merge, Switch, NextIteration and Exit nodes, back to a While."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.contexts import Contexts
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, alias, placeholder, types_attr
from tfbridge.bridge.graph.nodes import op_def
from tfbridge.translate import Ref

_REGULAR = frozenset({"Enter", "Merge", "Switch", "NextIteration", "Exit", "LoopCond"})


def raise_frames(graph: ProtoGraph, keep: Container[str]) -> bool:
    """Raise the innermost frames, and say whether there were any."""
    if not graph.having(("LoopCond",)):
        return False
    contexts = Contexts(graph)
    frames = defaultdict(list)
    for node in graph.nodes.values():
        # An Exit belongs to the frame that it leaves.
        frames[contexts.of(node.inputs[0].node if node.op in kinds.EXITS else node.name).frames].append(node)
    outer = {path[:-1] for path in frames}
    targets = set(graph.targets)
    raised = False
    for path, nodes in frames.items():
        is_free = not any(
            (n.name in keep and n.op == "LoopCond") or (n.name in targets and n.op != "Exit") for n in nodes
        )
        if path and path not in outer and is_free and (frame := _Frame(graph, nodes)).is_regular():
            frame.replace_by_while()
            raised = True
    return raised


class _Frame:
    def __init__(self, graph: ProtoGraph, nodes: list[ProtoNode]) -> None:
        self.graph, self.inside = graph, ProtoGraph.of(nodes)
        self.merges, self.switches, self.enters, self.exits, self.conditions = (
            self.inside.having((op,)) for op in ("Merge", "Switch", "Enter", "Exit", "LoopCond")
        )
        self.invariants = [enter for enter in self.enters if enter.get("is_constant").b]

    def _op(self, ref: Ref) -> str:
        return self.inside.nodes[ref.node].op if ref.node in self.inside.nodes else ""

    def _input(self, merge: ProtoNode, op: str) -> ProtoNode:
        return next(self.inside.nodes[ref.node] for ref in merge.inputs if self._op(ref) == op)

    def is_regular(self) -> bool:
        def reads_regularly(node: ProtoNode) -> bool:
            match node.op, [self._op(ref) for ref in node.inputs]:
                case "Merge", sources:
                    return sorted(sources) == ["Enter", "NextIteration"]
                case "Switch", sources:
                    return sources == ["Merge", "LoopCond"]
                case "Exit", sources:
                    return sources == ["Switch"] and node.inputs[0].output == 0
                case "Enter", _:
                    return True
            is_known = op_def(node.op) is not None and (node.op in _REGULAR or node.op not in kinds.DATAFLOW)
            return is_known and all(map(is_loop_value, node.inputs))

        def is_loop_value(ref: Ref) -> bool:
            op = self._op(ref)
            if op == "Enter":
                return bool(self.inside.nodes[ref.node].get("is_constant").b)
            if op in ("Merge", "Switch"):
                return ref.output == (op == "Switch")
            return bool(op) and op not in _REGULAR

        return len(self.conditions) == 1 and all(map(reads_regularly, self.inside.nodes.values()))

    def replace_by_while(self) -> None:
        variables = [*self.merges, *self.invariants]
        types = [node.attr["T"].type for node in variables]
        enters = [*(self._input(merge, "Enter") for merge in self.merges), *self.invariants]
        steps = [self._input(merge, "NextIteration") for merge in self.merges]
        results = [*(step.inputs[0] for step in steps), *(Ref(enter.name) for enter in self.invariants)]
        condition = self._body(variables, self.conditions[0].inputs, self.conditions[0].controls)
        waits = [
            name for node in [*steps, *self.switches, *self.exits, *self.merges] for name in node.controls
        ]
        body = self._body(variables, results, waits)

        parent = self.conditions[0].provisional()
        name = self.graph.fresh(f"{parent.name.removesuffix('/LoopCond')}/While")
        controls = [name for enter in self.enters for name in enter.controls]
        inputs = [enter.inputs[0] for enter in enters]
        loop = parent.derive(name, "While", *inputs, controls=controls, T=types_attr(types))
        for inner in self.inside.nodes:
            del self.graph.nodes[inner]
        self.graph.reserve(self.inside.nodes)
        self.graph.add(replace(loop, bodies=(condition, body)))
        positions = {node.name: position for position, node in enumerate(variables)}
        for exit in self.exits:
            position = positions[self.inside.nodes[exit.inputs[0].node].inputs[0].node]
            self.graph.add(alias(exit, exit.name, [Ref(name, position)], [types[position]]))

    def _body(self, variables: list[ProtoNode], results: Iterable[Ref], waits: Iterable[str]) -> ProtoGraph:
        """The part of the frame that computes `results` from the loop's variables."""
        switched = {Ref(switch.name, 1): switch.inputs[0] for switch in self.switches}

        def is_work(name: str) -> bool:
            return name in self.inside.nodes and self.inside.nodes[name].op not in _REGULAR

        body = ProtoGraph.of(
            (placeholder(node.name, node.attr["T"].type) for node in variables), filter(is_work, waits)
        )
        body.arguments = list(body.nodes)
        body.results = [switched.get(ref, ref) for ref in results]
        for node in self.inside.nodes.values():
            if is_work(node.name):
                inputs = tuple(switched.get(ref, ref) for ref in node.inputs)
                body.add(replace(node, inputs=inputs, controls=tuple(filter(is_work, node.controls))))
        body.prune()
        body.targets = [
            node.name
            for node in body.nodes.values()
            if node.op == "Assert" or node.bodies or node.name in body.targets
        ]
        return body
