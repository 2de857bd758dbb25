"""Reads an attention's mask from the way in which its logits are made of its scores."""

import functools
from dataclasses import dataclass

import numpy as np

from tfbridge.backends.gpu.kernel_ir.evaluation import evaluate
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Literal,
    Scalar,
    apply,
    arguments_of,
    cast,
    literal,
    postorder,
    uncast,
)
from tfbridge.ir import Fn
from tfbridge.ir.index import Axis
from tfbridge.ir.types import F32

HIGHEST_FILL = -256.0
"""A logit that is replaced by this or less has no weight beside one of half its size."""
HIGHEST_ADDED = -9e8
"""Adding this or less hides any score that rounding has left a meaning."""
MOST_EVALUATED = 1 << 28
EVALUATED_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Mask:
    visible: Scalar
    """Elsewhere the logit is at most `level`."""
    clear: Scalar
    """Here the logit is `unmasked`."""
    unmasked: Scalar
    level: float
    constants: tuple[tuple[Scalar, bool], ...]
    """The conditions that are known where it is clear."""
    bias: Scalar | None = None
    """What is added, for a mask of that kind."""


def read_mask(logit: Scalar, scores: Scalar, hiding: float = HIGHEST_ADDED) -> Mask | None:
    """An added mask is taken to hide a key where it is at most `hiding`."""

    def is_given(x: Scalar) -> bool:
        return scores not in postorder([x])

    constants, fills, x = [], [], uncast(logit)
    while choice := arguments_of(x, Fn.SELECT):
        condition, *branches = choice
        fill = [each for each in branches if isinstance(each, Literal) and each.value <= HIGHEST_FILL]
        if len(fill) != 1 or not is_given(condition):
            break
        shows = fill[0] is branches[1]
        constants.append((condition, shows))
        fills.append(float(fill[0].value))
        x = branches[not shows]
    if constants:
        terms = (condition if shows else apply(Fn.NOT, condition) for condition, shows in constants)
        visible = functools.reduce(functools.partial(apply, Fn.AND), terms)
        return Mask(visible, visible, x, max(fills), tuple(constants))
    for fn in Fn.ADD, Fn.SUB:
        match arguments_of(x, fn):
            case [inner, bias] if is_given(bias):
                return _added(inner, bias if fn is Fn.ADD else apply(Fn.NEG, bias), hiding)
            case [bias, inner] if is_given(bias) and fn is Fn.ADD:
                return _added(inner, bias, hiding)
    return None


def _added(unmasked: Scalar, bias: Scalar, level: float) -> Mask:
    wide = cast(bias, F32)
    hidden = apply(Fn.LE, wide, literal(level, F32))
    return Mask(apply(Fn.NOT, hidden), apply(Fn.EQ, wide, literal(0, F32)), unmasked, level, (), wide)


def is_causal(condition: Scalar, queries: Axis, keys: Axis) -> bool:
    """Whether the condition is known to hold just where a key is no later than its query."""
    if condition.axes != {queries, keys} or queries.extent * keys.extent > MOST_EVALUATED:
        return False
    step = max(EVALUATED_AT_ONCE // keys.extent, 1)
    for start in range(0, queries.extent, step):
        at = {
            queries: np.arange(start, min(start + step, queries.extent))[:, None],
            keys: np.arange(keys.extent),
        }
        if not np.all(evaluate(condition, at, {}) == (at[keys] <= at[queries])):
            return False
    return True
