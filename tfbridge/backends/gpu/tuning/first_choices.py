"""What a kernel runs until its candidates have been timed."""

from tfbridge.backends.gpu.candidates.steps import Offer
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel

LITERALS = frozenset(range(-8, 9))
"""Other extents and strides are arguments, so that layers and signatures of all sizes share a few kernels."""
PREFERRED = ["cuBLASLt 0", "tiled in registers", "in stages"]


def first_choice(kernel: Kernel, options: Offer) -> str:
    return next(name for name in (*PREFERRED, *options) if name in options)
