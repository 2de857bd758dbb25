"""`eights` for compute capability 8.9, where Triton 3.6 cuts float32 to float16 before it rounds to e4m3."""

import triton
import triton.language as tl

from tfbridge.backends.gpu.codegen.prelude import eights

to_e5m2, from_e5m2, from_e4m3 = eights.to_e5m2, eights.from_e5m2, eights.from_e4m3
dot, coarse_dot, masked_into = eights.dot, eights.coarse_dot, eights.masked_into


@triton.jit
def safe_to_cut(x: tl.tensor) -> tl.tensor:
    """float16's last digit is set if a later one is, so that a number just beyond a tie stays beyond it."""
    if x.dtype == tl.float32:
        bits = x.to(tl.int32, bitcast=True)
        x = (bits | (bits & 0x1FFF) + 0x1FFF & 0x2000).to(tl.float32, bitcast=True)
    return x


@triton.jit
def to_e4m3(x: tl.tensor) -> tl.tensor:
    return eights.to_e4m3(safe_to_cut(x))


@triton.jit
def clipped_e4m3(x: tl.tensor) -> tl.tensor:
    return eights.clipped_e4m3(safe_to_cut(x))
