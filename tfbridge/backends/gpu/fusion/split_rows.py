"""Spreads long rows over the whole GPU: blocks reduce parts of them, and a second kernel finishes."""

from collections.abc import Sequence

from tfbridge.backends.gpu.kernel_ir.kernel import (
    Kernel,
    Kind,
    Store,
    bytes_touched,
    make_kernel,
    position,
    volume,
)
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Bound,
    Buffer,
    Change,
    Load,
    Reduction,
    Scalar,
    apply,
    axes_of,
    inside,
    literal,
    load,
    needed,
)
from tfbridge.backends.gpu.target import Target
from tfbridge.ir import Fn, TensorType
from tfbridge.ir.index import Axis, unflatten

ROWS_PER_BLOCK = 32
"""How many rows a block takes when they, and not the reduced axes, are contiguous in memory."""
WANTED_FILLS = 4
"""How many times over the parts should fill the chip."""
LEAST_BLOCK_WORK = 8192


def _blocks(kernel: Kernel, rows: Sequence[Axis]) -> int:
    if not kernel.loads:
        return volume(rows)
    offset = max(kernel.loads, key=bytes_touched).offset
    return volume(rows) // min(volume(axis for axis in rows if offset.stride(axis) == 1), ROWS_PER_BLOCK)


def _replaced(kernel: Kernel, replacements: dict[Scalar, Scalar]) -> Kernel:
    return kernel.swapped(lambda scalar: replacements.get(scalar, scalar))


def _partial_results(
    kernel: Kernel, reductions: Sequence[Reduction], kept: Sequence[Axis], count: int
) -> tuple[Kernel, list[Axis], list[Scalar]]:
    """A kernel that reduces about `count` parts of each row, and not at all along the axes `kept`.

    Also returns the axes that are left to reduce, and the reductions that finish along them.
    """
    cut = [axis for axis in kernel.reduced if axis not in kept]
    within = Axis(1 << (-(-volume(cut) // count) - 1).bit_length())
    part = Axis(-(-volume(cut) // within.extent))
    along = position([part, within])
    ragged = needed([Bound(along, volume(cut))])

    def guard(scalar: Scalar) -> Scalar:
        if isinstance(scalar, Load) and within in scalar.axes:
            return load(scalar.buffer, scalar.offset, scalar.guard + ragged)
        return scalar

    change = Change(dict(zip(cut, unflatten(along, [axis.extent for axis in cut]))), guard)
    rows, left = [part, *kernel.rows, *kept], [axis for axis in (part, *kept) if axis.extent > 1]
    stores = []
    totals: list[Scalar] = []
    for reduction in reductions:
        dtype, combine = reduction.dtype, reduction.combine
        identity = literal(combine.identity(dtype), dtype)
        element = apply(Fn.SELECT, inside(ragged), change.scalar(reduction.operand), identity)
        partials = Buffer(TensorType(dtype, (volume(rows),)))
        stores.append(
            Store(partials, position(rows), Reduction(dtype, combine, element, frozenset([within])))
        )
        stored = load(partials, position(rows))
        totals.append(Reduction(dtype, combine, stored, frozenset(left)) if left else stored)
    return make_kernel(rows, [within], stores, kernel.origins), left, totals


def split_rows(kernel: Kernel, target: Target) -> list[Kernel]:
    """Two kernels for one whose rows are too few to fill the GPU. It must not have been joined to another."""
    if kernel.kind is not Kind.REDUCTION:
        return [kernel]
    blocks = _blocks(kernel, kernel.rows)
    work = volume(kernel.axes) // blocks
    fill = target.filling_blocks
    starved = (blocks < fill // 4 and work > 2**16) or (blocks < fill and work > 2**20)
    count = min(WANTED_FILLS * target.filling_blocks // blocks, work // LEAST_BLOCK_WORK)
    if not starved or count < 2:
        return [kernel]
    (reduction,) = kernel.every(Reduction)
    first, left, (total,) = _partial_results(kernel, [reduction], (), count)
    second = make_kernel(kernel.rows, left, _replaced(kernel, {reduction: total}).stores, kernel.origins)
    return [first, second.substituted({axis: Axis(axis.extent).index for axis in second.axes})]


def in_stages(kernel: Kernel, target: Target) -> list[Kernel]:
    """A kernel that reads long rows several times, as kernels that each read all of them once, in order.

    Reduced axes that lie inside the rows in memory, as a group norm's channels do, are reduced last.
    """
    offset = max(kernel.loads, key=bytes_touched).offset
    least = min((abs(offset.stride(axis)) for axis in kernel.rows if offset.stride(axis)), default=0)
    kept = [axis for axis in kernel.reduced if abs(offset.stride(axis)) < least]
    kept = kept if len(kept) < len(kernel.reduced) else []
    blocks = max(volume([*kernel.rows, *kept]) // 64, 1) if kept else _blocks(kernel, kernel.rows)
    count = max(
        min(
            WANTED_FILLS * target.filling_blocks // blocks, volume(kernel.axes) // blocks // LEAST_BLOCK_WORK
        ),
        1,
    )
    stages = []
    while rounds := kernel.rounds:
        first, left, totals = _partial_results(kernel, rounds[0], kept, count)
        row = position(kernel.rows)
        stores = [Store(Buffer(TensorType(x.dtype, (volume(kernel.rows),))), row, x) for x in totals]
        stages += [first, make_kernel(kernel.rows, left, stores, kernel.origins)]
        kernel = _replaced(kernel, {x: load(store.buffer, row) for x, store in zip(rounds[0], stores)})
    for along in False, True:
        stores = [s for s in kernel.stores if axes_of([s.offset]).isdisjoint(kernel.reduced) != along]
        if stores:
            stages.append(make_kernel(kernel.axes if along else kernel.rows, (), stores, kernel.origins))
    return stages
