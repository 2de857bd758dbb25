"""Writes products and convolutions on the tensor cores, reading and writing any strides in place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfbridge.backends.gpu.codegen.eight_bits import eight_bit_dot
from tfbridge.backends.gpu.codegen.functions import COMBINERS, spell_function, type_name
from tfbridge.backends.gpu.codegen.matrices import Roles, innermost, roles
from tfbridge.backends.gpu.codegen.source import Dim, Numbers, Source
from tfbridge.backends.gpu.codegen.tile import Tile
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT, Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Contraction, Load, Reduction, Scalar, literal
from tfbridge.backends.gpu.target import Target
from tfbridge.ir.types import EIGHT_BITS, F32

LEAST_SIDE, LEAST_EIGHT_BIT_DEPTH = 16, 32


@dataclass(frozen=True)
class ProductTiling:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    matrices: int = 1
    """How many matrices of the batch one block takes."""
    in_thirds: bool = False
    """Whether float32 operands go to the tensor cores as three bfloat16 numbers each."""

    def __str__(self) -> str:
        sizes = self.rows, self.columns, self.depth, self.warps, self.stages, self.matrices
        return "thirds " * self.in_thirds + "x".join(map(str, sizes))


DEEP_TILINGS = [
    ProductTiling(128, 128, 64, 4, 3),
    ProductTiling(128, 128, 64, 8, 3),
    ProductTiling(128, 256, 64, 8, 3),
    ProductTiling(64, 128, 64, 4, 4),
    ProductTiling(64, 64, 64, 4, 4),
    ProductTiling(64, 32, 128, 4, 4),
    ProductTiling(32, 32, 128, 4, 4),
    ProductTiling(16, 32, 256, 4, 4),
]
SHALLOW_TILINGS = [ProductTiling(128, 64, 64, 4, 4), *DEEP_TILINGS[:2], *DEEP_TILINGS[3:]]
UNALIGNED_TILINGS = [ProductTiling(128, 64, 32, 4, 3), ProductTiling(64, 64, 32, 4, 2)]
THIN_TILINGS = [ProductTiling(64, 64, 64, 4, 4), ProductTiling(128, 128, 128, 4, 3), *DEEP_TILINGS[5:]]
PLAIN_FLOAT32_TILINGS = [ProductTiling(64, 64, 32, 4, 3), ProductTiling(32, 32, 32, 4, 3)]
THIRDS_TILINGS = [
    ProductTiling(rows, columns, 64, warps, 2, in_thirds=True)
    for rows, columns, warps in [(128, 128, 8), (128, 64, 4), (64, 64, 4)]
]
LEAST_OPERATIONS_IN_THIRDS = 2e8
REDUCED_TILINGS = [
    ProductTiling(rows, columns, 256, warps, 3)
    for rows, columns, warps in [(128, 64, 8), (64, 64, 4), (128, 64, 4), (128, 128, 8)]
]
SMALL_MATRIX_TILINGS = [
    ProductTiling(32, 32, 32, warps, 2, count) for count, warps in [(4, 4), (8, 4), (16, 4), (2, 2), (1, 1)]
]
SMALLEST_PRODUCT_TILING = ProductTiling(32, 32, LEAST_SIDE, 4, 1)
"""It fits every chip."""
MOST_TILINGS = 4
"""Each costs a compile in the first call."""


def _family(kernel: Kernel, found: Roles, tf32: bool, target: Target) -> list[ProductTiling]:
    """The tilings that can win for a product of this kind, the largest first."""
    batch, rows, columns, depth = map(volume, (found.batch, found.rows, found.columns, found.depth))
    if found.x.dtype == F32 and not tf32:
        large = kernel.operations >= LEAST_OPERATIONS_IN_THIRDS and min(rows, columns) >= 32
        return [PLAIN_FLOAT32_TILINGS[0], *THIRDS_TILINGS] if large else PLAIN_FLOAT32_TILINGS
    if kernel.kind is Kind.REDUCED_PRODUCT:
        return REDUCED_TILINGS
    if max(rows, columns) <= 32 and batch >= target.filling_blocks:
        return SMALL_MATRIX_TILINGS[: 3 if max(rows, columns) <= LEAST_SIDE else None]
    if min(rows, columns) <= LEAST_SIDE:
        return THIN_TILINGS
    unaligned = UNALIGNED_TILINGS if depth * found.x.dtype.itemsize % ALIGNMENT else []
    return unaligned + (DEEP_TILINGS if depth >= 256 else SHALLOW_TILINGS)


def product_tilings(kernel: Kernel, tf32: bool, target: Target) -> dict[str, ProductTiling]:
    """The candidates by name, the default first."""
    found = roles(kernel)
    batch, rows, columns, depth = map(volume, (found.batch, found.rows, found.columns, found.depth))
    narrowing, folds = found.x.dtype.itemsize // 2, volume(kernel.reduced) // depth

    def fitted(tiling: ProductTiling) -> ProductTiling:
        wanted = (tiling.rows, rows), (tiling.columns, columns), (tiling.depth // narrowing, depth)
        m, n, k = (max(min(block, power_of_two(extent)), LEAST_SIDE) for block, extent in wanted)
        warps = min(tiling.warps, 4) if m * n < 128 * 128 and folds == 1 else tiling.warps
        stage_bytes = tiling.matrices * (m + n) * k * found.x.dtype.itemsize
        stages = min(tiling.stages, folds * -(-depth // k), max(target.shared_bytes // stage_bytes, 1))
        return replace(tiling, rows=m, columns=n, depth=k, warps=warps, stages=stages)

    def blocks(tiling: ProductTiling) -> int:
        return batch * -(-rows // tiling.rows) * -(-columns // tiling.columns)

    names: dict[ProductTiling, str] = {}
    for tiling in _family(kernel, found, tf32, target):
        names.setdefault(fitted(tiling), str(tiling))
    # Large tiles must leave enough blocks to fill the chip.
    kept = [tiling for tiling in names if blocks(tiling) >= target.filling_blocks // 3] or list(names)[-3:]
    if kept[0].in_thirds:
        kept.insert(0, next(iter(names)))
    most = len(kept) if kept[0].matrices > 1 else MOST_TILINGS - (depth >= 256 and not kept[-1].in_thirds)
    # A library with copies beats every tiling that cannot load whole lines.
    if any(isinstance(x, Load) and innermost(x) in found.batch for x in (found.x, found.y)):
        most = 1
    return {names[tiling]: tiling for tiling in kept[:most]}


def dot_operand(source: Source, scalar: Scalar, dims: Sequence[Dim]) -> str:
    """The operand as a whole tile, with zeros beyond the end of each axis."""
    tile = Tile(source, dims, zero_fill=True)
    value = tile.value(scalar)
    exact = isinstance(scalar, Load) and all(
        dim.axis in scalar.axes or not source.is_ragged(dim) for dim in tile.dims
    )
    if not exact and (mask := tile.mask(dim.axis for dim in dims)):
        value = source.let(f"tl.where({mask}, {value}, {tile.value(literal(0, scalar.dtype))})")
    return source.let(f"tl.broadcast_to({value}, {tile.shape})")


def dot(x: str, y: str, total: str | None, tf32: bool, rounded: Sequence[bool] = (False, False)) -> str:
    # Left to themselves the tensor cores cut float32 short, a bias that adds up over a model's layers.
    x, y = (f"to_tf32({operand})" if tf32 and not done else operand for operand, done in zip((x, y), rounded))
    return f"tl.dot({x}, {y}, {total}, input_precision='{'tf32' if tf32 else 'ieee'}')"


def write_product(
    kernel: Kernel, tiling: ProductTiling, tf32: bool, numbers: Numbers, rounded: Buffer | None = None
) -> Launch:
    """`rounded` is an operand that is in TF32 already."""
    found = roles(kernel)
    if found.x.dtype in EIGHT_BITS:
        tiling = replace(tiling, depth=max(tiling.depth, LEAST_EIGHT_BIT_DEPTH))
    # With whole tiles along the innermost depth axis, the outer ones cost no division in each lane.
    inner = 1 if found.depth[-1].extent % tiling.depth == 0 else len(found.depth)
    folded = [axis for axis in kernel.reduced if axis not in found.depth]
    groups = found.batch, found.rows, found.columns, folded, found.depth[:-inner], found.depth[-inner:]
    swapped = found.x is not kernel.every(Contraction)[0].x
    kernel, axes = kernel.regrouped(groups)
    (contraction,) = kernel.every(Contraction)
    x, y = contraction.operands[:: -1 if swapped else 1]
    blocks = tiling.matrices, tiling.rows, tiling.columns, 1, 1, tiling.depth
    batch, rows, columns, fold, outer_depth, depth = map(Dim, axes, blocks)

    source = Source(kernel, numbers)
    # Neighbouring blocks share a tile of the larger operand, so it is read from memory once.
    sides = [rows, columns] if rows.axis.extent >= columns.axis.extent else [columns, rows]
    count = source.open_grid([batch, *sides])
    result = Tile(source, [batch, rows, columns])
    reductions = {
        r: source.variable(result.full(r.combine.identity(r.dtype), r.dtype)) for r in kernel.every(Reduction)
    }
    with source.loop([fold], rolled=True):
        total = source.variable(f"tl.full({result.shape}, 0, {type_name(contraction.dtype)})")
        with source.loop([outer_depth, depth], rolled=True):
            left = dot_operand(source, x, [batch, rows, depth])
            right = dot_operand(source, y, [batch, depth, columns])
            done = [isinstance(operand, Load) and operand.buffer is rounded for operand in (x, y)]
            if x.dtype in EIGHT_BITS:
                more = eight_bit_dot(left, right, total, kernel, tf32)
            elif tiling.in_thirds:
                more = f"thirds.dot({left}, {right}, {total})"
            else:
                more = dot(left, right, total, tf32 and x.dtype == F32, done)
            source.line(f"{total} = {more}")
        result.define(contraction, total)
        for reduction, name in reductions.items():
            operands = [name, result.value(reduction.operand)]
            source.line(f"{name} = {spell_function(COMBINERS[reduction.combine], reduction.dtype, operands)}")
    for reduction, name in reductions.items():
        result.define(reduction, name)
    for store in kernel.stores:
        result.store(store)
    return source.finish(count, tiling.warps, tiling.stages, contract=True)
