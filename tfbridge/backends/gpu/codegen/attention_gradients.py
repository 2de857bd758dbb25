"""Writes a gradient of attention as one walk along the other side's tokens, computing each weight again."""

from tfbridge.backends.gpu.codegen.attention_tiling import AttentionTiling, side
from tfbridge.backends.gpu.codegen.matrices import ordered
from tfbridge.backends.gpu.codegen.products import dot, dot_operand
from tfbridge.backends.gpu.codegen.source import Dim, Numbers, Source
from tfbridge.backends.gpu.codegen.tile import Tile
from tfbridge.backends.gpu.fusion.attention_gradients import read_gradient
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Change, Scalar, axes_of
from tfbridge.backends.gpu.target import Target

TILINGS = [
    AttentionTiling(64, 64, 4, 3),
    AttentionTiling(128, 64, 8, 3),
    AttentionTiling(64, 32, 4, 3),
    AttentionTiling(128, 32, 4, 3),
]
"""`queries` stands for the tokens that a block owns, and `keys` for those that it walks."""
MOST_SUMS_A_THREAD = 128


def gradient_tilings(kernel: Kernel, target: Target) -> dict[str, AttentionTiling]:
    found = read_gradient(kernel)
    depths = sum(side(volume(inner.over)) for inner in found.inner)
    widths = len(found.outer) * side(volume(found.width))
    names: dict[AttentionTiling, str] = {}
    for tiling in TILINGS:
        own, walked = side(volume(found.own), tiling.queries), side(volume(found.walked), tiling.keys)
        stages = min(tiling.stages, (target.shared_bytes // 2 - own * depths) // (walked * (depths + widths)))
        if stages > 0 and own * widths <= MOST_SUMS_A_THREAD * 32 * tiling.warps:
            fitted = AttentionTiling(own, walked, min(tiling.warps, max(own // 16, 4)), stages)
            names.setdefault(fitted, "x".join(map(str, vars(tiling).values())))
    return {name: tiling for tiling, name in names.items()}


def write_gradient(kernel: Kernel, tiling: AttentionTiling, numbers: Numbers) -> Launch:
    found = read_gradient(kernel)
    summed = [[axis for axis in kernel.reduced if axis in x.over] for x in [found.outer[0], *found.inner]]
    kernel, axes = kernel.regrouped(
        [ordered(kernel, each) for each in (found.batch, found.own, found.width, *summed)]
    )
    found = read_gradient(kernel)
    blocks = 1, tiling.queries, side(axes[2].extent), tiling.keys, *(side(axis.extent) for axis in axes[4:])
    batch, own, width, walked, *depths = map(Dim, axes, blocks)

    source = Source(kernel, numbers)
    count = source.open_grid([batch, own])
    source.open_whole([width, *depths])
    scores, result = Tile(source, [own, walked], exact=False), Tile(source, [own, width])
    operands = list(map(found.fixed_and_streamed, found.inner))
    fixed = [dot_operand(source, x, [own, depth]) for (x, _), depth in zip(operands, depths)]
    totals = [source.variable(f"tl.full({result.shape}, 0, tl.float32)") for _ in found.outer]
    of_scores = [store for store in kernel.stores if walked.axis in axes_of(store.indices)]
    with source.loop([walked], rolled=True):
        loaded: dict[Scalar, str] = {}
        for inner, left, (_, streamed), depth in zip(found.inner, fixed, operands, depths):
            tile = dot_operand(source, streamed, [walked, depth])
            scores.define(inner, source.let(dot(left, f"tl.trans({tile})", None, tf32=False)))
            if depth.axis.extent == width.axis.extent:
                loaded[Change({depth.axis: width.axis.index}).scalar(streamed)] = tile
        for store in of_scores:
            scores.store(store)
        for outer, total in zip(found.outer, totals):
            weight, other = found.weight_and_load(outer)
            weights = scores.value(weight)
            if inside := scores.mask([walked.axis]):
                weights = source.let(f"tl.where({inside}, {weights}, {scores.full(0, weight.dtype)})")
            right = loaded.get(other) or dot_operand(source, other, [walked, width])
            source.line(f"{total} = {dot(weights, right, total, tf32=False)}")
    for outer, total in zip(found.outer, totals):
        result.define(outer, total)
    for store in kernel.stores:
        if store not in of_scores:
            result.store(store)
    return source.finish(count, tiling.warps, tiling.stages, contract=True)
