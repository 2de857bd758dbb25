"""Constants, and ops that hand their input on."""

from tfbridge.ir import Array, Builder, Value
from tfbridge.ir.types import DTYPES, FLOAT8S, format_shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.registry import translates


@translates("Const", dtypes=DTYPES | FLOAT8S, dtype_attr="dtype")
def const(b: Builder, *, value: Array) -> Value:
    return b.constant(value)


@translates("Identity", "Snapshot", "StopGradient", "PreventGradient", dtypes=DTYPES | FLOAT8S)
def identity(b: Builder, input: Value) -> Value:
    return input


@translates("IdentityN", variadic="input")
def identity_n(b: Builder, input: list[Value]) -> list[Value]:
    return input


@translates("NoOp")
def no_op(b: Builder) -> list[Value]:
    return []


@translates("EnsureShape")
def ensure_shape(b: Builder, input: Value, *, shape: tuple[int | None, ...] | None) -> Value:
    if shape is None:
        return input
    rule = f"input must have the shape {format_shape(shape)}"
    if len(shape) != input.rank:
        raise Mismatch(f"{rule}, of rank {len(shape)}, but has rank {input.rank}")
    for axis, (wanted, size) in enumerate(zip(shape, input.shape)):
        if wanted is not None and wanted != size:
            raise Mismatch(f"{rule}, but dimension {axis} is {size}")
    return input
