"""The candidates of products and convolutions of int8 or float8.

The tensor cores read eight bits fast only along the depth, so an operand that lies otherwise is copied first.
A weight is copied once, and only the copy stays on the GPU.
"""

import math
from collections.abc import Sequence

from tfbridge.backends.gpu.candidates.narrow_rows import FEW_ROWS, row_offer
from tfbridge.backends.gpu.candidates.steps import LIBRARY_ALGORITHMS, Candidate, Offer, composed, written
from tfbridge.backends.gpu.codegen.copied_products import copied_tilings, write_copied_product
from tfbridge.backends.gpu.codegen.matrices import innermost, roles
from tfbridge.backends.gpu.codegen.products import (
    LEAST_EIGHT_BIT_DEPTH,
    LEAST_SIDE,
    ProductTiling,
    write_product,
)
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, Store, make_kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Buffer,
    Contraction,
    Load,
    Reduction,
    Scalar,
    apply,
    cast,
    load,
)
from tfbridge.backends.gpu.libraries.float8_gemm import fits_float8_gemm, float8_gemm_steps
from tfbridge.backends.gpu.target import Target
from tfbridge.ir import Combine, Fn, TensorType
from tfbridge.ir.types import E4M3, I8

TILINGS = [
    ProductTiling(128, 64, 128, 4, 3),
    ProductTiling(128, 128, 128, 4, 3),
    ProductTiling(128, 128, 128, 8, 3),
    ProductTiling(64, 128, 128, 4, 3),
    ProductTiling(64, 64, 128, 4, 4),
    ProductTiling(64, 32, 256, 4, 4),
    ProductTiling(16, 32, 512, 4, 4),
]
MOST_TILINGS = 5


def eight_bit_offer(kernel: Kernel, tf32: bool, target: Target) -> Offer:
    copies, kernel = _along_depth(kernel)
    return _after(copies, _offer(kernel, tf32, target))


def eight_bit_row_offer(kernel: Kernel, target: Target) -> Offer:
    copies, kernel = _along_depth(kernel)
    return _after(copies, _row_offer(kernel, target))


def _row_offer(kernel: Kernel, target: Target) -> Offer:
    found = roles(kernel)
    few, many = sorted((found.rows, found.columns), key=volume)
    if volume(few) > FEW_ROWS or kernel.kind is Kind.CONVOLUTION or found.batch:
        return {}
    return row_offer(kernel, _as_sum(kernel), (few, many, (), found.depth), 1, target)


def _offer(kernel: Kernel, tf32: bool, target: Target) -> Offer:
    found, offer = roles(kernel), _row_offer(kernel, target)
    if min(volume(found.rows), volume(found.columns)) > 1 or not offer:
        for name, tile in _tilings(kernel, target).items():
            offer[f"dot {name}"] = written(write_product, kernel, tile, tf32)
    native_float8 = found.x.dtype == E4M3 and tf32 and "float8" in target.formats
    if found.x.dtype == I8 or native_float8:
        for tile in copied_tilings(kernel, target):
            offer[f"copied {tile.columns}/{tile.warps}"] = written(write_copied_product, kernel, tile, target)
    if native_float8 and fits_float8_gemm(kernel):
        for number in range(LIBRARY_ALGORITHMS):
            offer[f"cuBLASLt {number}"] = composed(float8_gemm_steps, kernel, number)
    return offer


def _after(copies: Sequence[Kernel], offer: Offer) -> Offer:
    def later(candidate: Candidate) -> Candidate:
        return lambda numbers: [*copies, *candidate(numbers)]

    return {name: later(candidate) for name, candidate in offer.items()}


def _along_depth(kernel: Kernel) -> tuple[list[Kernel], Kernel]:
    found, (contraction,) = roles(kernel), kernel.every(Contraction)
    slices = tuple(axis for axis in kernel.reduced if axis not in found.depth)
    order, copies = found.batch + slices + found.rows + found.columns + found.depth, []

    def laid_out(x: Scalar) -> Scalar:
        if not isinstance(x, Load) or x.guard or innermost(x) in found.depth:
            return x
        axes = [axis for axis in order if axis in x.axes]
        if volume(axes) > x.buffer.type.size:  # The windows of an image overlap.
            return x
        store = Store(Buffer(TensorType(x.dtype, (volume(axes),))), position(axes), x)
        copies.append(make_kernel(axes, (), [store], kernel.origins))
        return load(store.buffer, store.offset)

    x, y = map(laid_out, contraction.operands)
    changed = Contraction(contraction.dtype, x, y, contraction.over, contraction.convolved)
    return copies, kernel.swapped(lambda scalar: changed if scalar is contraction else scalar)


def _as_sum(kernel: Kernel) -> Reduction:
    (each,) = kernel.every(Contraction)
    terms = apply(Fn.MUL, cast(each.x, each.dtype), cast(each.y, each.dtype))
    return Reduction(each.dtype, Combine.SUM, terms, each.over)


def _tilings(kernel: Kernel, target: Target) -> dict[str, ProductTiling]:
    found = roles(kernel)
    batch, rows, columns, depth = map(volume, (found.batch, found.rows, found.columns, found.depth))
    run = found.depth[-1].extent
    names: dict[ProductTiling, str] = {}
    for tiling in TILINGS:
        wanted = (tiling.rows, rows), (tiling.columns, columns)
        m, n = (max(min(block, power_of_two(extent)), LEAST_SIDE) for block, extent in wanted)
        k = max(min(tiling.depth, power_of_two(depth)), LEAST_EIGHT_BIT_DEPTH)
        if len(found.depth) > 1 and run % LEAST_EIGHT_BIT_DEPTH == 0:
            k = math.gcd(k, run)
        stages = min(tiling.stages, -(-depth // k), max(target.shared_bytes // ((m + n) * k), 1))
        names.setdefault(ProductTiling(m, n, k, tiling.warps if m * n >= 128**2 else 4, stages), str(tiling))
    enough = target.filling_blocks // 3
    kept = [t for t in names if batch * -(-rows // t.rows) * -(-columns // t.columns) >= enough]
    return {names[tiling]: tiling for tiling in kept[:MOST_TILINGS] or list(names)[-3:]}
