"""Takes the variable writes out of a loop or a condition.

Each variable that it writes is read before it, goes through it as a value, and is written once after it.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DT_INT32

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode, alias, type_attr
from tfbridge.bridge.graph.library import is_only_lent, operands_of, with_operands
from tfbridge.bridge.graph.terms import Speller, Term
from tfbridge.bridge.normalize.generators import expand_skips, philox_skips
from tfbridge.bridge.normalize.variables import operand_waits
from tfbridge.bridge.normalize.writes.forwarding import ASSIGN, InPlace, forward_writes
from tfbridge.bridge.normalize.writes.handles import (
    describe_handles,
    handles_of,
    may_lack_value,
    place_writes,
    possible_aliases,
    variable_of,
)
from tfbridge.bridge.normalize.writes.precedence import (
    ADDITIONS,
    changes_variables,
    dtype_of,
    is_access,
    is_fence,
    is_write,
)
from tfbridge.bridge.normalize.writes.speculation import Unproven
from tfbridge.bridge.normalize.writes.values import take_values
from tfbridge.translate import Ref


@dataclass(frozen=True)
class _Carried:
    """A variable that the bodies write."""

    writes: list[ProtoNode]
    is_read: bool
    is_added_to: bool
    """Whether the one write is an addition, so that what other threads add meanwhile is not lost."""

    @classmethod
    def of(cls, accesses: list[ProtoNode], in_place: InPlace) -> "_Carried":
        writes = list(filter(is_write, accesses))
        is_read = any(node.op == "ReadVariableOp" for node in accesses)
        # A sum of floats in another order would differ from the last value that the bodies saw.
        is_exact = not is_read or tf.as_dtype(dtype_of(writes[0])).is_integer
        return cls(writes, is_read, is_exact and all(w.op in ADDITIONS and not in_place(w) for w in writes))

    @property
    def enum(self) -> int:
        return dtype_of(self.writes[0])

    def start(self, s: Speller, handle: Ref) -> Term:
        if self.is_read or not self.is_added_to:
            return s.read(handle, self.enum)
        shape = s.add("VariableShape", DT_INT32, Term(s, handle, RESOURCE), out_type=type_attr(DT_INT32))
        attr = {"T": type_attr(self.enum), "index_type": type_attr(DT_INT32)}
        return s.add("Fill", self.enum, shape, s.constant(0, self.enum), **attr)

    def commit(self, s: Speller, handle: Ref, start: Term, end: Term) -> str:
        if self.is_added_to:
            return s.write(ADDITIONS[0], handle, s.apply("Sub", end, start) if self.is_read else end)
        checks = [write.get("validate_shape") for write in self.writes if write.op == ASSIGN]
        attr = {"validate_shape": checks[0]} if checks and all(check.b for check in checks) else {}
        return s.write(ASSIGN, handle, end, **attr)


def carry_variables(graph: ProtoGraph, in_place: InPlace, is_body: bool, left: dict[str, str]) -> None:
    """`left` gets the reason for each loop or condition whose writes alone keep it with TensorFlow."""
    names = [node.name for node in graph.having(kinds.STRUCTURED) if changes_variables(node)]
    for name in names:
        node = graph.nodes[name]
        bodies = [body.copy() for body in node.bodies]
        for body in bodies:
            describe_handles(graph, node, body)
            place_writes(body)
            expand_skips(body, philox_skips(body))
        if any(is_fence(inner) for body in bodies for inner in body.nodes.values()):
            continue
        try:
            carried = _written(graph, replace(node, bodies=tuple(bodies)), in_place, is_body)
            for body in bodies:
                _purify(body, carried, node.op in kinds.LOOPS and body is bodies[-1], node.op in kinds.LOOPS)
        except Unproven as reason:
            left[node.stands_for[-1].name] = str(reason)
            continue
        left.pop(node.stands_for[-1].name, None)
        _surround(graph, node, bodies, carried)


def _written(graph: ProtoGraph, node: ProtoNode, in_place: InPlace, is_body: bool) -> dict[int, _Carried]:
    """By the positions of their handles among the bodies' arguments. Raises Unproven."""
    if node.op in kinds.LOOPS and any(map(is_write, node.bodies[0].nodes.values())):
        raise Unproven("its condition writes a variable")
    accesses: dict[int, list[ProtoNode]] = defaultdict(list)
    for body in node.bodies:
        for access in filter(is_access, body.nodes.values()):
            for handle in handles_of(access):
                if (argument := body.origin(handle).node) not in body.arguments:
                    raise Unproven(f"it makes the handle '{argument}'")
                accesses[body.arguments.index(argument)].append(access)
    if not all(is_only_lent(node, position) for position in accesses):
        raise Unproven("it returns a handle")
    operands = operands_of(node)
    sources = {position: variable_of(graph, operands[position][0]) for position in accesses}
    # A body's handles are its caller's, which answers for them.
    aliases = {} if is_body else possible_aliases(graph, set(sources.values()))
    written = [position for position in sorted(accesses) if any(map(is_write, accesses[position]))]
    for position in written:
        if sources[position] in aliases or list(sources.values()).count(sources[position]) > 1:
            raise Unproven("two of its handles may be the same variable")
        if may_lack_value(graph, sources[position], accesses[position]):
            raise Unproven("one of its variables may have no value yet")
    return {position: _Carried.of(accesses[position], in_place) for position in written}


def _purify(body: ProtoGraph, carried: dict[int, _Carried], is_turn: bool, is_loop: bool) -> None:
    """A turn gives each new value in its handle's place, and a branch after its own results."""
    if left := forward_writes(body, (), lambda write: True, is_branch=True):
        raise Unproven(next(iter(left.values())))
    for write in filter(is_write, body.nodes.values()):
        if write.op != ASSIGN:
            raise Unproven(f"only TensorFlow can compute what {write.op} '{write.name}' writes")
    writes = dict(take_values(body, {body.arguments[at]: each.enum for at, each in carried.items()}))
    for position in carried:
        argument = body.arguments[position]
        end = Ref(writes[argument].name if argument in writes else argument)
        if is_turn:
            # What waited on the handle's way out must still run.
            body.targets += {body.results[position].node} - {argument}
            body.results[position] = end
        elif not is_loop:
            body.results.append(end)
    body.prune()


def _surround(
    graph: ProtoGraph, node: ProtoNode, bodies: list[ProtoGraph], carried: dict[int, _Carried]
) -> None:
    operands, types, is_loop = operands_of(node), node.output_types(), node.op in kinds.LOOPS
    name = graph.fresh(f"{node.name}/{node.op}")
    outputs, commits = [Ref(name, number) for number in range(len(types))], []
    waits = [*node.controls, *operand_waits(graph, node)]
    for number, (position, variable) in enumerate(carried.items()):
        handle = operands[position][0]
        start = variable.start(Speller(graph, node, waits), handle)
        operands[position] = start.ref, start.enum
        s = Speller(graph, replace(node, device=variable.writes[0].device or node.device), [name])
        end = Term(s, Ref(name, position if is_loop else len(types) + number), start.enum)
        commits.append(variable.commit(s, handle, start, end))
        if is_loop:
            outputs[position] = handle
    graph.add(replace(with_operands(node, operands, bodies), name=name))
    done = graph.add(alias(node, graph.fresh(f"{node.name}/done"), [], [], [name, *commits])).node
    after = Speller(graph, node, [done])
    held = [after.apply("Identity", Term(after, *each)).ref for each in zip(outputs, types)]
    graph.redirect(graph.supplant(node, held, types, done))
