"""float8 as plain bytes, for a chip without it. `eights` has the same functions for a chip with it."""

import triton
import triton.language as tl


@triton.jit
def rounded(x: tl.tensor, digits: tl.constexpr, bias: tl.constexpr) -> tl.tensor:
    """The bits of the nearest magnitude with so many stored digits, counting on beyond the largest."""
    bits = tl.minimum(x.to(tl.int32, bitcast=True) & 0x7FFFFFFF, 0x7F800000)
    to_even = (1 << 22 - digits) - 1 + (bits >> 23 - digits & 1)
    normal = (bits + to_even >> 23 - digits) - (127 - bias << digits)
    # Beside this number, float32's last digit is worth the least subnormal.
    subnormal = (tl.abs(x) + 2.0 ** (24 - bias - digits)).to(tl.int32, bitcast=True) & 0xFF
    return tl.where(bits < 128 - bias << 23, subnormal, normal)


@triton.jit
def with_sign(magnitude: tl.tensor, x: tl.tensor) -> tl.tensor:
    return (magnitude | x.to(tl.int32, bitcast=True) >> 24 & 0x80).to(tl.uint8)


@triton.jit
def to_e5m2(x: tl.tensor) -> tl.tensor:
    return with_sign(tl.where(x != x, 0x7E, tl.minimum(rounded(x, 2, 15), 0x7C)), x)


@triton.jit
def from_e5m2(x: tl.tensor) -> tl.tensor:
    return (x.to(tl.uint16) << 8).to(tl.float16, bitcast=True)


@triton.jit
def to_e4m3(x: tl.tensor) -> tl.tensor:
    return with_sign(tl.minimum(rounded(x, 3, 7), 0x7F), x)


@triton.jit
def clipped_e4m3(x: tl.tensor) -> tl.tensor:
    wide = x.to(tl.float32)
    return to_e4m3(tl.where(wide > 448, 448.0, tl.where(wide < -448, -448.0, wide)))


@triton.jit
def from_e4m3(x: tl.tensor) -> tl.tensor:
    bits = x.to(tl.uint16)
    magnitude = tl.where(bits & 0x7F == 0x7F, 0x7E00, (bits & 0x7F) << 7).to(tl.uint16)
    return (magnitude | (bits & 0x80) << 8).to(tl.float16, bitcast=True) * 256


@triton.jit
def dot(x: tl.tensor, y: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.dot(from_e4m3(x), from_e4m3(y), total)


@triton.jit
def coarse_dot(x: tl.tensor, y: tl.tensor, total: tl.tensor) -> tl.tensor:
    return dot(x, y, total)


@triton.jit
def masked_into(x: tl.tensor, mask: tl.tensor, other: tl.tensor) -> tl.tensor:
    return x & mask | other
