"""Says whether scales and offsets can be folded into these weights without a visible change of the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tfbridge.ir import Array, DType, Fn, Op, Shape
from tfbridge.ir.types import F16, F64, accumulator

SCALES = (Fn.MUL, Fn.DIV)

_INPUT_SIZE = 32
"""A faint channel's lost digits must vanish in the biases' rounding, for inputs of up to this size."""
_INPUT_SPREAD = 0.8
"""A faint input's lost digits must vanish in the results' rounding, though it exceeds the others by this
power of the largest number: 7,000 times in float16."""
_MOST_OFFSET = 16
"""Beyond this many times what inputs of size 1 give, an offset may be there to cancel the product."""


@dataclass(frozen=True)
class FoldIsSafe:
    """A condition on a weight, and on the operand of each step that follows its product."""

    dtype: DType
    """The type in which the product reads the folded weight."""
    weight_shape: Shape
    """As [outer, channels, inner]."""
    steps: tuple[tuple[Fn, tuple[Op, ...]], ...]
    """Each step's function, and the views that give its operand a number for each channel, or just one."""

    def __call__(self, weight: Array, *operands: Array) -> bool:
        wide = accumulator(self.dtype)
        merged = self._merged(operands, wide)
        if merged is None:
            return False
        scale, bias, largest_offset = merged
        sizes = _magnitudes(weight, wide).reshape(self.weight_shape)
        largest = float(ml_dtypes.finfo(self.dtype).max)
        if not ((sizes.max((0, 2)) * scale).max() <= largest and bias.max() <= largest):
            return False
        by_channel, by_input = (_scaled_sums(kept, sizes, scale) for kept in ("c", "oi"))
        return self._keeps_digits(by_channel, by_input, bias) and _cancels_little(by_channel, largest_offset)

    def _merged(self, operands: Sequence[Array], wide: DType) -> tuple[Array, Array, Array] | None:
        """Each channel's scale, bias and largest offset, without signs. None if a step leaves the range."""
        channels = self.weight_shape[1]
        scale, (bias, offset) = np.ones(channels, wide), np.zeros((2, channels), wide)
        is_zero = np.zeros(channels, bool)
        for (fn, views), operand in zip(self.steps, operands, strict=True):
            for view in views:
                operand = view.evaluate(operand)
            numbers = operand.astype(wide).reshape(-1)
            bias = fn.meaning(bias, numbers)
            if fn in SCALES:
                scale, offset = np.abs(fn.meaning(scale, numbers)), np.abs(fn.meaning(offset, numbers))
                is_zero |= numbers == 0
            offset = np.maximum(offset, np.abs(bias))
            if not (np.isfinite(scale) & (is_zero | (scale >= np.finfo(wide).tiny))).all():
                return None
        return scale, np.abs(bias).astype(F64), offset.astype(F64)

    def _keeps_digits(self, by_channel: Array, by_input: Array, bias: Array) -> bool:
        """Trained models have a few faint weights, channels and inputs. Their underflow must not matter."""
        info = ml_dtypes.finfo(self.dtype)
        eps, largest, total = float(info.eps), float(info.max), by_channel.sum()
        # What a tiny weight loses on average. Only float16's subnormal numbers are never flushed to zero.
        loss = float(info.smallest_subnormal) / 4 if self.dtype == F16 else float(info.tiny)
        channel_loss = np.minimum(by_channel, loss * by_input.size)
        input_loss = np.minimum(by_input, loss * by_channel.size)
        # Roundings go both ways, so they add up as the root of their number.
        channel_error = channel_loss / np.sqrt(by_input.size)
        channel_is_safe = (
            (channel_loss <= eps * by_channel)
            | (channel_error * _INPUT_SIZE <= eps * np.maximum(bias, np.median(bias)))
            | (channel_loss * largest <= loss)
        )
        input_is_safe = (input_loss <= eps * by_input) | (input_loss * largest**_INPUT_SPREAD <= eps * total)
        return bool(channel_loss.sum() <= eps * total and channel_is_safe.all() and input_is_safe.all())


def _cancels_little(by_channel: Array, offset: Array) -> bool:
    """An offset far above the weights, such as a mean of 1e4, would magnify the folded weights' rounding."""
    reach = np.maximum(by_channel, by_channel.mean())
    return bool(((offset <= _MOST_OFFSET * reach) | (by_channel == 0)).all())


def _scaled_sums(kept: str, sizes: Array, scale: Array) -> Array:
    """The folded weights' sizes, summed over the axes that are not kept. Never 0 by underflow alone."""
    scaled, unscaled = (np.einsum(f"oci,c->{kept}", sizes, factor) for factor in (scale, np.sign(scale)))
    return np.where(unscaled > 0, np.maximum(scaled, np.finfo(sizes.dtype).tiny), 0).astype(F64)


def _magnitudes(weight: Array, wide: DType) -> Array:
    sizes = weight.astype(wide, order="C")
    return np.abs(sizes, out=sizes)
