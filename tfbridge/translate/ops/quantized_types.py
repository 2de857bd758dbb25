"""QuantizeV2 and Dequantize, between floats and qint8 and its kin, which the IR holds as plain integers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfbridge.ir import Builder, DType, Fn, Value
from tfbridge.ir.types import F32, F64, I8, I16, I32, U8, U16
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._numerics import along, clip
from tfbridge.translate.ops._shared import require_same_shape
from tfbridge.translate.ops.quantization import scale_to_reach, sliced_axis
from tfbridge.translate.registry import translates

QUANTIZED = frozenset({I8, U8, I16, U16, I32})
_LARGEST_INT32 = 2147483520.0
"""Of those that are float32 numbers too."""


def _invalid(attrs: Mapping[str, Any]) -> str | None:
    if attrs["axis"] < -1:
        return "axis must be a dimension's number, or -1 for none"
    if attrs["mode"] == "MIN_FIRST" and attrs["axis"] != -1:
        return "TensorFlow's CPU has no MIN_FIRST with an axis"
    if attrs.get("round_mode") == "HALF_TO_EVEN" and attrs["mode"] != "SCALED":
        return "HALF_TO_EVEN needs the mode SCALED"
    if attrs.get("dtype", F32) != F32 and attrs["mode"] != "MIN_COMBINED":
        return "bfloat16 needs the mode MIN_COMBINED"
    return None


def _range(b: Builder, x: Value, low: Value, high: Value, axis: int) -> tuple[Value, Value]:
    """Shaped to broadcast against `x`."""
    sliced = sliced_axis(axis, x)
    for name, bound in ("min_range", low), ("max_range", high):
        if sliced is not None:
            require_same_shape(name, bound.shape, f"dimension {sliced} of input", (x.shape[sliced],))
        elif bound.size != 1:
            raise Mismatch(f"without an axis, {name} must have 1 element, but has {bound.size}")
    low, high = (
        b.reshape(end, ()) if sliced is None else along(b, end, sliced, x.rank) for end in (low, high)
    )
    return low, high


def _round_half_away(b: Builder, x: Value) -> Value:
    size = b.apply(Fn.ABS, x)
    whole = b.apply(Fn.FLOOR, size)
    whole = b.add(whole, b.cast(b.apply(Fn.GE, b.sub(size, whole), 0.5), x.dtype))
    return b.select(b.apply(Fn.LT, x, 0), b.apply(Fn.NEG, whole), whole)


def _ends(dtype: DType) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


@translates("QuantizeV2", dtypes=QUANTIZED, refuses=_invalid)
def quantize(
    b: Translation, input: Value, min_range: Value, max_range: Value, *, T: DType, mode: str, node: TFNode
) -> list[Value]:
    """The range is first widened to hold 0, and to be no narrower than `ensure_minimum_range` asks."""
    attrs, (first, last) = node.attrs, _ends(T)
    low, high = _range(b, input, min_range, max_range, attrs["axis"])
    b.require(b.apply(Fn.NOT, b.apply(Fn.LT, high, low)), "max_range cannot be less than min_range")
    largest = b.apply(Fn.MAX, b.apply(Fn.MAX, b.apply(Fn.ABS, low), b.apply(Fn.ABS, high)), 1)
    low = b.apply(Fn.MIN, low, 0)
    high = b.apply(
        Fn.MAX, b.apply(Fn.MAX, high, b.add(low, b.mul(largest, attrs["ensure_minimum_range"]))), 0
    )
    if mode == "SCALED":
        first += attrs["narrow_range"]
        scale = b.apply(Fn.MIN, scale_to_reach(b, first, low), scale_to_reach(b, last, high))
        low, high = b.div(first, scale), b.div(last, scale)
        level = b.mul(clip(b, input, low, high), scale)
        level = (
            b.apply(Fn.RINT, level) if attrs["round_mode"] == "HALF_TO_EVEN" else _round_half_away(b, level)
        )
    else:
        scale = b.cast(b.div(last - first, b.cast(b.sub(high, low), F64)), F32)
        if mode == "MIN_FIRST":
            scale = b.select(b.apply(Fn.EQ, low, high), 0, scale)
            offset = b.sub(_round_half_away(b, b.mul(low, scale)), first)
            level = clip(
                b, b.sub(_round_half_away(b, b.mul(input, scale)), offset), first, min(last, _LARGEST_INT32)
            )
        else:
            level = b.mul(b.sub(clip(b, input, low, high), low), scale)
            level = _round_half_away(b, b.add(level, first)) if first else b.add(level, 0.5)
    shape = () if low.size == 1 else min_range.shape
    return [b.cast(level, T), b.reshape(low, shape), b.reshape(high, shape)]


@translates("Dequantize", dtypes=QUANTIZED, refuses=_invalid)
def dequantize(
    b: Builder, input: Value, min_range: Value, max_range: Value, *, mode: str, dtype: DType, node: TFNode
) -> Value:
    first, last = _ends(input.dtype)
    low, high = _range(b, input, min_range, max_range, node.attrs["axis"])
    level = b.cast(input, F32)
    if mode == "SCALED":
        step = b.div(high, last)
        return b.mul(
            level, b.apply(Fn.MAX, b.div(low, first + node.attrs["narrow_range"]), step) if first else step
        )
    if mode == "MIN_COMBINED":
        return b.cast(b.add(b.mul(b.sub(level, first), b.div(b.sub(high, low), last - first)), low), dtype)
    step = b.cast(b.div(b.cast(b.sub(high, low), F64), last - first), F32)
    start = b.select(b.apply(Fn.EQ, low, high), low, b.mul(_round_half_away(b, b.div(low, step)), step))
    return b.add(b.sub(start, b.mul(step, first)), b.mul(level, step))
