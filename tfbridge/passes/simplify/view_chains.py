"""Replaces each chain of reshapes, transposes and broadcasts by the shortest that does the same."""

import functools
from collections.abc import Iterable, Iterator

from tfbridge.ir import Broadcast, Builder, Node, Op, Reshape, Shape, Transpose, Value
from tfbridge.passes.analysis.rearrangement import Rearrangement, chain_cost
from tfbridge.passes.engine.driver import Rewriter, rewrites

CHAIN_OPS = (Reshape, Transpose, Broadcast)

_LOOK_BACK = 8
"""The length of two shortest chains. Only steps that do not compose leave a longer one."""


def view_chain(value: Value) -> list[Node]:
    """The reshapes, transposes and broadcasts that end in `value`, first one first."""
    chain: list[Node] = []
    while isinstance(value.op, CHAIN_OPS) and len(chain) < _LOOK_BACK:
        chain.append(value)
        value = value.inputs[0]
    return chain[::-1]


def sources(value: Value) -> Iterator[tuple[Value, Rearrangement]]:
    """Each value of which `value` is a rearrangement, the farthest first."""
    chain = view_chain(value)
    ops = tuple(node.op for node in chain)
    for start, node in enumerate(chain):
        if whole := _describe(node.inputs[0].shape, ops[start:]):
            yield node.inputs[0], whole


def without_repeats(value: Value, shape: Shape) -> tuple[Value, Rearrangement]:
    """How to get `value`, seen as `shape`, with size 1 on the axes along which it is a broadcast."""
    for source, view in sources(value):
        if narrow := view.without_repeats(shape):
            return source, narrow
    whole = _describe(value.shape, (Reshape(shape),))
    assert whole, "a reshape alone always composes"
    return value, whole


def emit_chain(b: Builder, x: Value, ops: Iterable[Op]) -> Value:
    for op in ops:
        x = b.emit(op, x)
    return x


@rewrites(*CHAIN_OPS)
def shorten_view_chains(b: Rewriter, node: Node) -> Value | None:
    chain = view_chain(node)
    ops = tuple(view.op for view in chain)
    for start, view in enumerate(chain):
        shorter = shorter_chain(view.inputs[0].shape, ops[start:])
        if shorter is not None:
            return emit_chain(b, view.inputs[0], shorter)
    return None


@functools.lru_cache(maxsize=512)
def shorter_chain(source: Shape, ops: tuple[Op, ...]) -> tuple[Op, ...] | None:
    whole = _describe(source, ops)
    if whole is None:
        return None
    shortest = whole.shortest_chain()
    return shortest if chain_cost(shortest) < chain_cost(ops) else None


_describe = functools.lru_cache(maxsize=512)(Rearrangement.of)
