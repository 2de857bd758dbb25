"""The candidates in plain arithmetic of a product of a few rows with narrow weights."""

from collections.abc import Sequence
from dataclasses import replace

from tfbridge.backends.gpu.candidates.loops import loop_offer
from tfbridge.backends.gpu.candidates.steps import Offer, written
from tfbridge.backends.gpu.codegen.narrow_rows import RowTiling, write_narrow_rows
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.fusion.sliced_products import slice_number
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Change, Contraction, Reduction, Scalar, replacing
from tfbridge.backends.gpu.target import Target
from tfbridge.ir.index import Axis, Index

FEW_ROWS = 4
"""Up to here, plain arithmetic keeps up with the memory that the weights come from."""
ROW_SHAPES = [(4, 1), (8, 1), (4, 2), (2, 2), (8, 2)]
"""The columns of a block, over all slices, and a thread's loads for each."""
MOST_SUMS = 16
MOST_ROW_WARPS = 8


def row_offer(
    kernel: Kernel, total: Scalar, groups: Sequence[Sequence[Axis]], itemsize: int, target: Target
) -> Offer:
    """`total` is the contraction as a sum, and `itemsize` the weights'.

    The groups are the few rows, the columns, and the outer and the inner depth.
    """
    rows, columns, outer, inner = map(volume, groups)
    summing = _with_sums(kernel, total, (*groups[2], *groups[3]))
    slices = power_of_two(max(len(kernel.every(Reduction)), 1))
    outer, inner, a_warp = power_of_two(outer), power_of_two(inner), 32 * ALIGNMENT // itemsize
    shapes = [(max(count // slices, 2), loads) for count, loads in ROW_SHAPES]
    shapes = [(n, loads) for n, loads in shapes if columns % n == 0 and n * slices * rows <= MOST_SUMS]
    filling = [(count, loads) for count, loads in shapes if columns // count >= target.filling_blocks // 2]
    if outer * inner == 1 or not shapes:
        return loop_offer(summing, target, contract=True)
    offer = {}
    for count, loads in filling or shapes[:1]:
        warps = min(max(outer * inner // (loads * a_warp), 1), MOST_ROW_WARPS)
        width = min(inner, loads * warps * a_warp)
        tiling = RowTiling(
            tuple(map(tuple, groups)), count, min(outer, loads * warps * a_warp // width), width, warps
        )
        offer[f"rows {count}/{loads}"] = written(write_narrow_rows, summing, tiling)
    return offer


def _with_sums(kernel: Kernel, total: Scalar, depth: tuple[Axis, ...]) -> Kernel:
    """A sliced product gets a sum for each slice."""
    sums: dict[Scalar, Scalar] = {
        pick: Change(dict.fromkeys(pick.over, Index({}, slice_number(pick)))).scalar(total)
        for pick in kernel.every(Reduction)
    }
    return replace(kernel.rebuilt(replacing(sums or {kernel.every(Contraction)[0]: total})), reduced=depth)
