"""Writes a product whose operands the chip's copy engine (TMA) fetches, which leaves the threads free.

Describing an operand takes time, so a few blocks stay on the chip and take one tile after another.
"""

from dataclasses import replace

from tfbridge.backends.gpu.codegen.eight_bits import eight_bit_dot
from tfbridge.backends.gpu.codegen.functions import type_name
from tfbridge.backends.gpu.codegen.matrices import Roles, is_matrix, roles
from tfbridge.backends.gpu.codegen.products import ProductTiling
from tfbridge.backends.gpu.codegen.source import INDEX_LIMIT, Dim, Numbers, Source
from tfbridge.backends.gpu.codegen.tile import Tile
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.kernel_ir.calls import Launch, Pointer
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Contraction, Load, Scalar
from tfbridge.backends.gpu.target import Target
from tfbridge.ir.types import EIGHT_BITS, HALVES

TILINGS = [
    ProductTiling(128, 128, 64, 4, 3),
    ProductTiling(128, 128, 64, 8, 3),
    ProductTiling(128, 256, 64, 8, 3),
]
LEAST_WAVES = 2
LEAST_DEPTH = 64
LINE_BYTES = 128
"""How deep a tile is."""
PAIRED_SUMS = 64
"""With so few sums in a thread, the registers of two blocks can fit on a multiprocessor."""


def copied_tilings(kernel: Kernel, target: Target) -> list[ProductTiling]:
    found = roles(kernel)
    large = volume(found.rows) * volume(found.columns) >= LEAST_WAVES * 128**2 * target.multiprocessors
    plain = kernel.kind is Kind.PRODUCT and not found.batch and found.x.dtype in HALVES | EIGHT_BITS
    if not (target.has_tma and plain and large and _sides_fill_a_tile(found)):
        return []
    if volume(kernel.rows) >= INDEX_LIMIT:
        return []
    if not (is_matrix(found.x, found.rows, found.depth) and is_matrix(found.y, found.columns, found.depth)):
        return []
    depth = min(LINE_BYTES // found.x.dtype.itemsize, power_of_two(volume(found.depth)))
    return [replace(tiling, depth=depth) for tiling in TILINGS if tiling.columns <= volume(found.columns)]


def _sides_fill_a_tile(found: Roles) -> bool:
    return min(volume(found.rows), volume(found.columns)) >= 128 and volume(found.depth) >= LEAST_DEPTH


def write_copied_product(kernel: Kernel, tiling: ProductTiling, target: Target, numbers: Numbers) -> Launch:
    found = roles(kernel)
    swapped = found.x is not kernel.every(Contraction)[0].x
    kernel, axes = kernel.regrouped([found.rows, found.columns, found.depth])
    (contraction,) = kernel.every(Contraction)
    x, y = contraction.operands[:: -1 if swapped else 1]
    rows, columns, depth = map(Dim, axes, (tiling.rows, tiling.columns, tiling.depth))
    source = Source(kernel, numbers)

    def described(operand: Scalar, dims: list[Dim]) -> tuple[str, list[Dim], str]:
        assert isinstance(operand, Load)
        outer, inner = sorted(dims, key=lambda dim: -operand.offset.stride(dim.axis))
        name = source.variable(
            f"tl.make_tensor_descriptor({source.pointer(Pointer(operand.buffer, operand.offset.constant))}, "
            f"[{source.number(outer.axis.extent)}, {source.number(inner.axis.extent)}], "
            f"[{source.number(operand.offset.stride(outer.axis))}, 1], [{outer.block}, {inner.block}])"
        )
        return name, [outer, inner], ".T" * (outer is not dims[0])

    operands = described(x, [rows, depth]), described(y, [depth, columns])
    stage_bytes = (rows.block + columns.block) * depth.block * x.dtype.itemsize
    resident = max(target.shared_bytes // (tiling.stages * stage_bytes), 1)
    blocks = target.multiprocessors * resident
    sides = [rows, columns] if rows.axis.extent >= columns.axis.extent else [columns, rows]
    with source.share_tiles(sides, blocks):
        result = Tile(source, [rows, columns])
        total = source.variable(f"tl.full({result.shape}, 0, {type_name(contraction.dtype)})")
        with source.loop([depth], rolled=True):
            left, right = (
                f"{name}.load([{', '.join(source.starts[dim.axis] for dim in dims)}]){turn}"
                for name, dims, turn in operands
            )
            more = f"tl.dot({left}, {right}, {total})"
            if x.dtype in EIGHT_BITS:
                more = eight_bit_dot(left, right, total, kernel, tf32=True)
            source.line(f"{total} = {more}")
        result.define(contraction, total)
        for store in kernel.stores:
            result.store(store)
    # Sizes in arguments take more registers, and a tiling that won with two blocks would be left with one.
    few_sums = rows.block * columns.block <= PAIRED_SUMS * 32 * tiling.warps
    paired = resident > 1 and few_sums and numbers.fixed is not None
    return source.finish(blocks, tiling.warps, tiling.stages, contract=True, resident_blocks=1 + paired)
