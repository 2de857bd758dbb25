"""QuantizeAndDequantize, which rounds floats to the values that a few bits could hold."""

from collections.abc import Mapping
from typing import Any

from tfbridge.ir import Array, Builder, Combine, Fn, Value
from tfbridge.ir.types import F32, F64
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._numerics import along, as_level, clip, finite_range, round_half_up, without_nan
from tfbridge.translate.ops._shared import host_int, normalize_axis, require_rank, require_same_shape
from tfbridge.translate.registry import translates


def _invalid_bits(num_bits: int, signed: bool) -> str | None:
    most = 61 if signed else 62
    return None if 1 <= num_bits <= most else f"num_bits must be from 1 to {most}, but is {num_bits}"


def _invalid_quantize(attrs: Mapping[str, Any]) -> str | None:
    if attrs["axis"] < -1:
        return "axis must be a dimension's number, or -1 for none"
    return None


def _invalid_quantize_v2(attrs: Mapping[str, Any]) -> str | None:
    if attrs["axis"] >= 0 and attrs["range_given"]:
        return "TensorFlow's CPU takes a range for each slice only in QuantizeAndDequantizeV3"
    return _invalid_quantize(attrs) or _invalid_bits(attrs["num_bits"], attrs["signed_input"])


def sliced_axis(axis: int, x: Value) -> int | None:
    return None if axis == -1 else normalize_axis(axis, x.rank)


def _given_range(b: Builder, x: Value, low: Value, high: Value, axis: int | None) -> tuple[Value, Value]:
    for name, bound in ("input_min", low), ("input_max", high):
        if axis is None:
            require_rank(name, bound, 0)
        else:
            require_same_shape(name, bound.shape, f"dimension {axis} of input", (x.shape[axis],))
    return (low, high) if axis is None else (along(b, low, axis, x.rank), along(b, high, axis, x.rank))


def _range(b: Translation, x: Value, low: Value, high: Value, node: TFNode) -> tuple[Value, Value]:
    """The given or measured range, for the whole tensor or for each slice along the axis."""
    axis = sliced_axis(node.attrs["axis"], x)
    if not node.attrs["range_given"]:
        others = [each for each in range(x.rank) if each != axis]
        low, high = (b.reduce(end, without_nan(b, x, end), others) for end in (Combine.MIN, Combine.MAX))
        return low, high
    low, high = _given_range(b, x, low, high, axis)
    if axis is None:
        b.require(b.apply(Fn.LE, low, high), "input_min cannot be greater than input_max")
    return low, high


def scale_to_reach(b: Builder, level: float, bound: Value) -> Value:
    """The scale that takes `bound` to `level`, or the largest there is if their signs differ."""
    same_sign = b.apply(Fn.GT, b.mul(bound, level), 0)
    return b.select(same_sign, b.div(level, bound), finite_range(bound.dtype)[1])


@translates(
    "QuantizeAndDequantizeV2",
    "QuantizeAndDequantizeV4",
    dtypes=frozenset({F32, F64}),
    refuses=_invalid_quantize_v2,
)
def quantize_and_dequantize(
    b: Translation, input: Value, input_min: Value, input_max: Value, *, num_bits: int, node: TFNode
) -> Value:
    signed = node.attrs["signed_input"]
    first = float(node.attrs["narrow_range"] - 2 ** (num_bits - 1) if signed else 0)
    last = float(2 ** (num_bits - signed) - 1)
    low, high = _range(b, input, input_min, input_max, node)
    from_low, from_high = scale_to_reach(b, first, low), scale_to_reach(b, last, high)
    low_decides = b.apply(Fn.LT, from_low, from_high)
    step = b.select(low_decides, b.div(low, first), b.div(high, last))
    if node.attrs["range_given"]:
        low, high = (
            b.select(low_decides, low, b.mul(step, first)),
            b.select(low_decides, b.mul(step, last), high),
        )
        input = clip(b, input, low, high)
    level = b.mul(input, b.select(low_decides, from_low, from_high))
    half_up = node.attrs.get("round_mode") == "HALF_UP"
    level = round_half_up(b, level) if half_up else b.apply(Fn.RINT, level)
    return b.mul(as_level(b, level, first, int(last - first) + 1), step)


@translates(
    "QuantizeAndDequantizeV3",
    dtypes=frozenset({F32, F64}),
    host_inputs=("num_bits",),
    refuses=_invalid_quantize,
)
def quantize_and_dequantize_v3(
    b: Translation, input: Value, input_min: Value, input_max: Value, num_bits: Array, *, node: TFNode
) -> Value:
    bits = host_int("num_bits", num_bits)
    if rule := _invalid_bits(bits, node.attrs["signed_input"]):
        raise Mismatch(rule)
    return quantize_and_dequantize(b, input, input_min, input_max, num_bits=bits, node=node)


@translates("QuantizeAndDequantizeV4Grad", dtypes=frozenset({F32, F64}), refuses=_invalid_quantize)
def quantize_and_dequantize_gradient(
    b: Builder, gradients: Value, input: Value, input_min: Value, input_max: Value, *, axis: int
) -> list[Value]:
    """The gradient passes inside the range, and the range gets none."""
    require_same_shape("gradients", gradients.shape, "input", input.shape)
    low, high = _given_range(b, input, input_min, input_max, sliced_axis(axis, input))
    inside = b.apply(Fn.AND, b.apply(Fn.GE, input, low), b.apply(Fn.LE, input, high))
    zeros = b.full(input_min.shape, 0, input.dtype)
    return [b.mul(gradients, b.cast(inside, input.dtype)), zeros, zeros]
