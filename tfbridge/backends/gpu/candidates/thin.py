"""The candidates of a product of a few rows with a large matrix."""

from dataclasses import replace
from functools import partial

from tfbridge.backends.gpu.candidates.packed import to_nearest_tf32
from tfbridge.backends.gpu.candidates.steps import Offer, Step
from tfbridge.backends.gpu.codegen.products import LEAST_SIDE
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.codegen.thin_products import Thin, ThinTiling, read_thin, write_thin
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.fusion.sliced_products import MOST_ROWS
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store, make_kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, WeightBuffer, load
from tfbridge.backends.gpu.target import Target
from tfbridge.ir import TensorType
from tfbridge.ir.types import F32, HALVES

LEAST_ELEMENTS = 1 << 18
MOST_TRANSPOSING_ROWS = 16
"""With more, other candidates are too close to be worth a second copy of the weight."""
MOST_STREAMING_ROWS = 8
STREAMED_DEPTH, LEAST_STREAMED_DEPTH = 256, 2048

# Depths are for a half type.
ONE_ROW = [ThinTiling(1, 4, 2048, 4, 1)]
FEW_ROWS = [ThinTiling(16, 16, 256, 2, 6, splits=2)]
MORE_ROWS = [ThinTiling(32, 32, 128, 4, 6), ThinTiling(16, 16, 256, 4, 6)]
ACROSS_DEPTH = [ThinTiling(16, 64, 256, 4, 4)]


def thin_offer(kernel: Kernel, tf32: bool, target: Target) -> Offer:
    found = read_thin(kernel)
    if not found or found.matrix.dtype not in HALVES | {F32}:
        return {}
    tf32 &= found.matrix.dtype == F32
    packs = isinstance(found.matrix.buffer, WeightBuffer) and (
        (tf32 and bool(found.rows)) or not found.along_depth
    )
    most_rows = MOST_ROWS if found.along_depth else MOST_TRANSPOSING_ROWS if packs else 0
    pays = volume(found.matrix.axes) >= LEAST_ELEMENTS and volume(found.rows) <= most_rows
    if not (found.slices or (pays and found.columns)):
        return {}
    tilings = (_fitted(each, found, target) for each in _family(found, packs))
    return {f"thin {x}": partial(_steps, kernel, found, x, tf32, packs) for x in tilings}


def streams_weight(kernel: Kernel, target: Target) -> bool:
    """Whether it is a decoder's product, for which the thin candidate is the only one.

    Timing would find the weight in the L2 cache, where a call never does, and so choose worse.
    """
    found = read_thin(kernel)
    if not found or not isinstance(found.matrix.buffer, WeightBuffer) or found.matrix.dtype not in HALVES:
        return False
    columns, depth = volume(found.slices + found.columns), volume(found.depth)
    fills = 8 * columns // FEW_ROWS[0].columns >= 7 * target.multiprocessors
    return (
        volume(found.rows) <= MOST_STREAMING_ROWS
        and fills
        and depth % STREAMED_DEPTH == 0
        and depth >= LEAST_STREAMED_DEPTH
    )


def _family(found: Thin, packs: bool) -> list[ThinTiling]:
    if not (packs or found.along_depth):
        return ACROSS_DEPTH
    few = volume(found.rows) <= LEAST_SIDE and found.matrix.dtype in HALVES
    return ONE_ROW if not found.rows else FEW_ROWS if few else MORE_ROWS


def _fitted(tiling: ThinTiling, found: Thin, target: Target) -> ThinTiling:
    whole, itemsize = volume(found.depth), found.matrix.dtype.itemsize
    depth = max(min(tiling.depth * 2 // itemsize, power_of_two(whole)), LEAST_SIDE)
    if tiling.rows == 1:
        return replace(
            tiling, columns=max(tiling.columns, 2 * power_of_two(volume(found.slices))), depth=depth
        )
    rows = min(tiling.rows, max(power_of_two(volume(found.rows)), 8 if tiling.splits > 1 else LEAST_SIDE))
    splits = tiling.splits
    if splits > 1:
        dividing = min(depth, whole & -whole)
        depth, splits = (dividing, splits) if dividing >= splits * LEAST_SIDE else (depth, 1)
    depth = max(depth, LEAST_SIDE)
    stage_bytes = (rows + tiling.columns) * depth * itemsize
    stages = max(min(tiling.stages, -(-whole // depth), target.shared_bytes // stage_bytes), 1)
    return ThinTiling(rows, tiling.columns, depth, tiling.warps, stages, splits)


def _steps(
    kernel: Kernel, found: Thin, tiling: ThinTiling, tf32: bool, packs: bool, numbers: Numbers
) -> list[Step]:
    matrix, tf32, copies = found.matrix, tf32 and tiling.rows > 1, list[Step]()
    if packs:
        axes = [*found.slices, *found.columns, *found.depth]
        matrix = load(Buffer(TensorType(matrix.dtype, (volume(axes),))), position(axes))
        value = to_nearest_tf32(found.matrix) if tf32 else found.matrix
        copies.append(make_kernel(axes, (), [Store(matrix.buffer, matrix.offset, value)]))
        kernel = kernel.swapped(lambda scalar: matrix if scalar is found.matrix else scalar)
    return [*copies, write_thin(kernel, tiling, tf32, packs, numbers)]
