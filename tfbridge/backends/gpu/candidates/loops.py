"""The candidates of kernels that do not use the tensor cores."""

import functools
import itertools

from tfbridge.backends.gpu.candidates.stages import (
    is_starved,
    reduction_stages,
    row_blocks,
    row_work,
    scan_stages,
    two_stages,
)
from tfbridge.backends.gpu.candidates.steps import Offer, Step, composed, written
from tfbridge.backends.gpu.candidates.strips import in_strips, slides
from tfbridge.backends.gpu.codegen.contiguity import heavy_offsets
from tfbridge.backends.gpu.codegen.functions import COMBINERS
from tfbridge.backends.gpu.codegen.loops import write_loops
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.codegen.tiling import serial_tiling, tilings
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, make_kernel, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Change, Reduction, Scalar, apply, axes_of
from tfbridge.backends.gpu.target import Target
from tfbridge.ir.index import Index

MOST_UNROLLED = 16
MOST_UNROLLED_SCALARS = 400
LEAST_STAGED_WORK = 2**15
"""The elements of one block's rows, from which on it may pay to share them among blocks."""
LEAST_PART_WORK, MOST_PART_WORK = 4096, 16384
LEAST_STRIPPED = 2**22
"""With fewer terms, strips would leave too few lanes to fill the chip."""
STRIPS = [(8, 4), (4, 4), (8, 2)]
"""A strip's width, and the lanes of one thread."""


def loop_offer(kernel: Kernel, target: Target, contract: bool = False) -> Offer:
    """With `contract`, the kernel is a product, whose multiplications and additions may round once."""
    tiled = _tiled(kernel, target, contract)
    if kernel.kind not in (Kind.REDUCTION, Kind.SCAN):
        return tiled
    strips = _strips(kernel, target, contract) if kernel.kind is Kind.REDUCTION else {}
    if _has_short_rows(kernel):
        unrolled = _tiled(_unrolled(kernel), target, contract)
        offer = {f"unrolled {name}": each for name, each in unrolled.items()}
        return _first(offer, 2) | strips if strips else offer | _first(tiled, 2)
    if strips:
        return strips | _first(tiled, 1)
    if kernel.kind is Kind.REDUCTION and kernel.passes == 1 and _suits_lanes(kernel, target):
        return _first(tiled, 3) | {
            f"serial {lanes}": written(write_loops, kernel, serial_tiling(kernel, lanes), contract)
            for lanes in (4, 8)
        }
    staged = _staged(kernel, target)
    if staged and is_starved(kernel, target):
        return staged
    return dict(itertools.islice(tiled.items(), 0, None, 2 if staged else 1)) | staged


def _first(offer: Offer, count: int) -> Offer:
    return dict(itertools.islice(offer.items(), count))


def _tiled(kernel: Kernel, target: Target, contract: bool) -> Offer:
    return {
        name: written(write_loops, kernel, each, contract) for name, each in tilings(kernel, target).items()
    }


def _has_short_rows(kernel: Kernel) -> bool:
    length = volume(kernel.reduced)
    short = length <= MOST_UNROLLED and length * len(kernel.scalars) <= MOST_UNROLLED_SCALARS
    one_result_a_row = axes_of(store.offset for store in kernel.stores).isdisjoint(kernel.reduced)
    return kernel.kind is Kind.REDUCTION and short and one_result_a_row


def _suits_lanes(kernel: Kernel, target: Target) -> bool:
    """Whether the rows lie side by side, and are enough for each lane of the chip to walk one."""
    side_by_side = any(abs(heavy_offsets(kernel)[0].stride(axis)) == 1 for axis in kernel.rows)
    return side_by_side and volume(kernel.rows) >= 1024 * target.filling_blocks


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


def _staged(kernel: Kernel, target: Target) -> Offer:
    blocks = row_blocks(kernel)
    work = row_work(kernel) // blocks
    reads_rows_again = kernel.kind is Kind.REDUCTION and kernel.passes > 1
    may_pay = work > LEAST_STAGED_WORK and (blocks < 4 * target.filling_blocks or reads_rows_again)
    if not may_pay and not is_starved(kernel, target):
        return {}
    stages = reduction_stages if kernel.kind is Kind.REDUCTION else scan_stages
    share = volume(kernel.axes) // (4 * target.filling_blocks)
    size = min(max(share, LEAST_PART_WORK), MOST_PART_WORK) * volume(kernel.axes) // row_work(kernel)
    return {"in stages": composed(stages, kernel, max(size, 1))}


def _strips(kernel: Kernel, target: Target, contract: bool) -> Offer:
    if volume(kernel.axes) < LEAST_STRIPPED or not (found := slides(kernel)):
        return {}
    beside = [slide.row for slide in found[1:2]]

    def steps(width: int, lanes: int, numbers: Numbers) -> list[Step]:
        stripped = in_strips(kernel, found[0], width)
        count = min(
            4 * target.filling_blocks * 128 * lanes // volume(stripped.rows), volume(stripped.reduced) // 8
        )
        if count < 2:
            return [write_loops(stripped, serial_tiling(stripped, lanes, beside), contract, numbers)]
        first, last = two_stages(stripped, count)
        return [write_loops(first, serial_tiling(first, lanes, beside), contract, numbers), last]

    return {f"strips {width}/{lanes}": functools.partial(steps, width, lanes) for width, lanes in STRIPS}
