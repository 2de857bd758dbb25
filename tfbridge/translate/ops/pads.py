"""Ops that put a border around a tensor."""

from tfbridge.ir import Array, Builder, Value
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._shared import host_margins, require_rank
from tfbridge.translate.registry import translates


@translates("Pad", host_inputs=("paddings",))
def pad(b: Builder, input: Value, paddings: Array) -> Value:
    return b.pad(input, *host_margins("paddings", paddings, input.rank))


@translates("PadV2", host_inputs=("paddings",))
def pad_v2(b: Builder, input: Value, paddings: Array, constant_values: Value) -> Value:
    require_rank("constant_values", constant_values, 0)
    return b.pad(input, *host_margins("paddings", paddings, input.rank), fill=constant_values)


@translates("MirrorPad", host_inputs=("paddings",))
def mirror_pad(b: Builder, input: Value, paddings: Array, *, mode: str) -> Value:
    skipped = int(mode == "REFLECT")
    margins = list(zip(*host_margins("paddings", paddings, input.rank), input.shape))
    for axis, (before, after, size) in enumerate(margins):
        if max(before, after) > size - skipped:
            raise Mismatch(
                f"in mode {mode}, paddings must be {'less than' if skipped else 'at most'} the size, "
                f"but are {before} and {after} for dimension {axis}, which is {size}"
            )
    for axis, (before, after, size) in enumerate(margins):
        if before or after:
            head = b.slice_axis(input, axis, range(skipped, skipped + before)[::-1])
            tail = b.slice_axis(input, axis, range(size - skipped - after, size - skipped)[::-1])
            input = b.concat([head, input, tail], axis)
    return input
