"""What a kernel runs until its candidates have been timed.

A library goes first where it can: Triton takes a second or two over a tile for the tensor cores.
"""

from collections.abc import Iterator

from tfbridge.backends.gpu.candidates.products import suits_tensor_cores
from tfbridge.backends.gpu.candidates.steps import Offer
from tfbridge.backends.gpu.codegen.matrices import roles
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind
from tfbridge.backends.gpu.libraries.convolve import convolved
from tfbridge.backends.gpu.target import Target
from tfbridge.ir.types import F32

LITERALS = frozenset(range(-8, 9))
"""Other extents and strides are arguments, so that layers and signatures of all sizes share a few kernels."""
MOST_COPYING = 0.8
"""The time of the kernels that a library needs round it, as a share of the product's own."""
FOR_LONG_ROWS = "tiled in registers", "in stages"
WITH_MORE_WARPS = {"dot 128x128x64x4x3x1": "dot 128x128x64x8x3x1"}
"""As fast, quicker to compile, and with registers left for an epilogue."""


def first_choice(kernel: Kernel, options: Offer, tf32: bool, target: Target) -> str:
    default = next(iter(options))
    liked = *_libraries(kernel, options, tf32, target), *FOR_LONG_ROWS, WITH_MORE_WARPS.get(default)
    return next((name for name in liked if name in options), default)


def _libraries(kernel: Kernel, options: Offer, tf32: bool, target: Target) -> Iterator[str]:
    if kernel.kind is Kind.CONVOLUTION:
        is_dense = convolved(kernel).op.geometry.groups == 1 and suits_tensor_cores(kernel)
        if is_dense and (tf32 or roles(kernel).x.dtype != F32):
            yield from ("cuDNN fused 0", "cuDNN 0")
    elif (name := "cuBLASLt 0") in options:
        copied = sum(step.bytes_moved for step in options[name](Numbers()) if isinstance(step, Kernel))
        rate = target.operations_per_microsecond * 2 / max(roles(kernel).x.dtype.itemsize, 2)
        own = max(kernel.operations / rate, kernel.bytes_moved / target.bytes_per_microsecond)
        if copied / target.bytes_per_microsecond <= MOST_COPYING * own:
            yield name
