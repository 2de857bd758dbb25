"""Asserts, and the loops and conditions whose course follows from shapes and constants."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfbridge.errors import UnsupportedError
from tfbridge.ir import Array, Check, Node, Parameter, Value
from tfbridge.ir.types import INTEGERS
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import Subgraph, TFNode
from tfbridge.translate.registry import translates

MAX_UNROLLED_NODES = 100_000
"""No loop is unrolled further once the cluster has this many IR nodes."""

_STEPS_BEFORE_FORECAST = 32
"""A loop that by then is bound to pass the limit is refused at once."""
_BOUNDING_OPS = frozenset(
    {"Cast", "Const", "Greater", "GreaterEqual", "Identity", "Less", "LessEqual", "LogicalAnd"}
    | {"Shape", "StridedSlice"}
)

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


def _counters(b: Translation, variables: Sequence[Any]) -> dict[int, int]:
    """By position, the loop's variables that are known integers."""
    scalars = {
        i: x for i, x in enumerate(variables) if isinstance(x, Value) and not x.rank and x.dtype in INTEGERS
    }
    return {i: int(known) for i, x in scalars.items() if (known := b.known(x)) is not None}


def _goes_on(b: Translation, cond: Subgraph, history: Sequence[list[Any]], more_steps: int) -> bool:
    """Whether counters that have moved evenly so far will still be within their bounds after `more_steps`."""
    if not all(node.op in _BOUNDING_OPS for node in cond.nodes):
        return False
    past = [_counters(b, variables) for variables in history]
    # Any other variable is made unknown, so that the answer cannot rest on it.
    later = [Node(Parameter("later", x.type), (), x.type) if isinstance(x, Value) else x for x in history[-1]]
    for i in set(past[0]).intersection(*past):
        strides = {after[i] - before[i] for before, after in itertools.pairwise(past)}
        if len(strides) == 1:
            bounds = np.iinfo(later[i].dtype)
            reached = min(max(past[-1][i] + strides.pop() * more_steps, bounds.min), bounds.max)
            later[i] = b.constant(reached, later[i].dtype)
    start = len(b.nodes)
    proceed = b.known(b.inline(cond, later)[0])
    del b.nodes[start:]
    return proceed is not None and _is_true(proceed)


@translates("While", "StatelessWhile", dtype_attr=_ANY_DTYPE, variadic="variables")
def while_(
    b: Translation, variables: list[Any], *, cond: Subgraph, body: Subgraph, node: TFNode
) -> list[Any]:
    start = len(b.nodes)
    history: list[list[Any]] = []
    while len(b.nodes) < MAX_UNROLLED_NODES:
        if len(history) <= _STEPS_BEFORE_FORECAST:
            history.append(variables)
            if len(history) > _STEPS_BEFORE_FORECAST:
                room = (MAX_UNROLLED_NODES - len(b.nodes)) * _STEPS_BEFORE_FORECAST // (len(b.nodes) - start)
                if _goes_on(b, cond, history, room):
                    break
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
