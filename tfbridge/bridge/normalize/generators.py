"""Keeps the op that advances a `tf.random.Generator` from splitting a model."""

from collections.abc import Container, Iterable
from dataclasses import replace

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.types_pb2 import DT_INT32, DT_INT64, DT_UINT64

from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, alias, type_attr
from tfbridge.bridge.graph.nodes import to_array
from tfbridge.bridge.graph.terms import Speller, Term
from tfbridge.bridge.normalize.random import DRAWS_SEED, draws_seed
from tfbridge.bridge.normalize.writes.forwarding import ASSIGN, InPlace
from tfbridge.bridge.normalize.writes.handles import variable_of
from tfbridge.bridge.normalize.writes.precedence import SKIP
from tfbridge.bridge.normalize.writes.speculation import constant_of
from tfbridge.ir import Array
from tfbridge.translate import Ref
from tfbridge.translate.ops.random import AUTO_SELECT, PHILOX

BLOCKS_FOR_A_NUMBER = 256
"""How far a generator's counter moves for each number that is drawn."""


def split_generators(graph: ProtoGraph, keep: Container[str], in_place: InPlace) -> None:
    skips = [node for node in philox_skips(graph) if node.name not in keep]
    assigned = {variable_of(graph, node.inputs[0]) for node in graph.having((ASSIGN,))} if skips else ()
    counts = [
        constant_of(graph, node.inputs[2])
        for node in skips
        if not in_place(node) and variable_of(graph, node.inputs[0]) not in assigned
    ]
    if len(known := [count for count in counts if count is not None]) == len(skips):
        for node, count in zip(skips, known):
            _skip_ahead_of_work(graph, node, count)
    else:
        expand_skips(graph, skips)


def philox_skips(graph: ProtoGraph) -> list[ProtoNode]:
    return [
        node for node in graph.having((SKIP,)) if not draws_seed(node) and _is_philox(graph, node.inputs[1])
    ]


def _is_philox(graph: ProtoGraph, algorithm: Ref) -> bool:
    source = graph.nodes[graph.origin(algorithm).node]
    return source.op == "Const" and to_array(source.attr["value"].tensor).tolist() in (PHILOX, AUTO_SELECT)


def _skip_ahead_of_work(graph: ProtoGraph, node: ProtoNode, count: Array) -> None:
    """TensorFlow's own op is atomic, so threads that share the generator get different numbers.

    If every count is constant, it needs no cluster's result, and so parts no cluster.
    """
    handle, algorithm, _ = node.inputs
    node = replace(node, stands_for=())
    # The algorithm's constant is in the op's loop or branch.
    delta = Speller(graph, node, [algorithm.node]).constant(count, DT_UINT64).ref
    attr = {**node.attr, DRAWS_SEED: AttrValue(b=True)}
    graph.add(replace(node, inputs=(handle, algorithm, delta), attr=attr))


def expand_skips(graph: ProtoGraph, skips: Iterable[ProtoNode]) -> None:
    awaited = {*graph.targets, *(name for node in graph.nodes.values() for name in node.controls)}
    moves: dict[Ref, Ref] = {}
    for node in skips:
        moves |= _expand(graph, node.provisional(divisible=True), node.name in awaited)
    graph.redirect(moves)


def _expand(graph: ProtoGraph, node: ProtoNode, is_awaited: bool) -> dict[Ref, Ref]:
    """A read, a sum of 128 bits and a write. The state is the counter's two halves, and then the key."""
    handle, algorithm, delta = node.inputs
    # In a branch, the algorithm's constant may be all that keeps the op there.
    state = Speller(graph, node, [*node.controls, algorithm.node]).read(handle, DT_INT64)
    s = Speller(graph, node, [state.ref.node])

    def part(start: int, size: int) -> Term:
        bounds = s.constant([start], DT_INT32), s.constant([size], DT_INT32)
        return s.apply("Slice", state, *bounds, Index=type_attr(DT_INT32))

    old, two = part(0, 3).ref, AttrValue(i=2)
    low = s.apply("Unpack", s.bitcast(part(0, 2), DT_UINT64), num=two)
    moved = low + Term(s, delta, DT_UINT64) * BLOCKS_FOR_A_NUMBER
    high = Term(s, Ref(low.ref.node, 1), DT_UINT64) + s.cast(low > moved, DT_UINT64)
    counter = s.bitcast(s.apply("Pack", moved, high, N=two), DT_INT64)
    write = s.write(ASSIGN, handle, s.joined(counter, part(2, -1)))
    if is_awaited:
        # The numbers need not wait for the write, since something else does.
        return graph.supplant(node, [old], [DT_INT64], write)
    graph.add(alias(node, node.name, [old], [DT_INT64], [write]))
    return {}
