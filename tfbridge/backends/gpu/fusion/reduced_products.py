"""Reduces a shallow product's result as it is computed, where storing it would take longer than computing it.

A bilinear layer and a maximum over similarities are of this kind.
"""

from tfbridge.backends.gpu.fusion.inlining import inlined, producers_of_kind, require_private
from tfbridge.backends.gpu.fusion.join import Refused, require
from tfbridge.backends.gpu.fusion.kernel_graph import KernelGraph
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, Store, make_kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Buffer,
    Contraction,
    Reduction,
    cast,
    load,
    replacing,
    uncast,
)
from tfbridge.backends.gpu.target import Target
from tfbridge.ir import Combine, TensorType, merge_origins
from tfbridge.ir.types import F32

DEEPEST = 256
LEAST_SIDE = 32
LEAST_RESULTS_A_BLOCK = 1024


def _sides(kernel: Kernel) -> tuple[int, int]:
    (contraction,) = kernel.every(Contraction)
    x, y = contraction.operands
    return volume(set(kernel.rows) - y.axes), volume(set(kernel.rows) - x.axes)


def _as_one_reduction(kernel: Kernel) -> Kernel | None:
    if kernel.kind is Kind.PRODUCT and min(_sides(kernel.like)) == 1:
        kernel = kernel.without_contractions()
    return kernel if kernel.kind is Kind.REDUCTION and kernel.like.passes == 1 else None


def _deepened(product: Kernel, reduction: Kernel) -> Kernel | None:
    """A plain sum over a product's batch, as in a shared weight's gradient, is one deeper product."""
    total, *others = reduction.every(Reduction)
    if others or total.combine is not Combine.SUM or volume(product.rows) != volume(reduction.axes):
        return None
    kernel = inlined(product, reduction)
    (total,), (each,) = kernel.every(Reduction), kernel.every(Contraction)
    if (
        uncast(total.operand) is not each
        or total.dtype != each.dtype
        or not total.over <= each.x.axes & each.y.axes
    ):
        return None
    deeper = Contraction(each.dtype, each.x, each.y, each.over | total.over, None)
    return kernel.rebuilt(replacing({total: deeper})).simplified()


def _fused(product: Kernel, reduction: Kernel, target: Target) -> Kernel:
    if deeper := _deepened(product, reduction):
        return deeper
    few = "too few results are left to fill the GPU"
    require(volume(reduction.rows) >= LEAST_RESULTS_A_BLOCK * target.filling_blocks, few)
    require(volume(product.rows) == volume(reduction.axes), "the reduction does not read the product once")
    require(volume(product.reduced) <= DEEPEST, f"the product is deeper than {DEEPEST}")
    kernel = inlined(product, reduction).simplified()
    (contraction,) = kernel.every(Contraction)
    require(contraction.dtype == F32, f"the tensor cores do not add {contraction.dtype.name}")
    require(min(_sides(kernel)) >= LEAST_SIDE, f"a side of the result is shorter than {LEAST_SIDE}")
    return kernel


def fuse_reduced_products(kernels: KernelGraph, outputs: set[Buffer], target: Target) -> None:
    for vertex in list(kernels.alive):
        producers = producers_of_kind(kernels, vertex, Kind.PRODUCT) if vertex in kernels.alive else []
        if not producers or not (reduction := _as_one_reduction(vertex.kernel)):
            continue
        for producer in producers:
            try:
                require_private(kernels, producer, vertex, outputs)
                origins = merge_origins(producer.kernel.origins, reduction.origins)
                fused = kernels.repeats.apply(_fused, (producer.kernel, reduction), origins, target)
                kernels.merge(fused, vertex, producer)
                break
            except Refused as refused:
                kernels.reasons[producer, vertex] = (
                    f"the product cannot be reduced as it is computed: {refused}"
                )


def apart(kernel: Kernel) -> list[Kernel]:
    """The product and its reduction as two kernels again."""
    (contraction,), over = kernel.every(Contraction), kernel.every(Reduction)[0].over
    folded = [axis for axis in kernel.reduced if axis in over]
    axes, dtype = [*folded, *kernel.rows], contraction.x.dtype
    between = Buffer(TensorType(dtype, (volume(axes),)))
    depth = [axis for axis in kernel.reduced if axis not in over]
    product = make_kernel(axes, depth, [Store(between, position(axes), cast(contraction, dtype))])
    stored = cast(load(between, position(axes)), contraction.dtype)
    stores = kernel.swapped(lambda scalar: stored if scalar is contraction else scalar).stores
    return [product, make_kernel(kernel.rows, folded, stores)]
