"""Converts between TensorFlow's function definitions and graphs."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from tensorflow.core.framework.attr_value_pb2 import AttrValue, NameAttrList
from tensorflow.core.framework.function_pb2 import FunctionDef, FunctionDefLibrary

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, placeholder, types_attr
from tfbridge.bridge.graph.nodes import op_def, parse_input
from tfbridge.translate import Ref

FindFunction = Callable[[str], FunctionDef | None]


class FunctionLibrary:
    """The functions that a graph calls. Grappler passes only stubs, so `find` may supply the bodies."""

    def __init__(self, library: FunctionDefLibrary, find: FindFunction | None = None) -> None:
        self.declared = {function.signature.name: function for function in library.function}
        self._find = find
        self._bodies: dict[str, ProtoGraph | None] = {}

    def body(self, name: str) -> ProtoGraph | None:
        """A copy of the function's graph, or None if it cannot be had."""
        if name not in self._bodies:
            function = self._definition(name)
            self._bodies[name] = self._read(function) if function and not function.signature.attr else None
        body = self._bodies[name]
        return body.copy() if body else None

    def header(self, name: str) -> FunctionDef:
        """The function's signature and attributes, with or without its body."""
        return self.declared.get(name) or self._definition(name) or FunctionDef()

    def has_flag(self, name: str, flag: str) -> bool:
        attr = self.header(name).attr
        return flag in attr and attr[flag].b

    def _definition(self, name: str) -> FunctionDef | None:
        function = self.declared.get(name)
        if function is not None and (function.node_def or function.ret):
            return function
        if self._find:
            return self._find(name)
        # Outside Grappler, a function without nodes or results is a branch that does nothing.
        return function if function is not None and not function.signature.output_arg else None

    def _read(self, function: FunctionDef) -> ProtoGraph | None:
        by_name = {node.name: node for node in function.node_def}
        if any(op_def(node.op) is None and node.op not in self.declared for node in by_name.values()):
            return None

        def parse(text: str) -> Ref:
            name, *port = text.split(":")
            if len(port) != 2:
                return parse_input(text)
            node = by_name[name]
            outputs = (op_def(node.op) or self.declared[node.op].signature).output_arg
            earlier = outputs[: [output.name for output in outputs].index(port[0])]
            return Ref(
                name, sum(len(ProtoNode.read(node).argument_types(each)) for each in earlier) + int(port[1])
            )

        arguments = [placeholder(argument.name, argument.type) for argument in function.signature.input_arg]
        for position, known in function.arg_attr.items():
            shapes = {key: value for key, value in known.attr.items() if key == "_output_shapes"}
            arguments[position] = replace(arguments[position], attr={**arguments[position].attr, **shapes})
        graph = ProtoGraph.of([*arguments, *(ProtoNode.read(node, parse) for node in by_name.values())])
        graph.targets = sorted(function.control_ret.values())
        graph.arguments = [argument.name for argument in arguments]
        graph.results = [parse(function.ret[output.name]) for output in function.signature.output_arg]
        return graph


def body_names(node: ProtoNode) -> list[str]:
    """The functions of a While, an If or a Case, in the order of `Node.bodies`."""
    if node.op in kinds.CASES:
        return [function.name for function in node.attr["branches"].list.func]
    return [node.attr[key].func.name for key in body_attrs(node)]


def body_attrs(node: ProtoNode) -> tuple[str, str]:
    return ("cond", "body") if node.op in kinds.LOOPS else ("then_branch", "else_branch")


def result_types(body: ProtoGraph) -> list[int]:
    return [body.nodes[ref.node].output_types()[ref.output] for ref in body.results]


def operands_of(node: ProtoNode) -> list[tuple[Ref, int]]:
    """What a While, an If or a Case passes to its bodies, with the dtypes."""
    return list(zip(node.inputs, node.input_types()))[node.op not in kinds.LOOPS :]


def with_operands(
    node: ProtoNode, operands: Sequence[tuple[Ref, int]], bodies: Sequence[ProtoGraph]
) -> ProtoNode:
    """The While, If or Case with other bodies, which take these operands."""
    attr = {key: value for key, value in node.attr.items() if key not in ("output_shapes", "_output_shapes")}
    refs, types = tuple(ref for ref, _ in operands), types_attr(enum for _, enum in operands)
    if node.op in kinds.LOOPS:
        return replace(node, inputs=refs, attr=attr | {"T": types}, bodies=tuple(bodies))
    attr |= {"Tin": types, "Tout": types_attr(result_types(bodies[0]))}
    return replace(node, inputs=(node.inputs[0], *refs), attr=attr, bodies=tuple(bodies))


def is_only_lent(node: ProtoNode, position: int) -> bool:
    """Whether a loop hands the argument on unchanged, and whether nothing else returns it."""
    last = node.bodies[-1]
    returned = [
        (body is last, number)
        for body in node.bodies
        for number, ref in enumerate(body.results)
        if body.origin(ref) == Ref(body.arguments[position])
    ]
    return returned == ([(True, position)] if node.op in kinds.LOOPS else [])


def define_bodies(node: ProtoNode, functions: dict[str, FunctionDef]) -> ProtoNode:
    """The node with its bodies as attributes that name new entries of `functions`."""
    if not node.bodies:
        return node
    names = [NameAttrList(name=define_function(body, functions)) for body in node.bodies]
    if node.op in kinds.CASES:
        attr = {"branches": AttrValue(list=AttrValue.ListValue(func=names))}
    else:
        attr = {key: AttrValue(func=name) for key, name in zip(body_attrs(node), names)}
    return replace(node, attr={**node.attr, **attr}, bodies=())


def bare(node: ProtoNode) -> ProtoNode:
    """The node without its place in the graph that it came from."""
    return replace(node, attr={key: value for key, value in node.attr.items() if key[0] != "_"}, device="")


def define_function(body: ProtoGraph, functions: dict[str, FunctionDef]) -> str:
    """Add the graph to `functions`, and return its name there."""
    function, namer = FunctionDef(), body.copy()
    arguments = {name: namer.fresh(f"argument_{i}") for i, name in enumerate(body.arguments)}

    def spell(ref: Ref) -> str:
        if ref.node in arguments:
            return arguments[ref.node]
        node = body.nodes[ref.node]
        outputs = getattr(op_def(node.op), "output_arg", ())
        ports = [f"{each.name}:{i}" for each in outputs for i in range(len(node.argument_types(each)))]
        return f"{ref.node}:{ports[ref.output]}"

    for name, spelled in arguments.items():
        function.signature.input_arg.add(name=spelled, type=body.nodes[name].attr["dtype"].type)
    for node in body.ordered():
        if node.name not in arguments:
            controls = tuple(name for name in node.controls if name not in arguments)
            define_bodies(bare(replace(node, controls=controls)), functions).write(
                function.node_def.add(), spell
            )
            function.signature.is_stateful |= node.is_stateful
    for number, (ref, enum) in enumerate(zip(body.results, result_types(body))):
        function.signature.output_arg.add(name=f"result_{number}", type=enum)
        function.ret[f"result_{number}"] = spell(ref)
    for number, name in enumerate(name for name in body.targets if name not in arguments):
        function.signature.control_output.append(f"effect_{number}")
        function.control_ret[f"effect_{number}"] = name
    name = "tfbridge_" + hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()[:24]
    function.signature.name = name
    functions[name] = function
    return name
