"""The candidates of a product with packed weights."""

import functools

from tfbridge.backends.gpu.candidates.narrow_rows import FEW_ROWS, row_offer
from tfbridge.backends.gpu.candidates.steps import Offer, composed, written
from tfbridge.backends.gpu.codegen.packed_products import write_packed_product
from tfbridge.backends.gpu.codegen.products import LEAST_SIDE, ProductTiling
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, volume
from tfbridge.backends.gpu.kernel_ir.narrow import Packing
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Contraction,
    Reduction,
    Scalar,
    apply,
    arguments_of,
    cast,
    uncast,
)
from tfbridge.backends.gpu.libraries.gemm import gemm_steps
from tfbridge.backends.gpu.target import Target
from tfbridge.ir import Combine, Fn
from tfbridge.ir.types import F32, I32

TILES = [(128, 128, 8), (64, 128, 4), (64, 64, 4), (64, 32, 2), (16, 16, 1)]
"""Rows, columns and warps, the largest first."""
LEAST_WIDENED_ROWS = 512
"""From here on, widening the weights into a temporary takes little time beside the product."""


def packed_weights_offer(kernel: Kernel, packing: Packing, tf32: bool, target: Target) -> Offer:
    rows = volume(packing.rows)
    offer: Offer = {}
    if rows <= FEW_ROWS:
        groups = packing.rows, packing.columns, packing.blocks, packing.word
        offer |= row_offer(kernel, _as_sum_of_words(kernel, packing), groups, I32.itemsize, target)
    if rows > 1:
        for tile in _tilings(packing, target):
            offer[f"fields {tile}"] = written(write_packed_product, kernel, packing, tile, tf32)
    if rows >= LEAST_WIDENED_ROWS:
        tf32 &= kernel.every(Contraction)[0].x.dtype == F32
        offer["cuBLASLt widened"] = composed(gemm_steps, kernel, tf32, True, 0)
    return offer


def _tilings(packing: Packing, target: Target) -> list[ProductTiling]:
    rows, columns, width = (volume(axes) for axes in (packing.rows, packing.columns, packing.word))
    found = []
    for most_rows, most_columns, warps in TILES:
        wanted = (most_rows, rows), (most_columns, columns), (32, width)
        m, n, k = (max(min(most, power_of_two(extent)), LEAST_SIDE) for most, extent in wanted)
        found.append(ProductTiling(m, n, k, warps, 3))
    filling = [
        t for t in found if -(-rows // t.rows) * -(-columns // t.columns) >= target.filling_blocks // 3
    ]
    return list(dict.fromkeys(filling or found[-2:]))[:3]


def _as_sum_of_words(kernel: Kernel, packing: Packing) -> Scalar:
    """A lane takes all the fields of its word, and applies their scale once."""
    (contraction,) = kernel.every(Contraction)
    weight = uncast(contraction.y)
    level, *scales = arguments_of(weight, Fn.MUL) or [weight]
    term = apply(Fn.MUL, cast(contraction.x, F32), level)
    terms = (field.scalar(term) for field in packing.each_field())
    total = functools.reduce(functools.partial(apply, Fn.ADD), terms)
    total = functools.reduce(functools.partial(apply, Fn.MUL), scales, total)
    depth = frozenset((*packing.blocks, *packing.word))
    return Reduction(F32, Combine.SUM, total, depth) if depth else total
