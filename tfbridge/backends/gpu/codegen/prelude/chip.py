"""The instructions of the chip that generated kernels use beyond Triton's language."""

import triton
import triton.language as tl

from tfbridge.backends.gpu.native.triton_compiler import gdc_launch_dependents, gdc_wait


@triton.jit
def await_previous() -> None:
    """Wait for the kernel before this one, and let the next one's blocks take their places."""
    gdc_wait()
    gdc_launch_dependents()


@triton.jit
def nothing() -> None:
    pass


@triton.jit
def prefetch(start: tl.tensor, size: tl.constexpr) -> None:
    """One thread asks for so many bytes in the L2 cache. Unlike a load, it may run ahead of their writer."""
    instructions: tl.constexpr = (
        "{ .reg .pred first; mov.u32 $0, %tid.x; setp.eq.u32 first, $0, 0; "
        "@first cp.async.bulk.prefetch.L2.global [$1], $2; }"
    )
    operands = start.to(tl.int64), tl.full([], size, tl.int32)
    tl.inline_asm_elementwise(instructions, "=&r,l,r", operands, tl.int32, False, 1)


@triton.jit
def no_prefetch(start: tl.tensor, size: tl.constexpr) -> None:
    pass


@triton.jit
def to_tf32(x: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise("cvt.rna.tf32.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
