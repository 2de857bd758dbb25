"""The FakeQuant ops, which round floats to evenly spaced levels in a range, and their gradients."""

import functools
from collections.abc import Mapping
from typing import Any

from tfbridge.ir import Builder, Combine, Fn, Value
from tfbridge.ir.types import F32
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._numerics import as_level, clip, round_half_up
from tfbridge.translate.ops._shared import require_min_rank, require_rank, require_same_shape
from tfbridge.translate.registry import translates


def _invalid(attrs: Mapping[str, Any]) -> str | None:
    if not 2 <= attrs["num_bits"] <= 16:
        return "num_bits must be from 2 to 16"
    return "min must be less than max" if "min" in attrs and not attrs["min"] < attrs["max"] else None


_fake_quant = functools.partial(translates, dtypes=frozenset({F32}), refuses=_invalid)


class _Levels:
    """The range is moved a little, so that zero is one of its levels."""

    def __init__(self, b: Builder, low: Value, high: Value, num_bits: int, narrow_range: bool) -> None:
        first, last, width = int(narrow_range), 2**num_bits - 1, b.sub(high, low)
        self._b, self._step, self._inverse_step = b, b.div(width, last - first), b.div(last - first, width)
        self._count = last - first + 1
        zero_level = round_half_up(b, clip(b, b.sub(first, b.div(low, self._step)), first, last))
        self.low, self.high = (b.mul(b.sub(level, zero_level), self._step) for level in (first, last))

    def nearest(self, x: Value, is_unset: Value | None = None) -> Value:
        """Where the range is unset, it is 0."""
        b = self._b
        below_zero = round_half_up(b, b.mul(b.apply(Fn.NEG, self.low), self._inverse_step))
        level = b.mul(b.sub(clip(b, x, self.low, self.high), self.low), self._inverse_step)
        parts = [round_half_up(b, b.sub(level, below_zero)), b.apply(Fn.NEG, below_zero), self._step]
        level, lowest, step = (b.select(is_unset, 0, part) if is_unset else part for part in parts)
        return b.mul(as_level(b, level, lowest, self._count), step)

    def cover(self, x: Value) -> Value:
        b = self._b
        return b.apply(Fn.AND, b.apply(Fn.GE, x, self.low), b.apply(Fn.LE, x, self.high))


def _where(b: Builder, condition: Value, gradients: Value) -> Value:
    """A product, as in TensorFlow, so that NaN stays."""
    return b.mul(gradients, b.cast(condition, F32))


def _require_range(node: TFNode, inputs: Value, low: Value, high: Value) -> None:
    for name, bound in ("min", low), ("max", high):
        if "PerChannel" in node.op:
            require_min_rank("inputs", inputs, 1)
            require_same_shape(name, bound.shape, "the last dimension of inputs", inputs.shape[-1:])
        else:
            require_rank(name, bound, 0)


def _is_unset(b: Builder, low: Value, high: Value) -> Value:
    return b.apply(Fn.AND, b.apply(Fn.EQ, low, 0), b.apply(Fn.EQ, high, 0))


@_fake_quant("FakeQuantWithMinMaxArgs")
def with_args(
    b: Builder, inputs: Value, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Value:
    return _Levels(b, b.constant(min, F32), b.constant(max, F32), num_bits, narrow_range).nearest(inputs)


@_fake_quant("FakeQuantWithMinMaxArgsGradient")
def with_args_gradient(
    b: Builder, gradients: Value, inputs: Value, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Value:
    require_same_shape("gradients", gradients.shape, "inputs", inputs.shape)
    levels = _Levels(b, b.constant(min, F32), b.constant(max, F32), num_bits, narrow_range)
    return _where(b, levels.cover(inputs), gradients)


@_fake_quant("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def with_vars(
    b: Builder, inputs: Value, min: Value, max: Value, *, num_bits: int, narrow_range: bool, node: TFNode
) -> Value:
    _require_range(node, inputs, min, max)
    return _Levels(b, min, max, num_bits, narrow_range).nearest(inputs, _is_unset(b, min, max))


@_fake_quant("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def with_vars_gradient(
    b: Builder,
    gradients: Value,
    inputs: Value,
    min: Value,
    max: Value,
    *,
    num_bits: int,
    narrow_range: bool,
    node: TFNode,
) -> list[Value]:
    """What is clipped gives its gradient to that end of the range."""
    require_same_shape("gradients", gradients.shape, "inputs", inputs.shape)
    _require_range(node, inputs, min, max)
    levels, is_unset = _Levels(b, min, max, num_bits, narrow_range), _is_unset(b, min, max)
    results = [_where(b, b.apply(Fn.OR, is_unset, levels.cover(inputs)), gradients)]
    for is_beyond in b.apply(Fn.LT, inputs, levels.low), b.apply(Fn.GT, inputs, levels.high):
        total = b.reduce(Combine.SUM, _where(b, is_beyond, gradients), range(inputs.rank - min.rank), False)
        results.append(b.select(is_unset, 0, total))
    return results
