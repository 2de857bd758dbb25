"""Ops that put a border around a tensor."""

from tfbridge.ir import Array, Builder, Value
from tfbridge.ir.types import NUMBERS
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._numerics import widen
from tfbridge.translate.ops._picks import pick_from, placed
from tfbridge.translate.ops._positions import fixed_sum, positions_in, require_between
from tfbridge.translate.ops._shared import host_margins, replaced, require_rank
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import at_most, bounds


def _moved(b: Translation, input: Value, paddings: Value) -> Value | None:
    """The result, if data moves the input about in a frame of fixed size, as in a Slice's gradient."""
    if paddings.shape != (input.rank, 2):
        return None
    amounts = positions_in(b, paddings)
    if not any(isinstance(amount, Value) for amount in amounts):
        return None
    pairs = list(zip(amounts[::2], amounts[1::2]))
    totals = [total for pair in pairs if (total := fixed_sum(b, *pair)) is not None]
    is_fixed = len(totals) == input.rank and 0 not in bounds(input.shape)
    if not is_fixed or not all(at_most(0, n) for n in amounts + totals if not isinstance(n, Value)):
        return None
    for axis, ((before, _), total) in enumerate(zip(pairs, totals)):
        if isinstance(before, Value):
            place = f" of {total} before dimension {axis}"
            require_between(b, before, 0, total, "paddings cannot be negative, but put ", place)
    shape = tuple(size + total for size, total in zip(input.shape, totals))
    picks = [pick_from(b, whole, pair[0], size) for whole, pair, size in zip(shape, pairs, input.shape)]
    return placed(b, input, picks, shape)


@translates("Pad", host_inputs=("paddings",), positions=("paddings",))
def pad(b: Translation, input: Value, paddings: Array | Value) -> Value:
    if isinstance(paddings, Value):
        if moved := _moved(b, input, paddings):
            return moved
        paddings = b.on_host(paddings)
    return b.pad(input, *host_margins("paddings", paddings, input.rank))


@translates("PadV2", host_inputs=("paddings",))
def pad_v2(b: Builder, input: Value, paddings: Array, constant_values: Value) -> Value:
    require_rank("constant_values", constant_values, 0)
    return b.pad(input, *host_margins("paddings", paddings, input.rank), fill=constant_values)


def _require_reflectable(margins: list[tuple[int, int, int]], mode: str) -> None:
    """Each margin is the amounts before and after an axis, and its size without them."""
    skipped = int(mode == "REFLECT")
    for axis, (before, after, size) in enumerate(margins):
        if not at_most(max(before, after), size - skipped):
            raise Mismatch(
                f"in mode {mode}, paddings must be {'less than' if skipped else 'at most'} the size, "
                f"but are {before} and {after} for dimension {axis}, which is {size}"
            )


@translates("MirrorPad", host_inputs=("paddings",))
def mirror_pad(b: Builder, input: Value, paddings: Array, *, mode: str) -> Value:
    skipped = int(mode == "REFLECT")
    margins = list(zip(*host_margins("paddings", paddings, input.rank), input.shape))
    _require_reflectable(margins, mode)
    for axis, (before, after, size) in enumerate(margins):
        if before or after:
            head = b.part(input, axis, skipped + before - 1, before, -1)
            tail = b.part(input, axis, size - skipped - 1, after, -1)
            input = b.concat([head, input, tail], axis)
    return input


@translates("MirrorPadGrad", dtypes=NUMBERS, host_inputs=("paddings",))
def mirror_pad_gradient(b: Builder, input: Value, paddings: Array, *, mode: str) -> Value:
    """Folds each border back onto the elements that it mirrors."""
    skipped, x, zeros = int(mode == "REFLECT"), widen(b, input), (0,) * input.rank
    padded = zip(*host_margins("paddings", paddings, input.rank), input.shape)
    margins = [(before, after, size - before - after) for before, after, size in padded]
    for axis, (before, after, size) in enumerate(margins):
        if size < 0:
            raise Mismatch(
                f"input must hold its paddings, but they are {before} and {after} "
                f"for dimension {axis}, which is {input.shape[axis]}"
            )
    _require_reflectable(margins, mode)
    for axis, (before, after, size) in enumerate(margins):
        borders = (before, before - 1, skipped), (after, x.shape[axis] - 1, size - skipped - after)
        total = b.part(x, axis, before, size)
        for length, last, start in borders:
            if length:
                head, tail = (replaced(zeros, axis, count) for count in (start, size - start - length))
                total = b.add(total, b.pad(b.part(x, axis, last, length, -1), head, tail))
        x = total
    return b.cast(x, input.dtype)
