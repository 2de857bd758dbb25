"""A loop whose body reads the outer values themselves, which makes it easy to look at and to change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tfbridge.ir import Builder, Check, Control, Node, Parameter, TensorType, Value, While
from tfbridge.passes.loops.regions import Region, enclose, splice


@dataclass(eq=False)
class Carried:
    start: Value
    current: Value
    """A Parameter: the value at the start of a turn."""
    following: Value


@dataclass
class OpenLoop:
    inside: Builder
    starts: Value
    carried: list[Carried]
    goes_on: Value
    turns: int | None = None
    most_turns: int | None = None
    replacements: dict[Value, Value] = field(default_factory=dict)
    """They take effect when the loop is closed."""

    @classmethod
    def of(cls, op: While, operands: Sequence[Value]) -> "OpenLoop":
        starts, *rest = operands
        inside = Builder()
        ports = [inside.parameter("carried", value.type) for value in rest[: op.carried]]
        *following, goes_on = splice(inside, op.body, ports + rest[op.carried :])
        carried = list(map(Carried, rest, ports, following))
        return cls(inside, starts, carried, goes_on, op.turns, op.most_turns)

    def carry(self, start: Value) -> Carried:
        """A new carried value, which stays as it is until its `following` is set."""
        current = self.inside.parameter("carried", start.type)
        self.carried.append(Carried(start, current, current))
        return self.carried[-1]

    def close(
        self, b: Builder, stored: Callable[[TensorType], TensorType] = lambda type: type
    ) -> dict[Carried, Value]:
        """Emit the loop, and return the last value of each carried one that has not been replaced."""
        kept = [each for each in self.carried if each.current not in self.replacements]
        outputs = [*(each.following for each in kept), self.goes_on]
        region = Region(
            self.inside.nodes, outputs, [each.current for each in kept], self.replacements, stored
        )
        (body,), invariants = enclose([region])
        op = While(replace(body, updates={i: i for i in range(len(kept))}), self.turns, self.most_turns)
        return dict(zip(kept, b.control(op, self.starts, [*(each.start for each in kept), *invariants])))

    def share_invariants(self, b: Builder) -> None:
        """Let nodes outside read those of the body that are the same in all turns."""
        varying = self.varying()
        b.nodes += [node for node in self.inside.nodes if node not in varying]

    def varying(self) -> set[Value]:
        return bound_to(self.inside.nodes)

    def readers(self) -> dict[Value, list[Node | None]]:
        """Who reads each value in the body. None stands for the next turn."""
        readers: dict[Value, list[Node | None]] = {node: [] for node in self.inside.nodes}
        for node in self.inside.nodes:
            for value in node.inputs:
                readers.setdefault(value, []).append(node)
        for value in (*(each.following for each in self.carried), self.goes_on):
            readers.setdefault(value, []).append(None)
        return readers


def bound_to(nodes: Sequence[Node]) -> set[Value]:
    """The nodes of a region that cannot be computed before it: all but what follows from outer values."""
    bound: set[Value] = set()
    for node in nodes:
        if isinstance(node.op, Parameter | Check | Control) or not bound.isdisjoint(node.inputs):
            bound.add(node)
    return bound
