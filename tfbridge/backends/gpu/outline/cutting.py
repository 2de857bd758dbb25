"""Cuts a graph at its loops and branches. Each value is computed in the last section that allows it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from tfbridge.backends.gpu.fusion.roots import skip_views
from tfbridge.backends.gpu.outline.counters import counters_of
from tfbridge.backends.gpu.outline.tasks import Branching, Counting, Known, Loop, Outline, Section, Slot, Task
from tfbridge.ir import (
    Builder,
    Case,
    Constant,
    Control,
    Graph,
    Iota,
    Node,
    Reshape,
    Result,
    TensorType,
    Value,
    View,
    While,
    result_readers,
)
from tfbridge.passes.analysis.scatter_chains import lineage
from tfbridge.passes.analysis.stacks import read_stack
from tfbridge.passes.engine.dead_code import remove_dead_code

_Place: TypeAlias = Slot | Constant | int
"""Where a value is found. An integer is the position of one of the program's weights."""


def has_control(graph: Graph) -> bool:
    return any(isinstance(node.op, Control) for node in graph.nodes)


def outline_of(graph: Graph) -> Outline:
    inputs = [Slot(value.type) for value in graph.inputs]
    if not has_control(graph):
        return Outline([graph], inputs, [], Section(0, inputs, range(len(graph.weights)), []))
    graphs: list[Graph] = []
    cutter = _Cutter(graphs, graph, [*inputs, *range(len(graph.weights))], owned=())
    state = {at: inputs[port] for at, port in graph.updates.items()}
    ending = cutter.section(graph.outputs, state, [])
    return Outline(graphs, inputs, cutter.tasks, ending)


def _is_free(node: Node) -> bool:
    """Whether each section that needs it spells it again."""
    return isinstance(node.op, View | Constant | Iota)


def _carried(node: Node) -> Sequence[Value]:
    return node.inputs[1 : 1 + node.op.carried] if isinstance(node.op, While) else ()


class _Cutter:
    """Makes the tasks of one graph, up to its last section. Section k runs at time 2k, and control k next."""

    def __init__(self, graphs: list[Graph], graph: Graph, places: Sequence[_Place], owned: Iterable[Slot]):
        """The `owned` slots may be overwritten once their values have been read."""
        self.tasks: list[Task] = []
        self._graphs, self._graph = graphs, remove_dead_code(graph)
        self._readers = result_readers(self._graph)
        self._places: dict[Value, _Place] = {}
        self._owned, self._busy_until = set(owned), dict[Slot, int]()
        controls = [node for node in self._graph.nodes if isinstance(node.op, Control)]
        self._find_times(controls)
        for value, place in zip([*graph.inputs, *graph.weights], places, strict=True):
            self._settle(value, place)
        for self._now, control in enumerate(controls):
            (self._add_loop if isinstance(control.op, While) else self._add_branching)(control)

    def _find_times(self, controls: Sequence[Node]) -> None:
        numbers, end = {node: number for number, node in enumerate(controls)}, len(controls)
        self._sections = dict.fromkeys(self._graph.nodes, end) | numbers
        self._last_reads = dict.fromkeys(self._graph.nodes, -1) | dict.fromkeys(self._graph.outputs, 2 * end)
        for node in reversed(self._graph.nodes):
            section, copied = self._sections[node], len(_carried(node))
            for at, value in enumerate(() if isinstance(node.op, Result) else node.inputs):
                time = self._last_reads[node] if _is_free(node) else 2 * section
                time += node in numbers and not (1 <= at <= copied and value.size > 1)
                self._sections[value] = min(self._sections[value], section)
                self._last_reads[value] = max(self._last_reads[value], time)

    def _settle(self, value: Value, place: _Place) -> None:
        self._places[value] = place
        if isinstance(place, Slot):
            self._busy_until[place] = max(self._busy_until.get(place, -1), self._last_reads[value])

    def _place(self, value: Value) -> _Place | None:
        value = skip_views(value, Reshape)
        return value.op if isinstance(value.op, Constant) else self._places.get(value)

    def _patched(self, value: Value) -> _Place | None:
        """Where the tensor lies that the value is, apart from some rows."""
        stack = read_stack(value)
        return next(
            (self._places[x] for x in lineage(stack.whole if stack else value) if x in self._places), None
        )

    def _take(self, place: _Place | None, time: int) -> Slot | None:
        """The place, if nothing reads it after that time. It is given out once."""
        if isinstance(place, Slot) and place in self._owned and self._busy_until[place] <= time:
            self._owned.remove(place)
            return place
        return None

    def _prepare(
        self, carried: Sequence[Value], read: Sequence[Value], on_host: Sequence[Value]
    ) -> tuple[list[Slot], list[_Place], list[Known]]:
        """Add the section before a control. Each carried value gets a slot to itself."""
        now = 2 * self._now
        taken = [self._take(self._place(value), now) for value in carried]
        kept = [
            node
            for node in self._graph.nodes
            if self._sections[node] == self._now and self._last_reads[node] > now
            if node not in self._places and not _is_free(node) and not isinstance(node.op, Control | Result)
        ]
        missing = [x for x in read if self._place(x) is None]
        missing += [x for x in on_host if not isinstance(self._place(x), Slot | Constant)]
        shared = list(dict.fromkeys([*kept, *(skip_views(x, Reshape) for x in missing)]))
        outputs = [*(value for value, slot in zip(carried, taken) if not slot), *shared]
        in_place = {at: slot for at, x in enumerate(outputs) if (slot := self._take(self._patched(x), now))}
        slots = [in_place.get(at) or Slot(value.type) for at, value in enumerate(outputs)]
        if outputs:
            self._add_section(outputs, slots)
        unused = iter(slots)
        own = [slot or next(unused) for slot in taken]
        made = dict(zip(shared, unused))
        for value in kept:
            self._settle(value, made[value])
            self._owned.add(made[value])

        def found(value: Value) -> _Place:
            place = made.get(skip_views(value, Reshape), self._place(value))
            assert place is not None
            return place

        known = [place for value in on_host if isinstance(place := found(value), Slot | Constant)]
        return own, [found(value) for value in read], known

    def _add_loop(self, node: Node) -> None:
        op, (starts, *operands) = node.op, node.inputs
        assert isinstance(op, While)
        counters = counters_of(op)
        counted = counters.carried if counters else []
        given = [operands[at] for at in [*counted, *(counters.invariants if counters else [])]]
        carried = [at for at in range(op.carried) if at not in counted]
        own, read, (first, *known) = self._prepare(
            [operands[at] for at in carried], operands[op.carried :], [starts, *given]
        )
        slots = dict(zip(carried, own)) | {at: Slot(operands[at].type) for at in counted}
        # The host clears the flag while the turn still runs, so it gets a copy that no kernel reads.
        flags = [] if counters else op.body.outputs[-1:] * 2
        body = replace(op.body, outputs=[*(op.body.outputs[at] for at in carried), *flags], updates={})
        inner = _Cutter(self._graphs, body, [*(slots[at] for at in range(op.carried)), *read], own)
        targets = [x if inner._patched(value) is x else Slot(x.type) for value, x in zip(body.outputs, own)]
        targets += [Slot(flag.type) for flag in flags]
        # Both twins are ports, even if no kernel reads the first.
        inner._add_section(body.outputs, targets, also=own)
        goes_on: Slot | Counting
        if counters:
            wanted = {at: Slot(operands[at].type) for _, at in self._readers[node] if at in counted}
            goes_on = Counting(counters, known, [slots[at] for at in counted], [*map(wanted.get, counted)])
            slots |= wanted
        else:
            goes_on = targets[-1]
        twins = [pair for pair in zip(own, targets) if pair[0] is not pair[1]]
        self.tasks.append(Loop(first, inner.tasks, twins, goes_on, node.origins))
        self._settle_results(node, slots)

    def _add_branching(self, node: Node) -> None:
        op, (index, *operands) = node.op, node.inputs
        assert isinstance(op, Case)
        _, places, (chosen,) = self._prepare([], operands, [index])
        slots: dict[int, Slot] = {}
        for at in dict.fromkeys(at for _, at in self._readers[node]):
            patched = (
                place
                for branch in op.branches
                for port, place in zip(branch.inputs, places)
                if lineage(branch.outputs[at])[-1] is port
            )
            free = (slot for place in patched if (slot := self._take(place, 2 * self._now + 1)))
            slots[at] = next(free, None) or Slot(op.result_types[at])
        branches = []
        for branch in op.branches:
            branch = replace(branch, outputs=[branch.outputs[at] for at in slots], updates={})
            inner = _Cutter(self._graphs, branch, places, set(slots.values()).intersection(places))
            inner._add_section(branch.outputs, list(slots.values()))
            branches.append(inner.tasks)
        self.tasks.append(Branching(chosen, branches, node.origins))
        self._settle_results(node, slots)

    def _settle_results(self, node: Node, slots: Mapping[int, Slot]) -> None:
        for reader, at in self._readers[node]:
            self._settle(reader, slots[at])
            self._owned.add(slots[at])

    def _add_section(
        self, outputs: Sequence[Value], targets: Sequence[Slot], also: Sequence[Slot] = ()
    ) -> None:
        moved = [(value, slot) for value, slot in zip(outputs, targets) if self._place(value) is not slot]
        held = {at: slot for at, (_, slot) in enumerate(moved) if slot in self._busy_until}
        fresh = [slot for at, (_, slot) in enumerate(moved) if at not in held]
        self.tasks.append(self.section([value for value, _ in moved], held, fresh, also))

    def section(
        self,
        outputs: Sequence[Value],
        held: Mapping[int, Slot],
        fresh: Sequence[Slot],
        also: Sequence[Slot] = (),
    ) -> Section:
        """Some outputs overwrite the slots that are `held`, and the others go to `fresh` ones."""
        needed = set(outputs)
        for node in reversed(self._graph.nodes):
            needed.update(node.inputs if node in needed and node not in self._places else ())
        b, copies = Builder(), dict[Value, Value]()
        inputs: dict[Slot, Value] = {}
        weights: dict[int, Value] = {}

        def port(place: Slot | int, type: TensorType) -> Value:
            ports: dict = inputs if isinstance(place, Slot) else weights
            if place not in ports:
                ports[place] = b.parameter(f"p{len(inputs) + len(weights)}", type)
            return ports[place]

        for node in filter(needed.__contains__, self._graph.nodes):
            place, b.origins = self._places.get(node), ()
            if place is None:
                copies[node] = Node(node.op, tuple(copies[x] for x in node.inputs), node.type, node.origins)
                b.nodes.append(copies[node])
            else:
                source = b.emit(place) if isinstance(place, Constant) else port(place, node.type)
                copies[node] = b.reshape(source, node.shape)
        results = [copies[value] for value in outputs]
        for at, slot in held.items():
            results[at] = b.reshape(results[at], port(slot, results[at].type).shape)
        for slot in also:
            port(slot, slot.type)
        positions = {slot: position for position, slot in enumerate(inputs)}
        updates = {at: positions[slot] for at, slot in held.items()}
        self._graphs.append(replace(b.finish(inputs.values(), results, weights.values()), updates=updates))
        return Section(len(self._graphs) - 1, list(inputs), list(weights), fresh)
