"""The tiles in which attention may be computed."""

from dataclasses import dataclass

from tfbridge.backends.gpu.codegen.contiguity import Group
from tfbridge.backends.gpu.codegen.matrices import ordered
from tfbridge.backends.gpu.codegen.products import LEAST_SIDE
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.fusion.attention import read_attention
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, volume
from tfbridge.backends.gpu.target import Target
from tfbridge.ir.types import F32


@dataclass(frozen=True)
class AttentionTiling:
    queries: int
    keys: int
    warps: int
    stages: int
    parts: int = 1
    """Among how many blocks a query's keys are shared."""


TILINGS = [
    AttentionTiling(64, 64, 4, 3),
    AttentionTiling(128, 64, 8, 3),
    AttentionTiling(128, 128, 8, 3),
    AttentionTiling(64, 32, 4, 2),
    AttentionTiling(32, 16, 4, 1),
]
FEW_QUERY_TILINGS = [
    AttentionTiling(LEAST_SIDE, 64, 4, 3),
    AttentionTiling(LEAST_SIDE, 128, 4, 3),
    *TILINGS[3:],
]
PLAIN_FLOAT32_TILINGS = [AttentionTiling(32, 32, 4, 1), AttentionTiling(16, 16, 4, 1)]
SMALLEST_ATTENTION_TILING = AttentionTiling(LEAST_SIDE, LEAST_SIDE, 4, 1)
"""It fits every chip."""
MOST_TILINGS = 3
LEAST_PART_KEYS = 256


def attention_groups(kernel: Kernel) -> list[Group]:
    """Batch, queries, the values' width, keys, and the width of queries and keys."""
    parts = read_attention(kernel)
    width = [axis for axis in kernel.rows if axis not in parts.weight.axes]
    batch = [a for a in kernel.rows if a not in width and a in parts.key.axes | parts.value.axes]
    queries = [axis for axis in kernel.rows if axis not in width and axis not in batch]
    keys, depth = ([axis for axis in kernel.reduced if axis in c.over] for c in (parts.context, parts.scores))
    return [ordered(kernel, axes) for axes in (batch, queries, width, keys, depth)]


def side(extent: int, most: int | None = None) -> int:
    return max(min(power_of_two(extent), most or power_of_two(extent)), LEAST_SIDE)


def attention_tilings(kernel: Kernel, tf32: bool, target: Target) -> dict[str, AttentionTiling]:
    """The candidates by name, the default first."""
    groups = attention_groups(kernel)
    batch, queries, width, keys, depth = map(volume, groups)
    dtype = read_attention(kernel).value.dtype
    row_bytes = (side(width) + side(depth)) * dtype.itemsize
    masks = [x for x in kernel.loads if x.axes.intersection(groups[1]) and x.axes.intersection(groups[3])]
    score_bytes = sum(mask.dtype.itemsize for mask in masks)

    def blocks(tile_queries: int) -> int:
        return batch * -(-queries // tile_queries)

    most_parts = max(keys // LEAST_PART_KEYS, 1)
    few = queries <= LEAST_SIDE or blocks(64) * most_parts < target.filling_blocks // 4
    found: dict[AttentionTiling, str] = {}
    for tiling in (
        PLAIN_FLOAT32_TILINGS if dtype == F32 and not tf32 else FEW_QUERY_TILINGS if few else TILINGS
    ):
        m, n = side(queries, tiling.queries), side(keys, tiling.keys)
        room = target.shared_bytes - m * side(depth) * dtype.itemsize
        stages = min(tiling.stages, room // (n * row_bytes + m * n * score_bytes))
        wanted_blocks = target.multiprocessors * (3 if m <= 32 else 2 if m <= 64 else 1)
        parts = min(max(wanted_blocks // blocks(m), 1), most_parts)
        if stages >= min(tiling.stages, 2):
            fitted = AttentionTiling(m, n, min(tiling.warps, max(m // 16, 4)), stages, parts)
            found.setdefault(fitted, "x".join(map(str, vars(tiling).values())))
    return {name: tiling for tiling, name in list(found.items())[:MOST_TILINGS]}
