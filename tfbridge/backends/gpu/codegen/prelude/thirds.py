"""A float32 product on the tensor cores, from three bfloat16 numbers that add up to each operand exactly."""

import triton
import triton.language as tl


@triton.jit
def _head(x: tl.tensor) -> tl.tensor:
    """Cut short, since rounding could overflow."""
    return (x.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True)


@triton.jit
def _split(x: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each third is 128 times too large beside the one before it, so that it does not underflow."""
    rest = (x - _head(x)) * 128
    return _head(x).to(tl.bfloat16), _head(rest).to(tl.bfloat16), ((rest - _head(rest)) * 128).to(tl.bfloat16)


@triton.jit
def dot(x: tl.tensor, y: tl.tensor, total: tl.tensor) -> tl.tensor:
    """The three terms that are left out are about as small as float32's rounding."""
    x0, x1, x2 = _split(x)
    y0, y1, y2 = _split(y)
    small = tl.dot(x0, y2, tl.dot(x2, y0, tl.dot(x1, y1))) * (1 / 128)
    small = tl.dot(x0, y1, tl.dot(x1, y0, small)) * (1 / 128)
    # An infinite operand has no lower thirds. The total is added apart, as the tensor cores do not round.
    return total + tl.dot(x0, y0, tl.where(tl.abs(small) < float("inf"), small, 0.0))
