"""Reductions that need an earlier one's result, done in the same read of the row.

Each part takes its own maximum or mean for that result, and is corrected once the row's is known.
"""

from collections.abc import Mapping

from tfbridge.backends.gpu.candidates.parts import Parts
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Literal,
    Reduction,
    Scalar,
    apply,
    arguments_of,
    cast,
    literal,
    postorder,
    replacing,
    uncast,
)
from tfbridge.ir import Combine, Fn
from tfbridge.ir.types import F32, F64

_EXTREMES = Combine.MAX, Combine.MIN


def _is_reduced(x: Scalar) -> bool:
    return any(isinstance(scalar, Reduction) for scalar in postorder([x]))


def corrected_total(reduction: Reduction, parts: Parts, totals: Mapping[Scalar, Scalar]) -> Scalar | None:
    """The reduction from the parts' results, if it has a known form. `totals` are those that it needs."""
    finished = replacing(totals).scalar
    term = reduction.operand
    if reduction.combine is Combine.MIN:
        return _first_at_extreme(term, parts, totals)
    if reduction.combine is not Combine.SUM or term.dtype not in (F32, F64):
        return None
    powers, factors = arguments_of(term, Fn.EXP), set(arguments_of(term, Fn.MUL))
    difference = powers[0] if powers else factors.pop() if len(factors) == 1 else term
    match arguments_of(difference, Fn.SUB):
        case [x, centre] if not _is_reduced(x) and centre.axes.isdisjoint(reduction.over):
            if powers and _follows_largest_of(x, centre):
                return _sum_of_powers(parts.local(x), finished(centre), parts)
            if not powers and _is_mean_of(x, centre):
                return _moment(parts.local(x), finished(centre), parts, squared=difference is not term)
    return None


def _follows_largest_of(x: Scalar, centre: Scalar) -> bool:
    """Another centre may be -inf beside a finite x, where a part's own pivot would lose a NaN."""
    reductions = (each for each in postorder([centre]) if isinstance(each, Reduction))
    return any(each.combine is Combine.MAX and uncast(each.operand) is uncast(x) for each in reductions)


def _is_mean_of(x: Scalar, centre: Scalar) -> bool:
    match arguments_of(centre, Fn.DIV) or arguments_of(centre, Fn.MUL):
        case [Reduction(_, Combine.SUM, operand), Literal()]:
            return operand is x
    return False


def _sum_of_powers(x: Scalar, centre: Scalar, parts: Parts) -> Scalar:
    """The sum of exp(x - centre), as in a softmax."""
    largest = parts.reduce(Combine.MAX, x)
    is_finite = apply(Fn.LT, apply(Fn.ABS, largest), literal(float("inf"), x.dtype))
    pivot = apply(Fn.SELECT, is_finite, largest, literal(0, x.dtype))
    own = parts.kept(parts.reduce(Combine.SUM, apply(Fn.EXP, apply(Fn.SUB, x, pivot))))
    factor = apply(Fn.EXP, apply(Fn.SUB, parts.kept(largest), centre))
    return parts.total(Combine.SUM, apply(Fn.MUL, own, factor))


def _moment(x: Scalar, centre: Scalar, parts: Parts, squared: bool) -> Scalar:
    """The sum of x - centre or of its square, as in a variance. No large numbers cancel."""
    count, total = parts.count(x.dtype), parts.reduce(Combine.SUM, x)
    away = apply(Fn.SUB, x, apply(Fn.DIV, total, count))
    shift = apply(Fn.SUB, apply(Fn.DIV, parts.kept(total), count), centre)
    own_first = parts.kept(parts.reduce(Combine.SUM, away))
    first = apply(Fn.ADD, own_first, apply(Fn.MUL, count, shift))
    if not squared:
        return parts.total(Combine.SUM, first)
    own_second = parts.kept(parts.reduce(Combine.SUM, apply(Fn.MUL, away, away)))
    return parts.total(
        Combine.SUM, apply(Fn.ADD, own_second, apply(Fn.MUL, shift, apply(Fn.ADD, first, own_first)))
    )


def _first_at_extreme(term: Scalar, parts: Parts, totals: Mapping[Scalar, Scalar]) -> Scalar | None:
    """The least of some values at the places where x has its extreme, as in ArgMax."""
    match arguments_of(term, Fn.SELECT):
        case [condition, value, Literal() as otherwise] if not _is_reduced(value):
            compared = arguments_of(condition, Fn.EQ)
        case _:
            return None
    for extreme, total in totals.items():
        assert isinstance(extreme, Reduction)
        is_extreme_of_x = compared and extreme.operand is cast(compared[0], extreme.dtype)
        if (
            is_extreme_of_x
            and compared[1] is cast(extreme, compared[0].dtype)
            and extreme.combine in _EXTREMES
        ):
            x, own = parts.local(compared[0]), parts.reduce(extreme.combine, parts.local(extreme.operand))
            found = apply(Fn.SELECT, apply(Fn.EQ, x, cast(own, x.dtype)), parts.local(value), otherwise)
            least = parts.kept(parts.reduce(Combine.MIN, found))
            return parts.total(
                Combine.MIN, apply(Fn.SELECT, apply(Fn.EQ, parts.kept(own), total), least, otherwise)
            )
    return None
