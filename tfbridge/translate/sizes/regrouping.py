"""Finds where the padding lies after a reshape that moves no element."""

from collections.abc import Iterator, Sequence

from tfbridge.translate.sizes.formulas import Formula
from tfbridge.translate.sizes.size import Size, factors_of, formula_of, joined


def _prime_parts(shape: Sequence[int]) -> Iterator[int]:
    """The factors of all axes. A padded one such as 12 * n comes as n and 12."""
    for factor in (factor for size in shape for factor in factors_of(size)):
        if not isinstance(factor, Size):
            if factor != 1:
                yield factor
        elif (content := factor.formula.content) > 1 and factor.room % content == 0:
            yield factor.ledger.size(factor.formula.apply("div", content), factor.room // content)
            yield content
        else:
            yield factor


def regrouped(source: Sequence[int], target: Sequence[int]) -> tuple[int, ...] | None:
    """The target's sizes with the source's padding. None if an axis would end inside a padded one."""
    pending, result = list(_prime_parts(source))[::-1], []
    for size in target:
        missing, taken = formula_of(size), []
        while missing != Formula.of(1):
            if not pending or not missing.terms:
                return None
            part = pending.pop()
            if not isinstance(part, Size) and missing.constant and part % missing.constant == 0:
                if part > missing.constant:
                    pending.append(part // missing.constant)
                part = missing.constant
            if (rest := missing.quotient(formula_of(part))) is None:
                return None
            missing = rest
            taken.append(part)
        result.append(joined(taken))
    return None if pending else tuple(result)
