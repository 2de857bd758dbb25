"""Parts the state of a random op from its arithmetic, which a cluster can then hold."""

from collections.abc import Container
from dataclasses import replace

import numpy as np
from tensorflow.core.framework import types_pb2
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tfbridge.bridge.graph.contexts import ROOT, Contexts
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, alias, constant_attrs, type_attr
from tfbridge.bridge.graph.nodes import to_array
from tfbridge.bridge.normalize.writes.forwarding import InPlace
from tfbridge.bridge.normalize.writes.speculation import constant_of
from tfbridge.ir import Array
from tfbridge.translate import Ref
from tfbridge.translate.ops.random import AUTO_SELECT, PHILOX

_DRAWS_SEED = "_tfbridge_draws_seed"
STATELESS_TWINS = {
    "RandomUniform": "StatelessRandomUniform",
    "RandomUniformInt": "StatelessRandomUniformInt",
    "RandomStandardNormal": "StatelessRandomNormal",
    "TruncatedNormal": "StatelessTruncatedNormal",
    "Multinomial": "StatelessMultinomial",
}
BLOCKS_FOR_A_NUMBER = 256
"""How far a generator's counter moves for each number that is drawn."""
_INT32, _INT64, _UINT64 = map(type_attr, (types_pb2.DT_INT32, types_pb2.DT_INT64, types_pb2.DT_UINT64))


def draws_seed(node: ProtoNode) -> bool:
    """Whether the node only feeds a cluster its seed, and so is none of the model's work."""
    return _DRAWS_SEED in node.attr


def split_random_ops(graph: ProtoGraph, keep: Container[str], in_place: InPlace) -> None:
    stateful = [
        node for node in graph.having(STATELESS_TWINS) if node.name not in keep and not draws_seed(node)
    ]
    if stateful:
        contexts = Contexts(graph)
        for node in stateful:
            _split_off_seed(graph, node, is_enclosed=contexts.of(node.name) != ROOT)
    skips = [
        node
        for node in graph.having(("RngReadAndSkip",))
        if node.name not in keep and not draws_seed(node) and _is_philox(graph, node.inputs[1])
    ]
    counts = [constant_of(graph, node.inputs[2]) for node in skips if not in_place(node)]
    if len(known := [count for count in counts if count is not None]) == len(skips):
        for node, count in zip(skips, known):
            _skip_ahead_of_work(graph, node, count)
        return
    awaited = {*graph.targets, *(name for node in graph.nodes.values() for name in node.controls)}
    moves: dict[Ref, Ref] = {}
    for node in skips:
        moves |= _expand_skip(graph, node.provisional(divisible=True), node.name in awaited)
    graph.redirect(moves)


def _split_off_seed(graph: ProtoGraph, node: ProtoNode, is_enclosed: bool) -> None:
    """TensorFlow draws two integers by the op's own seeding rules, and they seed the op's stateless twin.

    The draw waits for nothing, so it parts no cluster. In a loop or a branch it waits for the op's first
    input, which puts it there too.
    """

    def add(role: str, op: str, *inputs: Ref, controls: tuple[str, ...] = (), **attr: AttrValue) -> Ref:
        name = graph.fresh(f"{node.name}/{role}")
        return graph.add(ProtoNode(name, op, inputs, controls, attr, node.device))

    anchors: tuple[str, ...] = ()
    if is_enclosed:
        first = type_attr(node.input_types()[0])
        anchors = (add("anchor", "Identity", node.inputs[0], controls=node.controls, T=first).node,)
    limits = np.iinfo(np.int64)
    operands = [
        add("seed/operand", "Const", controls=anchors, **constant_attrs(value, _INT64.type))
        for value in ([2], limits.min, limits.max)
    ]
    seeding = {"seed": node.get("seed"), "seed2": node.get("seed2"), _DRAWS_SEED: AttrValue(b=True)}
    seed = add("seed", "RandomUniformInt", *operands, T=_INT64, Tout=_INT64, **seeding)
    attr = {
        "dtype" if key == "Tout" else key: value for key, value in node.attr.items() if key not in seeding
    }
    place = 2 if node.op == "Multinomial" else 1
    inputs = (*node.inputs[:place], seed, *node.inputs[place:])
    graph.add(
        replace(node.provisional(), op=STATELESS_TWINS[node.op], inputs=inputs, attr=attr | {"Tseed": _INT64})
    )


def _is_philox(graph: ProtoGraph, algorithm: Ref) -> bool:
    source = graph.nodes[graph.origin(algorithm).node]
    return source.op == "Const" and to_array(source.attr["value"].tensor).tolist() in (PHILOX, AUTO_SELECT)


def _skip_ahead_of_work(graph: ProtoGraph, node: ProtoNode, count: Array) -> None:
    """TensorFlow's own op is atomic, so threads that share the generator get different numbers.

    If every count is constant, it needs no cluster's result, and so parts no cluster.
    """
    handle, algorithm, _ = node.inputs
    name, value = graph.fresh(f"{node.name}/count"), constant_attrs(count, _UINT64.type)
    # The algorithm's constant is in the op's loop or branch.
    delta = graph.add(ProtoNode(name, "Const", (), (algorithm.node,), value, node.device))
    attr = {**node.attr, _DRAWS_SEED: AttrValue(b=True)}
    graph.add(replace(node, inputs=(handle, algorithm, delta), attr=attr, stands_for=()))


def _expand_skip(graph: ProtoGraph, node: ProtoNode, is_awaited: bool) -> dict[Ref, Ref]:
    """A read, a sum of 128 bits and a write. The state is the counter's two halves, and then the key."""

    def add(op: str, *inputs: Ref, controls: tuple[str, ...] = (), **attr: AttrValue) -> Ref:
        name = graph.fresh(f"{node.name}/{op}")
        return graph.add(node.derive(name, op, *inputs, controls=controls, **attr))

    def constant(value: object, dtype: AttrValue = _INT32) -> Ref:
        return add("Const", controls=(state.node,), **constant_attrs(value, dtype.type))

    def part(start: int, size: int) -> Ref:
        return add("Slice", state, constant([start]), constant([size]), T=_INT64, Index=_INT32)

    handle, algorithm, delta = node.inputs
    # In a branch, the algorithm's constant may be all that keeps the op there.
    state = add("ReadVariableOp", handle, controls=(*node.controls, algorithm.node), dtype=_INT64)
    old, two = part(0, 3), AttrValue(i=2)
    low = add("Unpack", add("Bitcast", part(0, 2), T=_INT64, type=_UINT64), T=_UINT64, num=two)
    moved = add("AddV2", low, add("Mul", delta, constant(BLOCKS_FOR_A_NUMBER, _UINT64), T=_UINT64), T=_UINT64)
    carry = add("Cast", add("Less", moved, low, T=_UINT64), SrcT=type_attr(types_pb2.DT_BOOL), DstT=_UINT64)
    halves = add("Pack", moved, add("AddV2", Ref(low.node, 1), carry, T=_UINT64), T=_UINT64, N=two)
    counter = add("Bitcast", halves, T=_UINT64, type=_INT64)
    new = add("ConcatV2", counter, part(2, -1), constant(0), T=_INT64, N=two, Tidx=_INT32)
    write = add("AssignVariableOp", handle, new, dtype=_INT64).node
    if is_awaited:
        # The numbers need not wait for the write, since something else does.
        return graph.supplant(node, [old], [_INT64.type], write)
    graph.add(alias(node, node.name, [old], [_INT64.type], [write]))
    return {}
