"""Finds the lists that a loop fills with what is known without it.

For its gradient a loop pushes its counter, and the rows of its input. Knowing them lets the passes see
which row the gradient's loop is at, and saves the copies.
"""

from collections.abc import Sequence

from tfbridge.ir import DynamicSlice, DynamicUpdate, Reshape, Value
from tfbridge.passes.loops.counters import Counters
from tfbridge.passes.loops.open_loop import Carried, OpenLoop
from tfbridge.translate.control import forms
from tfbridge.translate.control.drafts import MOST_RESERVED, Draft
from tfbridge.translate.control.forms import Form, Record, Rows, Varying
from tfbridge.translate.driver import Translation
from tfbridge.translate.sizes import is_padded


def with_known_rows(
    b: Translation, draft: Draft, loop: OpenLoop, counters: Counters, carried_forms: Sequence[Form]
) -> dict[Carried, Value]:
    """What may stand for the last values of some columns. They differ beyond their lists' lengths."""
    counts = {
        each.current: (start, stride)
        for each, stride in counters.strides.items()
        if not each.start.rank and (start := b.ranges.of(each.start).only) is not None
    }
    varying, found, remaining = loop.varying(), {}, iter(loop.carried)
    for form in carried_forms:
        own = [next(remaining) for _ in forms.leaf_types(form)]
        match form:
            case Record(_, (Varying(), _, Rows(ends_in_zeros=False))) if counts.get(own[0].current) == (0, 1):
                length, *columns = own
            case _:
                continue
        for column in columns:
            write = column.following
            if not isinstance(write.op, DynamicUpdate) or write.inputs[::2] != (
                column.current,
                length.current,
            ):
                continue
            row, capacity = _under_reshapes(write.inputs[1]), write.shape[0]
            if row in counts and (numbers := _counting(b, *counts[row], write)):
                found[column] = numbers
            elif isinstance(row.op, DynamicSlice) and row.op.axes == (0,) and row.shape[0] == 1:
                table, index = row.inputs
                is_plain = table not in varying and not is_padded(*table.shape)
                if counts.get(index) == (0, 1) and is_plain and table.shape[0] >= capacity:
                    draft.share(table, lambda node: True)
                    found[column] = b.reshape(b.part(table, 0, 0, capacity), write.shape)
    return found


def _under_reshapes(value: Value) -> Value:
    while isinstance(value.op, Reshape):
        value = value.inputs[0]
    return value


def _counting(b: Translation, start: int, stride: int, column: Value) -> Value | None:
    numbers = range(start, start + stride * column.shape[0], stride or 1)
    if not stride or min(numbers[0], numbers[-1]) < 0 or max(numbers[0], numbers[-1]) > MOST_RESERVED:
        return None
    every = b.iota([max(numbers[0], numbers[-1]) + 1], 0, column.dtype)
    return b.reshape(b.slice(every, [numbers]), column.shape)
