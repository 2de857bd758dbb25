"""The graph that normalising and clustering work on. It shares TensorFlow's attributes and copies none."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import types_pb2
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfbridge.bridge.graph.nodes import CONTROL, format_input, op_def, parse_input
from tfbridge.translate import Ref

BOOL, STRING = types_pb2.DT_BOOL, types_pb2.DT_STRING
RESOURCE, VARIANT = types_pb2.DT_RESOURCE, types_pb2.DT_VARIANT
_REFERENCE_OFFSET = types_pb2.DT_FLOAT_REF - types_pb2.DT_FLOAT


class Provisional(NamedTuple):
    """A node that normalising took apart, and that comes back if its parts end up outside clusters."""

    name: str
    divisible: bool = False
    """Whether TensorFlow may run some of the parts while a cluster runs the others."""
    for_xla: bool = False
    """Whether it is a call that XLA was to compile."""
    adds_work: bool = False
    """Whether TensorFlow would do more to run the parts than to run the node."""


@dataclass(frozen=True, eq=False)
class ProtoNode:
    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    controls: tuple[str, ...] = ()
    attr: Mapping[str, AttrValue] = field(default_factory=dict)
    device: str = ""
    bodies: tuple["ProtoGraph", ...] = ()
    """A loop's condition and body, or the branches of an If or a Case."""
    stands_for: tuple[Provisional, ...] = ()
    """Outermost first."""

    @classmethod
    def read(cls, node: NodeDef, parse: Callable[[str], Ref] = parse_input) -> "ProtoNode":
        refs = [parse(text) for text in node.input]
        inputs = tuple(ref for ref in refs if ref.output != CONTROL)
        controls = tuple(ref.node for ref in refs if ref.output == CONTROL)
        return cls(node.name, node.op, inputs, controls, dict(node.attr), node.device)

    def write(self, node: NodeDef, spell: Callable[[Ref], str] = format_input) -> None:
        node.name, node.op, node.device = self.name, self.op, self.device
        node.input.extend([*map(spell, self.inputs), *(f"^{name}" for name in dict.fromkeys(self.controls))])
        for key, value in self.attr.items():
            node.attr[key].CopyFrom(value)

    @property
    def sources(self) -> list[str]:
        """The nodes that this one waits for."""
        return [*(ref.node for ref in self.inputs), *self.controls]

    @property
    def is_stateful(self) -> bool:
        definition = op_def(self.op)
        return definition is None or definition.is_stateful

    def get(self, key: str) -> AttrValue:
        """An attribute, or its default."""
        if key in self.attr:
            return self.attr[key]
        definition = op_def(self.op)
        defaults = (
            attr.default_value for attr in (definition.attr if definition else ()) if attr.name == key
        )
        return next(defaults, AttrValue())

    def argument_types(self, argument: Any) -> list[int]:
        """The dtypes of the tensors that make up one input or output of the op's definition."""
        if argument.type_list_attr:
            types = list(self.get(argument.type_list_attr).list.type)
        else:
            count = self.get(argument.number_attr).i if argument.number_attr else 1
            types = [argument.type or self.get(argument.type_attr).type] * count
        return [enum % _REFERENCE_OFFSET for enum in types]

    def input_types(self) -> list[int]:
        definition = op_def(self.op)
        return [
            enum
            for each in (definition.input_arg if definition else ())
            for enum in self.argument_types(each)
        ]

    def output_types(self) -> list[int]:
        definition = op_def(self.op)
        return [
            enum
            for each in (definition.output_arg if definition else ())
            for enum in self.argument_types(each)
        ]

    def derive(
        self, name: str, op: str, *inputs: Ref, controls: Iterable[str] = (), **attr: AttrValue
    ) -> "ProtoNode":
        """A new node that does part of this one's work."""
        return ProtoNode(name, op, inputs, tuple(controls), attr, self.device, (), self.stands_for)

    def provisional(
        self, divisible: bool = False, for_xla: bool = False, adds_work: bool = False
    ) -> "ProtoNode":
        """This node, as the parent of parts that are worth having only inside a cluster."""
        return replace(
            self, stands_for=(*self.stands_for, Provisional(self.name, divisible, for_xla, adds_work))
        )


def type_attr(enum: int) -> AttrValue:
    return AttrValue(type=enum)


def types_attr(enums: Iterable[int]) -> AttrValue:
    return AttrValue(list=AttrValue.ListValue(type=enums))


def constant_attrs(value: Any, enum: int) -> dict[str, AttrValue]:
    tensor = tf.make_tensor_proto(np.asarray(value, tf.as_dtype(enum).as_numpy_dtype))
    return {"dtype": type_attr(enum), "value": AttrValue(tensor=tensor)}


def placeholder(name: str, enum: int) -> ProtoNode:
    return ProtoNode(name, "Placeholder", attr={"dtype": type_attr(enum)})


def alias(
    like: ProtoNode, name: str, values: Sequence[Ref], types: Sequence[int], controls: Iterable[str] = ()
) -> ProtoNode:
    """A node that only gives a name to `values`."""
    if len(values) > 1:
        return like.derive(name, "IdentityN", *values, controls=controls, T=types_attr(types))
    if values:
        return like.derive(name, "Identity", *values, controls=controls, T=type_attr(types[0]))
    return like.derive(name, "NoOp", controls=controls)


@dataclass(eq=False)
class ProtoGraph:
    """A whole graph, or a function's body, whose `arguments` are Placeholder nodes."""

    nodes: dict[str, ProtoNode]
    targets: list[str] = field(default_factory=list)
    """Nodes that must run, and keep their names."""
    fetched: frozenset[str] = frozenset()
    """The targets that must also keep their outputs."""
    arguments: list[str] = field(default_factory=list)
    results: list[Ref] = field(default_factory=list)
    _issued: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, nodes: Iterable[ProtoNode], targets: Iterable[str] = ()) -> "ProtoGraph":
        return cls({node.name: node for node in nodes}, list(targets))

    def copy(self) -> "ProtoGraph":
        ports = list(self.arguments), list(self.results)
        return ProtoGraph(dict(self.nodes), list(self.targets), self.fetched, *ports, dict(self._issued))

    def add(self, node: ProtoNode) -> Ref:
        """Add the node, in place of any that has its name."""
        self.nodes[node.name] = node
        return Ref(node.name)

    def reserve(self, names: Iterable[str]) -> None:
        self._issued.update(dict.fromkeys(names, 0))

    def fresh(self, wish: str) -> str:
        """A name that no node has or will be given."""
        name = wish
        while name in self.nodes or name in self._issued:
            self._issued[wish] = self._issued.get(wish, 0) + 1
            name = f"{wish}_{self._issued[wish]}"
        self._issued[name] = 0
        return name

    def having(self, ops: Collection[str]) -> list[ProtoNode]:
        return [node for node in self.nodes.values() if node.op in ops]

    def origin(self, ref: Ref, through: Collection[str] = ("Identity",)) -> Ref:
        """The value behind a chain of nodes that pass their first input on."""
        while (node := self.nodes[ref.node]).op in through:
            ref = node.inputs[0]
        return ref

    def mistyped_inputs(self, node: ProtoNode) -> list[int]:
        """The ports that are given another dtype than they take."""
        given = (self.nodes[ref.node].output_types()[ref.output : ref.output + 1] for ref in node.inputs)
        pairs = enumerate(zip(node.input_types(), given))
        return [port for port, (wanted, found) in pairs if found and found != [wanted]]

    def redirect(self, moves: Mapping[Ref, Ref]) -> None:
        """Point every edge, data or control, at the new home of its source."""

        def follow(ref: Ref) -> Ref:
            while ref in moves:
                ref = moves[ref]
            return ref

        moved = {ref.node for ref in moves}
        for node in list(self.nodes.values()) if moves else ():
            if not moved.isdisjoint(node.sources):
                controls = tuple(follow(Ref(name, CONTROL)).node for name in node.controls)
                self.add(replace(node, inputs=tuple(map(follow, node.inputs)), controls=controls))
        self.results = list(map(follow, self.results))

    def supplant(
        self, node: ProtoNode, outputs: Sequence[Ref], types: Sequence[int], done: str
    ) -> dict[Ref, Ref]:
        """Remove a node whose work others now do, and return the moves for `redirect`."""
        del self.nodes[node.name]
        self.reserve([node.name])
        if node.name in self.targets:
            self.add(alias(node, node.name, outputs if node.name in self.fetched else [], types, [done]))
        moves = {Ref(node.name, number): ref for number, ref in enumerate(outputs)}
        return moves | {Ref(node.name, CONTROL): Ref(done, CONTROL)}

    def ancestors(
        self, names: Iterable[str], stop: Callable[[ProtoNode], bool] = lambda node: False
    ) -> dict[str, ProtoNode]:
        """The named nodes and all that they wait for, looking no further than a node where `stop` holds."""
        found: dict[str, ProtoNode] = {}
        pending = list(names)
        while pending:
            name = pending.pop()
            if name not in found:
                if name not in self.nodes:
                    raise ValueError(f"The graph has no node named '{name}'.")
                node = found[name] = self.nodes[name]
                pending.extend(() if stop(node) else node.sources)
        return found

    def prune(self) -> None:
        """Drop what no target or result needs."""
        live = self.ancestors([*self.targets, *self.arguments, *(ref.node for ref in self.results)])
        self.nodes = {name: node for name, node in self.nodes.items() if name in live}

    def forward_sources(self, node: ProtoNode) -> list[str]:
        """A node's sources, without a loop's back edge."""
        if node.op not in ("Merge", "RefMerge"):
            return node.sources
        return [name for name in node.sources if not self.nodes[name].op.endswith("NextIteration")]

    def ordered(self) -> list[ProtoNode]:
        """The nodes in topological order, which is their present order where that is one."""
        done: dict[str, ProtoNode] = {}
        entered: set[str] = set()
        pending = list(reversed(self.nodes))
        while pending:
            name = pending.pop()
            if name in done:
                continue
            node = self.nodes[name]
            missing = [source for source in self.forward_sources(node) if source not in done]
            if not missing:
                done[name] = node
            elif name in entered:
                raise ValueError(f"The graph has a cycle through '{name}'.")
            else:
                entered.add(name)
                pending += [name, *reversed(missing)]
        return list(done.values())
