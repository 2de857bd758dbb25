"""Asserts, conditions and loops."""

from collections.abc import Sequence
from typing import Any

from tfbridge.ir import Check, Value
from tfbridge.ir.types import I32
from tfbridge.translate.control.branches import choose
from tfbridge.translate.control.edges import truth
from tfbridge.translate.control.loops import run_loop
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import Subgraph, TFNode
from tfbridge.translate.registry import translates

_ANY_DTYPE = ""
"""As `dtype_attr`: the op only passes values on, TensorLists too."""


@translates("Assert", variadic="data")
def assert_(
    b: Translation,
    condition: Value,
    data: list[Value],
    *,
    message: tuple[str, ...],
    summarize: int,
    node: TFNode,
) -> list[Value]:
    """`message` holds the constant strings that stood before, between and after the data."""
    if condition.rank:
        raise Mismatch("the condition must be a scalar")
    if (known := b.known(condition)) is not None and known:
        return []
    shown = []
    parts = [f"Assert '{node.name}': assertion failed:{message[0]}"]
    for value, text in zip(map(b.plain, data), message[1:], strict=True):
        count = value.size if summarize < 0 else min(summarize, value.size)
        shown.append(b.slice_axis(b.reshape(value, [value.size]), 0, range(count)))
        parts.append(("..." if count < value.size else "") + text)
    b.emit(Check(tuple(parts)), condition, *shown)
    return []


@translates("If", "StatelessIf", dtype_attr=_ANY_DTYPE, variadic="arguments")
def if_(
    b: Translation, cond: Value, arguments: list[Any], *, then_branch: Subgraph, else_branch: Subgraph
) -> list[Any]:
    return choose(b, b.select(truth(b, cond), b.constant(0, I32), 1), [then_branch, else_branch], arguments)


@translates("Case", "StatelessCase", dtype_attr=_ANY_DTYPE, variadic="arguments")
def case(b: Translation, index: Value, arguments: list[Any], *, branches: Sequence[Subgraph]) -> list[Any]:
    if index.rank:
        raise Mismatch("the branch index must be a scalar")
    return choose(b, b.cast(index, I32), branches, arguments)


@translates("While", "StatelessWhile", dtype_attr=_ANY_DTYPE, variadic="variables")
def while_(
    b: Translation, variables: list[Any], *, cond: Subgraph, body: Subgraph, node: TFNode
) -> list[Any]:
    return run_loop(b, node, cond, body, variables)
