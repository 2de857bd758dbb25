"""Writes attention as one pass over the keys, with a running softmax. The scores never reach memory."""

import math
from dataclasses import dataclass

from tfbridge.backends.gpu.codegen.contiguity import Group
from tfbridge.backends.gpu.codegen.functions import convert
from tfbridge.backends.gpu.codegen.matrices import ordered
from tfbridge.backends.gpu.codegen.products import LEAST_SIDE, dot, dot_operand
from tfbridge.backends.gpu.codegen.source import Dim, Numbers, Source
from tfbridge.backends.gpu.codegen.tile import Tile
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.fusion.attention import read_attention
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, volume
from tfbridge.backends.gpu.target import Target
from tfbridge.ir.types import F16, F32

LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class AttentionTiling:
    queries: int
    keys: int
    warps: int
    stages: int


TILINGS = [
    AttentionTiling(64, 64, 4, 3),
    AttentionTiling(128, 64, 8, 3),
    AttentionTiling(128, 128, 8, 3),
    AttentionTiling(64, 32, 4, 2),
    AttentionTiling(16, 64, 4, 2),
    AttentionTiling(32, 16, 4, 1),
]
MOST_TILINGS = 3
PLAIN_FLOAT32_TILINGS = [AttentionTiling(32, 32, 4, 1), AttentionTiling(16, 16, 4, 1)]
SMALLEST_ATTENTION_TILING = AttentionTiling(LEAST_SIDE, LEAST_SIDE, 4, 1)
"""It fits every chip."""


def _groups(kernel: Kernel) -> list[Group]:
    """Batch, queries, the values' width, keys, and the width of queries and keys."""
    parts = read_attention(kernel)
    width = [axis for axis in kernel.rows if axis not in parts.weight.axes]
    batch = [a for a in kernel.rows if a not in width and a in parts.key.axes | parts.value.axes]
    queries = [axis for axis in kernel.rows if axis not in width and axis not in batch]
    keys, depth = ([axis for axis in kernel.reduced if axis in c.over] for c in (parts.context, parts.scores))
    return [ordered(kernel, axes) for axes in (batch, queries, width, keys, depth)]


def _side(extent: int, most: int | None = None) -> int:
    return max(min(power_of_two(extent), most or power_of_two(extent)), LEAST_SIDE)


def attention_tilings(kernel: Kernel, tf32: bool, target: Target) -> dict[str, AttentionTiling]:
    """The candidates by name, the default first."""
    groups = _groups(kernel)
    batch, queries, width, keys, depth = map(volume, groups)
    dtype = read_attention(kernel).value.dtype
    row_bytes = (_side(width) + _side(depth)) * dtype.itemsize
    masks = [x for x in kernel.loads if x.axes.intersection(groups[1]) and x.axes.intersection(groups[3])]
    score_bytes = sum(mask.dtype.itemsize for mask in masks)
    found: dict[AttentionTiling, str] = {}
    for tiling in PLAIN_FLOAT32_TILINGS if dtype == F32 and not tf32 else TILINGS:
        m, n = _side(queries, tiling.queries), _side(keys, tiling.keys)
        room = target.shared_bytes - m * _side(depth) * dtype.itemsize
        stages = min(tiling.stages, room // (n * row_bytes + m * n * score_bytes))
        fills = batch * -(-queries // m) >= target.filling_blocks // 4
        if stages >= min(tiling.stages, 2) and (fills or tiling.keys <= 32 or tiling.queries == LEAST_SIDE):
            fitted = AttentionTiling(m, n, min(tiling.warps, max(m // 16, 4)), stages)
            found.setdefault(fitted, "x".join(map(str, vars(tiling).values())))
    return {name: tiling for tiling, name in list(found.items())[:MOST_TILINGS]}


def write_attention(kernel: Kernel, tiling: AttentionTiling, tf32: bool, numbers: Numbers) -> Launch:
    kernel, axes = kernel.regrouped(_groups(kernel))
    parts = read_attention(kernel)
    blocks = 1, tiling.queries, _side(axes[2].extent), tiling.keys, _side(axes[4].extent)
    batch, queries, width, keys, depth = map(Dim, axes, blocks)
    source = Source(kernel, numbers)
    count = source.open_grid([batch, queries])
    source.open_whole([width, depth])
    scores, result = Tile(source, [queries, keys]), Tile(source, [queries, width])

    query = dot_operand(source, parts.query, [queries, depth])
    largest = source.variable(scores.full(-math.inf, F32, [queries.block, 1]))
    total = source.variable(f"tl.full([{queries.block}, 1], 0, tl.float32)")
    context = source.variable(f"tl.full({result.shape}, 0, tl.float32)")
    any_chosen = source.variable(f"tl.full([{queries.block}, 1], 0, tl.int32)")
    with source.loop([keys], rolled=True):
        key = dot_operand(source, parts.key, [depth, keys])
        scores.define(parts.scores, source.let(dot(query, key, None, tf32 and parts.key.dtype == F32)))
        logit = source.let(convert(scores.value(parts.logit), parts.logit.dtype, F32))
        if inside := scores.mask([keys.axis]):
            logit = source.let(f"tl.where({inside}, {logit}, float('-inf'))")
        raised = source.variable(f"tl.maximum({largest}, rows.max_along({logit}, 1))")
        # While a row has met only -inf, its weights are zero. If that lasts, 0 / 0 gives TensorFlow's NaN.
        shift = source.let(f"tl.where({raised} == float('-inf'), 0.0, {raised})")
        # One fma saves an instruction, but would round a float32 mask's -1e9 by more than a weight can hold.
        exponent = f"({logit} - {shift}) * {LOG2_E}"
        if parts.logit.dtype == F16:
            exponent = f"{logit} * {LOG2_E} - {shift} * {LOG2_E}"
        powers = source.let(f"tl.exp2({exponent})")
        decay = source.variable(f"tl.exp2(({largest} - {shift}) * {LOG2_E})")
        source.line(f"{total} = {total} * {decay} + rows.sum_along({powers}, 1)")
        scores.define(parts.softmax, source.let(convert(powers, F32, parts.softmax.dtype)))
        weights = scores.value(parts.weight)
        if inside and parts.weight is not parts.softmax:
            weights = source.let(f"tl.where({inside}, {weights}, {scores.full(0, parts.weight.dtype)})")
        if parts.chosen:
            chosen = source.let(f"({scores.value(parts.chosen)} & {inside or True}).to(tl.int32)")
            chosen = source.let(f"{chosen} + tl.full([1, {keys.block}], 0, tl.int32)")
            source.line(f"{any_chosen} = {any_chosen} | rows.max_along({chosen}, 1)")
        value = dot_operand(source, parts.value, [keys, width])
        source.line(
            f"{context} = {dot(weights, value, f'{context} * {decay}', tf32 and parts.value.dtype == F32)}"
        )
        source.line(f"{largest} = {raised}")
    normalized = f"{context} * (1 / {total})"
    if parts.chosen:
        # A row that takes none of its softmax does not see that softmax's NaN.
        unseen = f"tl.where({total} == {total}, {context}, 0.0)"
        normalized = f"tl.where({any_chosen} != 0, {normalized}, {unseen})"
    result.define(parts.context, source.variable(normalized))
    for store in kernel.stores:
        result.store(store)
    return source.finish(count, tiling.warps, tiling.stages, contract=True)
