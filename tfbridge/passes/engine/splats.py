"""A splat is a tensor of one repeated number. `Builder.full` gives its normal form."""

from tfbridge.ir import Array, Broadcast, Constant, Reshape, Value


def splat_value(value: Value) -> Array | None:
    """The number, as an array of rank 0, if `value` is a splat in normal form."""
    if isinstance(value.op, Broadcast):
        value = value.inputs[0]
    if isinstance(value.op, Reshape):
        value = value.inputs[0]
    return value.op.array if isinstance(value.op, Constant) and not value.type.shape else None


def is_splat(value: Value) -> bool:
    return splat_value(value) is not None
