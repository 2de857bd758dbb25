"""Reads an attention's mask from the way in which its logits are made of its scores."""

import functools
from dataclasses import dataclass

import numpy as np

from tfbridge.backends.gpu.kernel_ir.scalars import (
    Apply,
    Inside,
    Literal,
    Position,
    Scalar,
    apply,
    arguments_of,
    cast,
    literal,
    postorder,
    uncast,
)
from tfbridge.ir import Array, DType, Fn
from tfbridge.ir.index import Axis, Index
from tfbridge.ir.types import BOOL, F16, F32

HIGHEST_FILL = -256.0
"""A logit that is replaced by this or less has no weight beside one of half its size."""
HIGHEST_ADDED = -9e8
"""Adding this or less hides any score that rounding has left a meaning."""
LOWEST_FLOAT16 = -65504.0
"""Adding this hides any float16 score that is within float16's range of the visible ones."""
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


def read_mask(logit: Scalar, scores: Scalar) -> Mask | None:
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
                return _added(inner, bias if fn is Fn.ADD else apply(Fn.NEG, bias))
            case [bias, inner] if is_given(bias) and fn is Fn.ADD:
                return _added(inner, bias)
    return None


def hiding_level(dtype: DType) -> float:
    return LOWEST_FLOAT16 if dtype == F16 else HIGHEST_ADDED


def _added(unmasked: Scalar, bias: Scalar) -> Mask:
    wide, level = cast(bias, F32), hiding_level(bias.dtype)
    hidden = apply(Fn.LE, wide, literal(level, F32))
    return Mask(apply(Fn.NOT, hidden), apply(Fn.EQ, wide, literal(0, F32)), unmasked, level, ())


def is_causal(condition: Scalar, queries: Axis, keys: Axis) -> bool:
    """Whether the condition is known to hold just where a key is no later than its query."""
    scalars = list(postorder([condition]))
    computable = all(isinstance(x, Literal | Position | Inside | Apply) for x in scalars)
    affine = all(index.is_affine for x in scalars for index in x.indices)
    if not (computable and affine) or condition.axes != {queries, keys} or condition.dtype != BOOL:
        return False
    if queries.extent * keys.extent > MOST_EVALUATED:
        return False
    step = max(EVALUATED_AT_ONCE // keys.extent, 1)
    for start in range(0, queries.extent, step):
        at = {
            queries: np.arange(start, min(start + step, queries.extent))[:, None],
            keys: np.arange(keys.extent),
        }
        if not (_evaluate(scalars, at) == (at[keys] <= at[queries])).all():
            return False
    return True


@np.errstate(all="ignore")
def _evaluate(scalars: list[Scalar], at: dict[Axis, Array]) -> Array:
    def number(index: Index) -> Array:
        return np.asarray(
            sum((at[axis] * index.stride(axis) for axis in at if index.stride(axis)), index.constant)
        )

    values: dict[Scalar, Array] = {}
    for x in scalars:
        match x:
            case Literal():
                values[x] = np.asarray(x.value)
            case Position(dtype, index):
                values[x] = number(index).astype(dtype)
            case Inside(_, guard):
                tests = ((number(place) >= 0) & (number(place) < limit) for place, limit in guard)
                values[x] = functools.reduce(np.logical_and, tests)
            case Apply(_, op, arguments):
                values[x] = op.evaluate(*(values[argument] for argument in arguments))
    return values[scalars[-1]]
