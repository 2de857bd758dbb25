"""float8 on a chip that converts and multiplies e4m3 itself. e5m2 is bytes on every chip."""

import triton
import triton.language as tl

from tfbridge.backends.gpu.codegen.prelude import emulated_eights

to_e5m2, from_e5m2 = emulated_eights.to_e5m2, emulated_eights.from_e5m2


@triton.jit
def to_e4m3(x: tl.tensor) -> tl.tensor:
    """The chip would clip what is too large, where TensorFlow gives NaN."""
    return tl.where(tl.abs(x) > 464, float("nan"), x).to(tl.float8e4nv)


@triton.jit
def clipped_e4m3(x: tl.tensor) -> tl.tensor:
    return x.to(tl.float8e4nv)


@triton.jit
def from_e4m3(x: tl.tensor) -> tl.tensor:
    return x.to(tl.float16)


@triton.jit
def dot(x: tl.tensor, y: tl.tensor, total: tl.tensor) -> tl.tensor:
    """The tensor cores keep about 14 bits of a sum, so each tile's is added to the total in float32."""
    return tl.dot(x, y, total, max_num_imprecise_acc=x.shape[-1])


@triton.jit
def coarse_dot(x: tl.tensor, y: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.dot(x, y, total)


@triton.jit
def masked_into(x: tl.tensor, mask: tl.tensor, other: tl.tensor) -> tl.tensor:
    """x & mask | other in one instruction. The compiler takes two when both numbers are known."""
    instruction: tl.constexpr = "lop3.b32 $0, $1, $2, $3, 0xEA;"
    return tl.inline_asm_elementwise(instruction, "=r,r,r,r", [x, mask, other], tl.int32, True, 1)
