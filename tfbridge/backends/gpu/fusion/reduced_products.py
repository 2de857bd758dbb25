"""Reduces a shallow product's result as it is computed, where storing it would take longer than computing it.

A bilinear layer and a maximum over similarities are of this kind.
"""

import contextlib

from tfbridge.backends.gpu.fusion.groups import Groups
from tfbridge.backends.gpu.fusion.inlining import inlined, private_producers
from tfbridge.backends.gpu.fusion.join import Refused
from tfbridge.backends.gpu.kernel import Kernel, Kind, Store, make_kernel, position, volume
from tfbridge.backends.gpu.scalars import Buffer, Contraction, Reduction, cast, load
from tfbridge.ir import TensorType
from tfbridge.ir.types import F32

DEEPEST = 256
LEAST_SIDE = 32
LEAST_RESULTS = 64**3
"""With fewer, the tiles that are left would not fill the GPU."""


def _sides(kernel: Kernel) -> tuple[int, int]:
    (contraction,) = kernel.every(Contraction)
    x, y = contraction.operands
    return volume(set(kernel.rows) - y.axes), volume(set(kernel.rows) - x.axes)


def _as_one_reduction(kernel: Kernel) -> Kernel | None:
    if kernel.kind is Kind.PRODUCT and min(_sides(kernel)) == 1:
        kernel = kernel.without_contractions()
    return kernel if kernel.kind is Kind.REDUCTION and kernel.passes == 1 else None


def fuse_reduced_products(groups: Groups, outputs: set[Buffer]) -> None:
    for group in list(groups.alive):
        if group not in groups.alive or volume(group.kernel.rows) < LEAST_RESULTS:
            continue
        for producer in private_producers(groups, group, Kind.PRODUCT, outputs):
            product, reduction = producer.kernel, _as_one_reduction(group.kernel)
            if (
                not reduction
                or volume(product.rows) != volume(reduction.axes)
                or volume(product.reduced) > DEEPEST
            ):
                continue
            with contextlib.suppress(Refused):
                kernel = inlined(product, reduction).simplified()
                (contraction,) = kernel.every(Contraction)
                if contraction.dtype == F32 and min(_sides(kernel)) >= LEAST_SIDE:
                    groups.merge(kernel, group, producer)
                    break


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
