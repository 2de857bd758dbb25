"""Writes products and convolutions on the tensor cores, reading and writing any strides in place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfbridge.backends.gpu.calls import Launch
from tfbridge.backends.gpu.codegen.matrices import roles
from tfbridge.backends.gpu.codegen.source import Dim, Numbers, Source
from tfbridge.backends.gpu.codegen.tile import Tile
from tfbridge.backends.gpu.codegen.tiling import LEAST_BLOCKS, power_of_two
from tfbridge.backends.gpu.kernel import Kernel, flatten_groups, volume
from tfbridge.backends.gpu.scalars import Contraction, Load, Scalar, literal
from tfbridge.ir.types import F32

LEAST_SIDE = 16


@dataclass(frozen=True)
class ProductTiling:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    matrices: int = 1
    """How many matrices of the batch one block takes."""


TILINGS = [
    ProductTiling(128, 128, 64, 8, 3),
    ProductTiling(128, 128, 64, 4, 3),
    ProductTiling(128, 256, 64, 8, 3),
    ProductTiling(256, 64, 64, 8, 3),
    ProductTiling(128, 64, 64, 4, 4),
    ProductTiling(128, 64, 32, 4, 3),
    ProductTiling(64, 128, 64, 4, 4),
    ProductTiling(64, 64, 64, 4, 4),
    ProductTiling(64, 64, 32, 4, 2),
    ProductTiling(64, 32, 128, 4, 4),
    ProductTiling(32, 32, 128, 4, 4),
    ProductTiling(16, 32, 256, 4, 4),
]
THIN_TILINGS = [ProductTiling(128, 128, 128, 4, 3), ProductTiling(64, 64, 128, 4, 3)]
PLAIN_FLOAT32_TILINGS = [ProductTiling(64, 64, 32, 4, 3), ProductTiling(32, 32, 32, 4, 3)]
SMALL_MATRIX_SHARES = [(4, 4), (8, 4), (2, 2), (1, 1), (1, 2)]


def product_tilings(kernel: Kernel, tf32: bool) -> dict[str, ProductTiling]:
    """The candidates by name, the default first."""
    found = roles(kernel)
    batch, rows, columns, depth = map(volume, (found.batch, found.rows, found.columns, found.depth))
    narrowing = found.x.dtype.itemsize // 2

    def fitted(tiling: ProductTiling) -> ProductTiling:
        wanted = (tiling.rows, rows), (tiling.columns, columns), (tiling.depth // narrowing, depth)
        m, n, k = (max(min(block, power_of_two(extent)), LEAST_SIDE) for block, extent in wanted)
        warps = min(tiling.warps, 4) if m * n * tiling.matrices < 128 * 128 else tiling.warps
        return replace(
            tiling, rows=m, columns=n, depth=k, warps=warps, stages=min(tiling.stages, -(-depth // k))
        )

    def blocks(tiling: ProductTiling) -> int:
        return batch * -(-rows // tiling.rows) * -(-columns // tiling.columns)

    choices = list(TILINGS)
    if min(rows, columns) <= LEAST_SIDE:
        choices = THIN_TILINGS + choices[6:]
    if found.x.dtype == F32 and not tf32:
        choices = PLAIN_FLOAT32_TILINGS
    elif max(rows, columns) <= 32 and batch >= LEAST_BLOCKS:
        choices = [
            ProductTiling(32, 32, k, w, 2, count) for k in (128, 32) for count, w in SMALL_MATRIX_SHARES
        ]
    named = {fitted(tiling): "x".join(map(str, vars(tiling).values())) for tiling in reversed(choices)}
    candidates = list(dict.fromkeys(map(fitted, choices)))
    # Large tiles must leave enough blocks to fill the chip; small ones pay only when large ones do not.
    filling = [tiling for tiling in candidates if blocks(tiling) >= LEAST_BLOCKS // 3] or candidates[-3:]
    kept = [t for t in filling if t.rows * t.columns >= 64 * 64 or blocks(t) <= 4 * LEAST_BLOCKS] or filling
    return {named[tiling]: tiling for tiling in kept}


def dot_operand(source: Source, scalar: Scalar, dims: Sequence[Dim]) -> str:
    """The operand as a whole tile, with zeros beyond the end of each axis."""
    tile = Tile(source, dims, zero_fill=True)
    value = tile.value(scalar)
    exact = isinstance(scalar, Load) and all(dim.axis in scalar.axes or not dim.ragged for dim in tile.dims)
    if not exact and (mask := tile.mask(dim.axis for dim in dims)):
        value = source.let(f"tl.where({mask}, {value}, {tile.value(literal(0, scalar.dtype))})")
    return source.let(f"tl.broadcast_to({value}, {tile.shape})")


def dot(x: str, y: str, total: str | None, tf32: bool) -> str:
    return f"tl.dot({x}, {y}, {total}, input_precision='{'tf32' if tf32 else 'ieee'}')"


def write_product(kernel: Kernel, tiling: ProductTiling, tf32: bool, numbers: Numbers) -> Launch:
    found = roles(kernel)
    # With whole tiles along the innermost depth axis, the outer ones cost no division in each lane.
    inner = 1 if found.depth[-1].extent % tiling.depth == 0 else len(found.depth)
    groups = found.batch, found.rows, found.columns, found.depth[:-inner], found.depth[-inner:]
    mapping, axes = flatten_groups(groups)
    swapped = found.x is not kernel.every(Contraction)[0].x
    kernel = kernel.substituted(mapping)
    (contraction,) = kernel.every(Contraction)
    x, y = contraction.operands[:: -1 if swapped else 1]
    blocks = tiling.matrices, tiling.rows, tiling.columns, 1, tiling.depth
    batch, rows, columns, outer_depth, depth = map(Dim, axes, blocks)

    source = Source(kernel, numbers)
    # Neighbouring blocks share a tile of the larger operand, so it is read from memory once.
    sides = [rows, columns] if rows.axis.extent >= columns.axis.extent else [columns, rows]
    count = source.open_grid([batch, *sides])
    result = Tile(source, [batch, rows, columns])
    total = source.variable(f"tl.full({result.shape}, 0, tl.float32)")
    with source.loop([outer_depth, depth], rolled=True):
        left, right = (
            dot_operand(source, x, [batch, rows, depth]),
            dot_operand(source, y, [batch, depth, columns]),
        )
        source.line(f"{total} = {dot(left, right, total, tf32 and x.dtype == F32)}")
    result.define(contraction, total)
    for store in kernel.stores:
        result.store(store)
    return source.finish(count, tiling.warps, tiling.stages, contract=True)
