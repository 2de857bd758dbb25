"""The candidates of products and convolutions."""

import functools
import itertools

from tfbridge.backends.gpu.candidates.eight_bits import eight_bit_offer, eight_bit_row_offer
from tfbridge.backends.gpu.candidates.loops import loop_offer
from tfbridge.backends.gpu.candidates.packed import packable, packed_steps
from tfbridge.backends.gpu.candidates.packed_weights import packed_weights_offer
from tfbridge.backends.gpu.candidates.stages import depth_stages
from tfbridge.backends.gpu.candidates.steps import (
    COMPILED,
    LIBRARY_ALGORITHMS,
    Offer,
    Step,
    composed,
    written,
)
from tfbridge.backends.gpu.candidates.thin import thin_offer
from tfbridge.backends.gpu.codegen.copied_products import copied_tilings, write_copied_product
from tfbridge.backends.gpu.codegen.matrices import roles
from tfbridge.backends.gpu.codegen.products import ProductTiling, product_tilings, write_product
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, position, volume
from tfbridge.backends.gpu.kernel_ir.narrow import packing_of
from tfbridge.backends.gpu.libraries.convolve import convolve_steps, convolved, fits_cudnn
from tfbridge.backends.gpu.libraries.epilogue import read_epilogue
from tfbridge.backends.gpu.libraries.gemm import fits_library, gemm_steps
from tfbridge.backends.gpu.target import Target
from tfbridge.ir.types import EIGHT_BITS, F32, FLOATS, HALVES

LEAST_PART_DEPTH = 512


def suits_tensor_cores(kernel: Kernel) -> bool:
    found = roles(kernel)
    rows, columns, depth = map(volume, (found.rows, found.columns, found.depth))
    depthwise = kernel.kind is Kind.CONVOLUTION and min(rows, columns) <= 2 and bool(found.batch)
    large = rows * columns * depth > 512 and max(rows, columns) > 1
    return found.x.dtype in HALVES | EIGHT_BITS | {F32} and large and not depthwise


def dot_offer(kernel: Kernel, tf32: bool, target: Target) -> Offer:
    found = product_tilings(kernel, tf32, target)
    return {f"dot {name}": written(write_product, kernel, tiling, tf32) for name, tiling in found.items()}


def product_offer(kernel: Kernel, tf32: bool, target: Target) -> Offer:
    found = roles(kernel)
    if packing := packing_of(kernel):
        return packed_weights_offer(kernel, packing, tf32, target)
    if found.x.dtype in EIGHT_BITS and suits_tensor_cores(kernel):
        return eight_bit_offer(kernel, tf32, target)
    tf32 &= found.x.dtype == F32
    offer = thin_offer(kernel, tf32, target) if kernel.kind is Kind.PRODUCT else {}
    if not suits_tensor_cores(kernel) or not (found.rows and found.columns):
        offer |= loop_offer(kernel.without_contractions(), target, contract=True)
    if suits_tensor_cores(kernel):
        dots = dot_offer(kernel, tf32, target)
        if tf32 and packable(found):
            dots = dict(itertools.islice(dots.items(), 1))
            for name, tiling in product_tilings(kernel, tf32, target).items():
                dots[f"packed {name}"] = functools.partial(packed_steps, kernel, tiling)
        offer |= dots | _deep_offer(kernel, tf32, target) | _copied_offer(kernel, target)
    return offer | _library_offer(kernel, tf32)


def sliced_narrow_offer(kernel: Kernel, target: Target) -> Offer:
    """Such a product has one row."""
    if packing := packing_of(kernel):
        return packed_weights_offer(kernel, packing, False, target)
    return eight_bit_row_offer(kernel, target)


def _copied_offer(kernel: Kernel, target: Target) -> Offer:
    """The library is as fast, unless it would need another kernel for the work after the product."""
    if not (tilings := copied_tilings(kernel, target)) or read_epilogue(
        kernel, position(roles(kernel).columns)
    ):
        return {}
    return {
        f"copied {tiling.columns}/{tiling.warps}": written(write_copied_product, kernel, tiling, target)
        for tiling in tilings
    }


def _deep_offer(kernel: Kernel, tf32: bool, target: Target) -> Offer:
    """For results too few to fill the chip."""
    found = roles(kernel)
    tiles = volume(found.batch) * -(-volume(found.rows) // 128) * -(-volume(found.columns) // 128)
    count = min(target.filling_blocks // tiles, volume(found.depth) // LEAST_PART_DEPTH)
    if count < 4:
        return {}
    first, last = depth_stages(kernel, count)

    def steps(tiling: ProductTiling, numbers: Numbers) -> list[Step]:
        return [write_product(first, tiling, tf32, numbers), last]

    tilings = itertools.islice(product_tilings(first, tf32, target).items(), 2)
    return {f"deep {name}": functools.partial(steps, tiling) for name, tiling in tilings}


def _library_offer(kernel: Kernel, tf32: bool) -> Offer:
    found, ways = roles(kernel), list(itertools.product((False, True), range(LIBRARY_ALGORITHMS)))
    if kernel.kind is Kind.CONVOLUTION and found.x.dtype in FLOATS and fits_cudnn(kernel):
        offer = {
            f"cuDNN{' fused' * fused} {number}": composed(convolve_steps, kernel, tf32, fused, number)
            for fused, number in ways
        }
        if convolved(kernel).op.geometry.groups > 1:
            offer[f"cuDNN {COMPILED}"] = composed(convolve_steps, kernel, tf32, False, 0, True)
        return offer
    if kernel.kind is Kind.PRODUCT and found.x.dtype in FLOATS and fits_library(found):
        return {
            f"cuBLASLt{' aligned' * aligned} {number}": composed(gemm_steps, kernel, tf32, aligned, number)
            for aligned, number in ways
        }
    return {}
