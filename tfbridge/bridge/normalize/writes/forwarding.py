"""Gives each read after a write the written value, and moves the writes behind the work.

A stretch is collapsed or replayed. Collapsed, it is one first read of each variable, pure ops, and one last
AssignVariableOp, which is what a program needs to update a buffer in place. Replayed, TensorFlow runs the
original writes after the work. That keeps an addition atomic beside other threads, and a row's cost a row's.
"""

from collections.abc import Callable, Container
from dataclasses import replace

import tensorflow as tf

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, alias, type_attr
from tfbridge.bridge.graph.nodes import CONTROL, PartialShape
from tfbridge.bridge.graph.shapes import declared_shape, shape_attrs
from tfbridge.bridge.graph.terms import Speller, Term
from tfbridge.bridge.normalize.writes.formulas import FORMULAS, spell
from tfbridge.bridge.normalize.writes.handles import handles_of, shape_of
from tfbridge.bridge.normalize.writes.observers import Observers
from tfbridge.bridge.normalize.writes.precedence import dtype_of, is_access, is_write, members
from tfbridge.bridge.normalize.writes.stretches import Stretch, Stretches
from tfbridge.translate import Ref

ASSIGN = "AssignVariableOp"
InPlace = Callable[[ProtoNode], bool]
"""Whether the variables of a write live where the program runs."""


def forward_writes(
    graph: ProtoGraph, keep: Container[str], in_place: InPlace, is_branch: bool = False
) -> dict[str, str]:
    """Returns the writes that stay where they are for want of a proof, each with the reason.

    In a branch that is to become a choice, handles are known to differ, and no read may stay after a write.
    """
    if graph.having((kinds.ENCAPSULATE,)) or not any(map(is_write, graph.nodes.values())):
        return {}
    forwarder = _Forwarder(graph, in_place, is_branch)
    left = {}
    for stretch in forwarder.stretches.all:
        if not any(write.name in keep for write in stretch.writes) and (reason := forwarder.take(stretch)):
            left[stretch.writes[0].name] = reason
    forwarder.read_weights_early()
    forwarder.finish()
    return left


def _on_host(node: ProtoNode) -> ProtoNode:
    """Pure ops belong with the rest of the work, wherever their variable lives."""
    device = tf.DeviceSpec.from_string(node.device)
    if device.device_type in (None, "CPU", "GPU"):
        return node
    return replace(node, device=device.replace(device_type="CPU", device_index=0).to_string())


class _Forwarder:
    def __init__(self, graph: ProtoGraph, in_place: InPlace, is_branch: bool) -> None:
        self._graph, self._source, self._in_place = graph, graph.copy(), in_place
        self.stretches = Stretches(self._source, may_alias=not is_branch)
        self._observers = Observers(self._source, self.stretches)
        work = (n for n in graph.nodes.values() if is_access(n) or kinds.is_compute(n.op))
        self._before_work = graph.ancestors(
            graph.nodes if is_branch else (name for node in work for name in node.sources)
        )
        self._moves: dict[Ref, Ref] = {}
        self._anchors: dict[Ref, str] = {}
        self._commits: dict[str, list[str]] = {}
        """The writes that TensorFlow will run, each with the reads and writes that must come before it."""
        self._forwarded: set[str] = set()

    def take(self, stretch: Stretch) -> str | None:
        """Rewrite the stretch, or say why not."""
        if reason := self.stretches.doubt(stretch):
            return reason
        unspelled = [write for write in stretch.writes if not self._can_spell(write, stretch)]
        # Where a call overwrites a variable, what another thread adds meanwhile is lost anyway.
        overwrites = all(any(write.op == ASSIGN for write in chain) for chain in stretch.chains.values())
        collapses = (
            not unspelled
            and (overwrites or all(map(self._in_place, stretch.writes)))
            and self._observers.see_all_or_none(stretch)
        )
        reads = [
            read
            for read in stretch.reads
            if collapses or read.name in self._before_work or not self._last_before(read, stretch)
        ]
        after = self.stretches.precedence.accesses
        for write in stretch.writes:
            is_read = any(after[read.name] & self.stretches.bits([write]) for read in reads)
            if write in unspelled and is_read:
                return f"only TensorFlow can compute what {write.op} '{write.name}' writes"
        self._rewrite(stretch, reads, collapses, unspelled)
        return None

    def read_weights_early(self) -> None:
        """A variable that the graph does not write need wait for fences only, and not for the work."""
        order = self.stretches.precedence
        for read in self.stretches.weight_reads:
            waits = self._waits(read)
            if not order.fence_names.issuperset(waits):
                anchors = list(map(self._anchor, members(order.fences[read.name], order.fence_list)))
                name, handle = self._graph.fresh(f"{read.name}/early"), self._source.origin(read.inputs[0])
                early = replace(read, name=name, inputs=(handle,), controls=tuple(anchors))
                self._forward(read, self._graph.add(early), dtype_of(read), anchors)

    def _can_spell(self, write: ProtoNode, stretch: Stretch) -> bool:
        if write.op != ASSIGN:
            return write.op in FORMULAS
        variable = self.stretches.variables[write.name][0]
        checks_itself = write is stretch.chains[variable][-1]
        return checks_itself or not write.get("validate_shape").b or self._shape(variable) is not None

    def _shape(self, variable: Ref) -> PartialShape:
        reads = (node for node in self.stretches.accesses[variable] if node.op == "ReadVariableOp")
        shapes = [
            shape_of(self._source, variable),
            *(declared_shape(self._source, Ref(r.name)) for r in reads),
        ]
        return next((shape for shape in shapes if shape is not None and None not in shape), None)

    def _last_before(self, read: ProtoNode, stretch: Stretch) -> str | None:
        after, chain = self.stretches.precedence, stretch.chains[self.stretches.variables[read.name][0]]
        return next((w.name for w in reversed(chain) if after.accesses[read.name] & after.bit[w.name]), None)

    def _anchor(self, fence: Ref) -> str:
        """Only a data edge says which way a Switch must have gone."""
        if fence.output != CONTROL and fence not in self._anchors:
            switch = self._source.nodes[fence.node]
            name = self._graph.fresh(f"{switch.name}/taken")
            self._anchors[fence] = self._graph.add(alias(switch, name, [fence], switch.input_types())).node
        return self._anchors.get(fence, fence.node)

    def _waits(self, access: ProtoNode) -> list[str]:
        """What an access waits for, also by way of its handles."""
        waits = list(access.controls)
        for ref in handles_of(access):
            while (forward := self._source.nodes[ref.node]).op == "Identity":
                waits += forward.controls
                ref = forward.inputs[0]
        return waits

    def _first_read(self, variable: Ref, write: ProtoNode, anchors: list[str]) -> Ref:
        handle = self._source.origin(handles_of(write)[self.stretches.variables[write.name].index(variable)])
        attr = {"dtype": type_attr(dtype_of(write)), **shape_attrs(self._shape(variable))}
        name = self._graph.fresh(f"{write.name}/ReadVariableOp")
        return self._graph.add(write.derive(name, "ReadVariableOp", handle, controls=anchors, **attr))

    def _rewrite(
        self, stretch: Stretch, reads: list[ProtoNode], collapses: bool, unspelled: list[ProtoNode]
    ) -> None:
        graph, anchors = self._graph, list(map(self._anchor, stretch.fences))
        first = {v: self._first_read(v, chain[0], anchors) for v, chain in stretch.chains.items()}
        values: dict[tuple[Ref, str | None], Ref] = {(v, None): ref for v, ref in first.items()}
        current, before = dict(first), {variable: ref.node for variable, ref in first.items()}
        sources = {self._last_before(read, stretch) for read in reads}
        for write in stretch.writes:
            variables, parent = self.stretches.variables[write.name], _on_host(write)
            operands = [ref.node for ref in write.inputs if ref not in handles_of(write)]
            operands = [name for name in operands if self._source.nodes[name].op not in kinds.SWITCHES]
            name = graph.fresh(f"{write.name}/ready")
            ready = graph.add(alias(parent, name, [], [], [*self._waits(write), *operands, *anchors])).node
            last_of = [v for v in variables if stretch.chains[v][-1] is write]
            s = Speller(graph, parent.provisional(adds_work=not collapses), [ready])
            if write not in unspelled:
                results = self._spell(s, variables, current, is_used=write.name in sources or not last_of)
                # A write that is replayed makes its own checks.
                if s.checks and collapses:
                    checked = Speller(graph, s.parent, s.checks)
                    results = [checked.apply("Identity", Term(s, r, dtype_of(write))).ref for r in results]
                current.update(zip(variables, results))
                values.update(((variable, write.name), current[variable]) for variable in variables)
            if collapses:
                done = alias(parent, graph.fresh(f"{write.name}/done"), [], [], (r.node for r in results))
                ready = graph.add(done).node
                self._collapse(write, {v: (first[v], current[v]) for v in last_of}, ready)
            else:
                graph.add(replace(write, controls=(ready,)))
                self._commits[write.name] = [before[variable] for variable in variables]
                before.update(dict.fromkeys(variables, write.name))
            self._moves[Ref(write.name, CONTROL)] = Ref(ready, CONTROL)
        for read in reads:
            value = values[self.stretches.variables[read.name][0], self._last_before(read, stretch)]
            self._forward(read, value, dtype_of(stretch.writes[0]), anchors)

    def _spell(self, s: Speller, variables: list[Ref], current: dict[Ref, Ref], is_used: bool) -> list[Ref]:
        write = s.parent
        if write.op != ASSIGN:
            positions = (write.inputs.index(handle) for handle in handles_of(write))
            return spell(s, {position: current[v] for position, v in zip(positions, variables)})
        value, shape = Term(s, write.inputs[1], dtype_of(write)), self._shape(variables[0])
        if is_used and write.get("validate_shape").b and shape is not None:
            return [s.shaped(value, shape).ref]
        return [s.apply("Identity", value).ref]

    def _collapse(self, write: ProtoNode, finals: dict[Ref, tuple[Ref, Ref]], done: str) -> None:
        """Put the last assignments in the write's place. `finals` has their first reads and their values."""
        graph, names = self._graph, []
        is_alone = len(finals) == 1
        for first, value in finals.values():
            attr = dict(write.attr) if write.op == ASSIGN else {"dtype": type_attr(dtype_of(write))}
            names.append(write.name if is_alone else graph.fresh(f"{write.name}/{ASSIGN}"))
            handle = graph.nodes[first.node].inputs[0]
            graph.add(write.derive(names[-1], ASSIGN, handle, value, **attr))
            self._commits[names[-1]] = [first.node]
        if not is_alone:
            graph.add(alias(_on_host(write), write.name, [], [], [done, *names]))
            if finals:
                self._commits[write.name] = []

    def _forward(self, read: ProtoNode, value: Ref, enum: int, anchors: list[str]) -> None:
        parent, waits = _on_host(read), [*self._waits(read), *anchors]
        self._forwarded.add(read.name)
        if read.op == "VariableShape":
            attr = {"T": type_attr(enum), "out_type": read.get("out_type")}
            self._graph.add(parent.derive(read.name, "Shape", value, controls=waits, **attr))
        else:
            self._graph.add(alias(parent, read.name, [value], [enum], waits))

    def finish(self) -> None:
        graph = self._graph
        graph.redirect(self._moves)
        real = [name for name in self._commits if name in self._source.nodes]
        self._observers.make_wait(graph, real, self._forwarded)
        # A first read that nothing needs must go: its variable may have no value yet.
        for name, earlier in self._commits.items():
            writes = [each for each in earlier if each in self._commits]
            graph.add(replace(graph.nodes[name], controls=(*graph.nodes[name].controls, *writes)))
        graph.prune()
        for name, earlier in self._commits.items():
            reads = [each for each in earlier if each in graph.nodes and each not in self._commits]
            graph.add(replace(graph.nodes[name], controls=(*graph.nodes[name].controls, *reads)))
