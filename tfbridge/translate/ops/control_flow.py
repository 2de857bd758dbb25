"""Asserts, and the loops and conditions whose course follows from shapes and constants."""

from collections.abc import Sequence
from typing import Any

from tfbridge.errors import UnsupportedError
from tfbridge.ir import Array, Check, Value
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import Subgraph, TFNode
from tfbridge.translate.registry import translates

MAX_UNROLLED_NODES = 100_000
"""No loop is unrolled further once the cluster has this many IR nodes."""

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
    if condition.size != 1 or condition.rank > 1:
        raise Mismatch("the condition must be a scalar")
    holds = b.reshape(condition, ())
    if (known := b.known(holds)) is not None and known:
        return []
    shown = []
    parts = [f"Assert '{node.name}': assertion failed:{message[0]}"]
    for value, text in zip(data, message[1:], strict=True):
        count = value.size if summarize < 0 else min(summarize, value.size)
        shown.append(b.slice_axis(b.reshape(value, [value.size]), 0, range(count)))
        parts.append(("..." if count < value.size else "") + text)
    b.emit(Check(tuple(parts)), holds, *shown)
    return []


def _is_true(condition: Array) -> bool:
    """TensorFlow takes a scalar by its value, and any other tensor by whether it has elements."""
    return bool(condition) if condition.ndim == 0 else condition.size > 0


@translates("If", "StatelessIf", dtype_attr=_ANY_DTYPE, host_inputs=("cond",), variadic="arguments")
def if_(
    b: Translation, cond: Array, arguments: list[Any], *, then_branch: Subgraph, else_branch: Subgraph
) -> list[Any]:
    return b.inline(then_branch if _is_true(cond) else else_branch, arguments)


@translates(
    "Case", "StatelessCase", dtype_attr=_ANY_DTYPE, host_inputs=("branch_index",), variadic="arguments"
)
def case(
    b: Translation, branch_index: Array, arguments: list[Any], *, branches: Sequence[Subgraph]
) -> list[Any]:
    if branch_index.ndim:
        raise Mismatch("the branch index must be a scalar")
    index = int(branch_index)
    return b.inline(branches[index if 0 <= index < len(branches) else -1], arguments)


@translates("While", "StatelessWhile", dtype_attr=_ANY_DTYPE, variadic="variables")
def while_(
    b: Translation, variables: list[Any], *, cond: Subgraph, body: Subgraph, node: TFNode
) -> list[Any]:
    while len(b.nodes) < MAX_UNROLLED_NODES:
        # A node for each step, so that a loop that computes nothing reaches the limit too.
        b.constant(0)
        proceed = b.known(b.inline(cond, variables)[0])
        if proceed is None:
            raise UnsupportedError(f"{node.op} '{node.name}': its trip count is not known before the run.")
        if not _is_true(proceed):
            return variables
        variables = b.inline(body, variables)
    raise UnsupportedError(
        f"{node.op} '{node.name}': unrolling it passes the limit of {MAX_UNROLLED_NODES:,} nodes."
    )
