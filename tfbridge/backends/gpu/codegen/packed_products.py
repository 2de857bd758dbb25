"""Writes a product with packed weights on the tensor cores: one load of words, and a dot for each field."""

from tfbridge.backends.gpu.codegen.products import ProductTiling, dot
from tfbridge.backends.gpu.codegen.source import Dim, Numbers, Source
from tfbridge.backends.gpu.codegen.tile import Tile
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel
from tfbridge.backends.gpu.kernel_ir.narrow import Packing
from tfbridge.backends.gpu.kernel_ir.scalars import Contraction, Scalar
from tfbridge.ir.types import F32


def write_packed_product(
    kernel: Kernel, packing: Packing, tiling: ProductTiling, tf32: bool, numbers: Numbers
) -> Launch:
    """The weights are the dot's first operand, since only that one can come from registers."""
    kernel, axes = kernel.regrouped([packing.columns, packing.rows, packing.blocks, packing.word])
    (contraction,) = kernel.every(Contraction)
    columns, rows, blocks, word = map(Dim, axes, (tiling.columns, tiling.rows, 1, tiling.depth))
    source = Source(kernel, numbers)
    count = source.open_grid([columns, rows])
    result = Tile(source, [columns, rows])
    total = source.variable(f"tl.full({result.shape}, 0, tl.float32)")

    def operand(tile: Tile, scalar: Scalar) -> str:
        value = tile.value(scalar)
        if mask := tile.mask([word.axis]):
            value = f"tl.where({mask}, {value}, 0.0)"
        return source.let(f"tl.broadcast_to({value}, {tile.shape})")

    with source.loop([blocks, word], rolled=True):
        left, right = Tile(source, [columns, word]), Tile(source, [word, rows])
        for field in packing.each_field():
            weights, x = (
                operand(left, field.scalar(contraction.y)),
                operand(right, field.scalar(contraction.x)),
            )
            source.line(f"{total} = {dot(weights, x, total, tf32 and contraction.x.dtype == F32)}")
    result.define(contraction, total)
    for store in kernel.stores:
        result.store(store)
    return source.finish(count, tiling.warps, tiling.stages, contract=True)
