"""Every way to run a kernel, by name.

The first is the default, and needs no library. The last is slow, but is one kernel that fits every chip.
A routine is the exception: it has one candidate, which is mostly a library's.
"""

from dataclasses import replace
from functools import partial

from tfbridge.backends.gpu.candidates.attention import attention_offer
from tfbridge.backends.gpu.candidates.loops import loop_offer
from tfbridge.backends.gpu.candidates.products import (
    dot_offer,
    product_offer,
    sliced_narrow_offer,
    suits_tensor_cores,
)
from tfbridge.backends.gpu.candidates.routines import routine_candidate
from tfbridge.backends.gpu.candidates.steps import Offer, composed, written
from tfbridge.backends.gpu.candidates.thin import streams_weight, thin_offer
from tfbridge.backends.gpu.codegen.attention import attention_steps
from tfbridge.backends.gpu.codegen.attention_gradients import gradient_tilings, write_gradient
from tfbridge.backends.gpu.codegen.attention_tiling import SMALLEST_ATTENTION_TILING
from tfbridge.backends.gpu.codegen.loops import write_loops
from tfbridge.backends.gpu.codegen.products import SMALLEST_PRODUCT_TILING, write_product
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.codegen.suppression import SMALLEST_TILE, TILE, write_suppression
from tfbridge.backends.gpu.codegen.tiling import smallest_tiling
from tfbridge.backends.gpu.fusion.reduced_products import apart
from tfbridge.backends.gpu.fusion.sliced_products import is_sliced
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind
from tfbridge.backends.gpu.kernel_ir.narrow import is_narrow
from tfbridge.backends.gpu.kernel_ir.scalars import Contraction
from tfbridge.backends.gpu.target import Target

LAST_RESORT = "smallest"


def _smallest_loops(kernel: Kernel, target: Target, numbers: Numbers) -> Launch:
    kernel = kernel.without_contractions() if kernel.every(Contraction) else kernel
    return write_loops(kernel, smallest_tiling(kernel, target), False, numbers)


def candidates(kernel: Kernel, tf32: bool, target: Target) -> Offer:
    kernel = replace(kernel, origins=())
    loops = written(_smallest_loops, kernel, target)
    dots = written(write_product, kernel, SMALLEST_PRODUCT_TILING, tf32)
    match kernel.kind:
        case Kind.PRODUCT if streams_weight(kernel, target):
            offer, last = thin_offer(kernel, tf32, target), dots
        case Kind.PRODUCT | Kind.CONVOLUTION:
            offer, last = product_offer(kernel, tf32, target), dots if suits_tensor_cores(kernel) else loops
        case Kind.REDUCED_PRODUCT if is_narrow(kernel):
            offer, last = sliced_narrow_offer(kernel, target), dots
        case Kind.REDUCED_PRODUCT if is_sliced(kernel):
            offer, last = thin_offer(kernel, tf32, target), dots
            if not streams_weight(kernel, target):
                offer["apart"] = composed(apart, kernel)
        case Kind.REDUCED_PRODUCT:
            offer, last = dot_offer(kernel, tf32, target) | {"apart": composed(apart, kernel)}, dots
        case Kind.ATTENTION:
            offer = attention_offer(kernel, tf32, target)
            last = partial(attention_steps, kernel, SMALLEST_ATTENTION_TILING, tf32, None)
        case Kind.ATTENTION_GRADIENT:
            found = gradient_tilings(kernel, target)
            offer = {name: written(write_gradient, kernel, tiling) for name, tiling in found.items()}
            last = written(write_gradient, kernel, SMALLEST_ATTENTION_TILING)
        case Kind.SUPPRESSION:
            offer = {"in tiles": written(write_suppression, kernel, TILE)}
            last = written(write_suppression, kernel, SMALLEST_TILE)
        case Kind.ROUTINE:
            last = routine_candidate(kernel, target)
            offer = {"routine": last}
        case _:
            offer, last = loop_offer(kernel, target), loops
    return offer | {LAST_RESORT: last}


def default_launch(kernel: Kernel, target: Target, numbers: Numbers) -> Launch:
    """For a copy, which is not worth a choice."""
    (launch,) = next(iter(candidates(kernel, False, target).values()))(numbers)
    assert isinstance(launch, Launch)
    return launch
