"""Inlines function calls."""

import functools
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tfbridge.bridge.graph import kinds, scopes
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, alias
from tfbridge.bridge.graph.library import FunctionLibrary
from tfbridge.runtime.options import Options
from tfbridge.translate import Ref

MAX_DEPTH = 64
"""How deep calls, loops and conditions may nest. It is also what stops a recursive function."""


def callee(node: ProtoNode, library: FunctionLibrary) -> str | None:
    if node.op in kinds.CALLS:
        return str(node.attr["f"].func.name)
    return node.op if node.op in library.declared else None


def is_for_xla(node: ProtoNode, library: FunctionLibrary) -> bool:
    """Whether this is a call of a function with `jit_compile=True`."""
    function = callee(node, library)
    return function is not None and (
        node.get(kinds.MUST_COMPILE).b or library.has_flag(function, kinds.MUST_COMPILE)
    )


def _stands_alone(function: str, library: FunctionLibrary) -> bool:
    barrier = library.header(function).attr.get(scopes.BARRIER, AttrValue())
    return barrier.s.startswith(scopes.PREFIX.encode()) or library.has_flag(function, "_noinline")


def inline_calls(
    graph: ProtoGraph, library: FunctionLibrary, keep: Container[str], options: Options | None
) -> None:
    """Without `options`, calls that ask not to be inlined are inlined too."""
    pending: list[tuple[ProtoNode, tuple[str, ...]]] = [(node, ()) for node in graph.nodes.values()]
    awaited = {*graph.targets, *(name for node in graph.nodes.values() for name in node.controls)}
    may_be_dead = bool(graph.having(kinds.DATAFLOW))
    moves: dict[Ref, Ref] = {}
    while pending:
        call, stack = pending.pop()
        function = callee(call, library)
        if function is None or function in stack or len(stack) >= MAX_DEPTH or call.name in keep:
            continue
        body = library.body(function)
        if body is None:
            continue
        if is_for_xla(call, library):
            # Its ops may have no kernel outside XLA, so TensorFlow gets all of the call or none.
            call = call.provisional(for_xla=True)
        elif options and _stands_alone(function, library) and scopes.options_of(body.nodes) != options:
            # A nested `tfbridge.function` keeps its own options, so it is taken in only if they are the same.
            continue
        may_be_dead |= bool(body.having(kinds.DATAFLOW))
        added, results, effects = splice(graph, call, body, call.inputs, may_be_dead)
        types = [output.type for output in library.header(function).signature.output_arg]
        # Where nothing waits for the call as a whole, its results must, or its effects would be pruned.
        waits = [] if call.name in awaited else effects
        outputs = [
            graph.add(alias(call, graph.fresh(f"{call.name}/output"), [ref], [enum], waits))
            for ref, enum in zip(results, types)
        ]
        finished = [*effects, *(ref.node for ref in outputs)] or call.controls
        done = graph.add(alias(call, graph.fresh(f"{call.name}/done"), [], [], finished))
        moves |= graph.supplant(call, outputs, types, done.node)
        awaited.update(effects, (name for node in added for name in node.controls))
        pending += [(node, (*stack, function)) for node in added]
    graph.redirect(moves)


def splice(
    graph: ProtoGraph, call: ProtoNode, body: ProtoGraph, values: Sequence[Ref], may_be_dead: bool
) -> tuple[list[ProtoNode], list[Ref], list[str]]:
    """Copy a body into the graph under the call's name. Returns the new nodes, results and effects."""
    names = {name: graph.fresh(f"{call.name}/{name}") for name in body.nodes}

    def renamed(refs: Iterable[Ref]) -> tuple[Ref, ...]:
        return tuple(Ref(names[ref.node], ref.output) for ref in refs)

    for name, value in zip(body.arguments, values, strict=True):
        graph.add(alias(call, names[name], [value], body.nodes[name].output_types()))
    arguments = set(body.arguments)
    # Inside a loop or a branch, even a constant must wait for the arguments to know whether it runs.
    waits = [*call.controls, *(names[name] for name in body.arguments if may_be_dead)]
    start = [graph.add(alias(call, graph.fresh(f"{call.name}/start"), [], [], waits)).node] if waits else []
    added = []
    for node in body.nodes.values():
        if node.name not in arguments:
            controls = [names[name] for name in node.controls]
            copy = replace(
                node,
                name=names[node.name],
                inputs=renamed(node.inputs),
                controls=(*controls, *(start if arguments.issuperset(node.sources) else ())),
                attr=_moved_attrs(node, call),
                device=_merge_devices(call.device, node.device),
                stands_for=call.stands_for,
            )
            graph.add(copy)
            added.append(copy)
    return added, list(renamed(body.results)), [*(names[name] for name in body.targets), *start]


def _moved_attrs(node: ProtoNode, call: ProtoNode) -> dict[str, AttrValue]:
    attr = {key: value for key, value in node.attr.items() if key != "_class"}
    if node.op in kinds.ENTERS:
        attr["frame_name"] = AttrValue(s=f"{call.name}/".encode() + attr["frame_name"].s)
    return attr


@functools.lru_cache(maxsize=64)
def _merge_devices(outer: str, inner: str) -> str:
    if not (outer and inner):
        return outer or inner
    return str(
        tf.DeviceSpec.from_string(outer).make_merged_spec(tf.DeviceSpec.from_string(inner)).to_string()
    )
