"""What loops and branches do alike at their edges."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from tfbridge.errors import ShapeError
from tfbridge.ir import Check, Fn, Node, Value
from tfbridge.ir.types import BOOL
from tfbridge.translate.control import forms
from tfbridge.translate.control.drafts import Draft
from tfbridge.translate.control.forms import Form, Packed
from tfbridge.translate.driver import Translation
from tfbridge.translate.sizes import is_padded
from tfbridge.translate.sizes.formulas import Symbol
from tfbridge.translate.sizes.size import formula_of, smaller


def truth(b: Translation, condition: Value) -> Value:
    """TensorFlow takes a scalar by its value, and any other tensor by whether it has elements."""
    if condition.rank:
        condition = b.count(smaller(condition.size, 1))
    return condition if condition.dtype == BOOL else b.apply(Fn.NE, condition, 0)


def forms_for_outside(
    b: Translation,
    draft: Draft,
    things: Sequence[Packed],
    outer_sizes: Collection[Symbol],
    may_leave: Callable[[Node], bool],
) -> list[Form]:
    def is_outer(size: int) -> bool:
        return not is_padded(size) or all(symbol in outer_sizes for symbol in formula_of(size).symbols)

    def may_stay(value: Value) -> bool:
        return all(map(is_outer, b.sizes_behind([value]))) and draft.share(value, may_leave)

    return [forms.for_outside(thing.form, may_stay, is_outer) for thing in things]


def fail_unless(b: Translation, holds: Value, error: ShapeError) -> None:
    """A fault that translation has found is one only if the run gets there."""
    b.emit(Check((str(error),)), holds)


def pass_on_state(b: Translation, source: Any, value: Any) -> None:
    if isinstance(source, Value) and source in b.state:
        b.state.add(value)
