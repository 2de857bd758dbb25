"""Every way to run a kernel, by name.

The first is the default, and is always one generated kernel. The last is slow, but fits every chip.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from tfbridge.backends.gpu.candidates.packed import packable, packed_steps
from tfbridge.backends.gpu.codegen.attention import (
    SMALLEST_ATTENTION_TILING,
    attention_tilings,
    write_attention,
)
from tfbridge.backends.gpu.codegen.functions import COMBINERS
from tfbridge.backends.gpu.codegen.loops import write_loops
from tfbridge.backends.gpu.codegen.matrices import roles
from tfbridge.backends.gpu.codegen.products import SMALLEST_PRODUCT_TILING, product_tilings, write_product
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.codegen.tiling import smallest_tiling, tilings
from tfbridge.backends.gpu.fusion.reduced_products import apart
from tfbridge.backends.gpu.fusion.split_rows import in_stages
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, make_kernel, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Change, Contraction, Reduction, Scalar, apply, axes_of
from tfbridge.backends.gpu.libraries.convolve import convolve_steps, fits_cudnn
from tfbridge.backends.gpu.libraries.gemm import fits_library, gemm_steps
from tfbridge.backends.gpu.target import Target
from tfbridge.ir.index import Index
from tfbridge.ir.types import F32, FLOATS, HALVES

Step: TypeAlias = Kernel | Launch
"""A kernel among the steps is a copy or an epilogue, which has candidates of its own."""
Candidate: TypeAlias = Callable[[Numbers], list[Step]]

MOST_UNROLLED = 16
MOST_UNROLLED_SCALARS = 400
LEAST_STAGED = 8192
LIBRARY_ALGORITHMS = 3
LAST_RESORT = "smallest"


def _unrolled(kernel: Kernel) -> Kernel:
    """A kernel with very short rows as a pointwise one, in which each lane handles a whole row."""
    points = itertools.product(*(range(axis.extent) for axis in kernel.reduced))
    changes = [Change({axis: Index({}, at) for axis, at in zip(kernel.reduced, point)}) for point in points]

    def swap(scalar: Scalar) -> Scalar:
        if not isinstance(scalar, Reduction):
            return scalar
        terms = (change.scalar(scalar.operand) for change in changes)
        return functools.reduce(functools.partial(apply, COMBINERS[scalar.combine]), terms)

    return make_kernel(kernel.rows, (), kernel.swapped(swap).stores, kernel.origins)


def _loops(kernel: Kernel, target: Target, prefix: str = "") -> dict[str, Candidate]:
    def candidate(name: str) -> Candidate:
        return lambda numbers: [write_loops(kernel, found[name], numbers)]

    found = tilings(kernel, target)
    loops = {prefix + name: candidate(name) for name in found}
    length = volume(kernel.reduced)
    short = length <= MOST_UNROLLED and length * len(kernel.scalars) <= MOST_UNROLLED_SCALARS
    one_result_a_row = axes_of(store.offset for store in kernel.stores).isdisjoint(kernel.reduced)
    if kernel.kind is Kind.REDUCTION and short and one_result_a_row:
        return _loops(_unrolled(kernel), target, "unrolled ") | dict(itertools.islice(loops.items(), 2))
    if kernel.kind is Kind.REDUCTION and kernel.loads and length >= LEAST_STAGED and kernel.passes > 1:
        loops = dict(itertools.islice(loops.items(), 0, None, 2)) | {
            "in stages": _steps(in_stages, kernel, target)
        }
    return loops


def _bound(write: Callable[..., Launch], *arguments: object) -> Candidate:
    return lambda numbers: [write(*arguments, numbers)]


def _steps(steps: Callable[..., Sequence[Step]], *arguments: object) -> Candidate:
    return lambda numbers: list(steps(*arguments))


def _dots(kernel: Kernel, tf32: bool, target: Target) -> dict[str, Candidate]:
    found = product_tilings(kernel, tf32, target)
    return {f"dot {name}": _bound(write_product, kernel, tiling, tf32) for name, tiling in found.items()}


def _products(kernel: Kernel, tf32: bool, target: Target) -> dict[str, Candidate]:
    found = roles(kernel)
    dtype, (rows, columns, depth) = found.x.dtype, map(volume, (found.rows, found.columns, found.depth))
    tf32 &= dtype == F32
    tiny = rows * columns * depth <= 512
    suits_tensor_cores = dtype in HALVES | {F32} and not tiny and max(rows, columns) > 1
    options: dict[str, Candidate] = {}
    if not suits_tensor_cores or min(rows, columns) == 1:
        options |= _loops(kernel.without_contractions(), target)
    depthwise = kernel.kind is Kind.CONVOLUTION and min(rows, columns) == 1 and bool(found.batch)
    if suits_tensor_cores and not depthwise:
        dots = _dots(kernel, tf32, target)
        if tf32 and packable(found):
            dots = dict(itertools.islice(dots.items(), 1))
            for name, tiling in product_tilings(kernel, tf32, target).items():
                dots[f"packed {name}"] = functools.partial(packed_steps, kernel, tiling)
        options |= dots
    in_library = kernel.kind is Kind.PRODUCT and dtype in FLOATS and fits_library(found)
    for variant, algorithm in itertools.product((False, True), range(LIBRARY_ALGORITHMS)):
        if kernel.kind is Kind.CONVOLUTION:
            if fits_cudnn(kernel):
                name = f"cuDNN{' fused' * variant} {algorithm}"
                options[name] = _steps(convolve_steps, kernel, tf32, variant, algorithm)
        elif in_library:
            name = f"cuBLASLt{' aligned' * variant} {algorithm}"
            options[name] = _steps(gemm_steps, kernel, tf32, variant, algorithm)
    return options


def _smallest_loops(kernel: Kernel, target: Target, numbers: Numbers) -> Launch:
    kernel = kernel.without_contractions() if kernel.every(Contraction) else kernel
    return write_loops(kernel, smallest_tiling(kernel, target), numbers)


def candidates(kernel: Kernel, tf32: bool, target: Target) -> dict[str, Candidate]:
    kernel = replace(kernel, origins=())
    last = _bound(_smallest_loops, kernel, target)
    match kernel.kind:
        case Kind.PRODUCT | Kind.CONVOLUTION:
            options = _products(kernel, tf32, target)
            if any(name.startswith("dot") for name in options):
                last = _bound(write_product, kernel, SMALLEST_PRODUCT_TILING, tf32)
        case Kind.REDUCED_PRODUCT:
            options = _dots(kernel, tf32, target) | {"apart": _steps(apart, kernel)}
            last = _bound(write_product, kernel, SMALLEST_PRODUCT_TILING, tf32)
        case Kind.ATTENTION:
            found = attention_tilings(kernel, tf32, target)
            options = {name: _bound(write_attention, kernel, tiling, tf32) for name, tiling in found.items()}
            last = _bound(write_attention, kernel, SMALLEST_ATTENTION_TILING, tf32)
        case _:
            options = _loops(kernel, target)
    return options | {LAST_RESORT: last}


def default_launch(kernel: Kernel, target: Target, numbers: Numbers) -> Launch:
    """For a copy, which is not worth a choice."""
    (launch,) = next(iter(candidates(kernel, False, target).values()))(numbers)
    assert isinstance(launch, Launch)
    return launch
