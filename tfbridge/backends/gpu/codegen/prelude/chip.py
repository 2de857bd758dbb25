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
def to_tf32(x: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise("cvt.rna.tf32.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
