"""Spreads long rows over the whole GPU: blocks work on parts of them, and later kernels finish."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfbridge.backends.gpu.candidates.parts import Parts
from tfbridge.backends.gpu.candidates.pivots import corrected_total
from tfbridge.backends.gpu.codegen.contiguity import by_stride, heavy_offsets
from tfbridge.backends.gpu.codegen.functions import COMBINERS
from tfbridge.backends.gpu.codegen.matrices import roles
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store, make_kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Bound,
    Buffer,
    Contraction,
    Load,
    Reduction,
    Running,
    Scalar,
    apply,
    axes_of,
    inside,
    literal,
    load,
    postorder,
    replacing,
)
from tfbridge.backends.gpu.target import Target
from tfbridge.ir import Combine, Fn, TensorType
from tfbridge.ir.index import Axis

ROWS_PER_BLOCK = 64
"""How many rows a block takes when they, and not the reduced axes, are contiguous in memory."""
LOADS_AN_ELEMENT = 3
CONTIGUOUS_QUANTUM = 1024
DEPTH_QUANTUM = 64


def _kept_axes(kernel: Kernel) -> list[Axis]:
    """Reduced axes that lie inside the rows in memory, as a group norm's channels do, are reduced last."""
    offset = heavy_offsets(kernel)[0]
    least = min((abs(offset.stride(axis)) for axis in kernel.rows if offset.stride(axis)), default=0)
    kept = [axis for axis in kernel.reduced if 0 < abs(offset.stride(axis)) < least]
    return kept if volume(kept) < ROWS_PER_BLOCK and len(kept) < len(kernel.reduced) else []


def row_blocks(kernel: Kernel) -> int:
    """How many blocks read whole lines of memory, if each takes whole rows."""
    offset, kept = heavy_offsets(kernel)[0], _kept_axes(kernel)
    side_by_side = [axis for axis in kernel.rows if abs(offset.stride(axis)) == 1]
    if not kept and not side_by_side:
        return volume(kernel.rows)
    return -(
        -volume([*kernel.rows, *kept]) // min(volume(side_by_side or (*kernel.rows, *kept)), ROWS_PER_BLOCK)
    )


def row_work(kernel: Kernel) -> int:
    """Its elements, counted again for each few loads that they need."""
    return volume(kernel.axes) * max(
        sum(x.axes >= set(kernel.reduced) for x in kernel.loads) // LOADS_AN_ELEMENT, 1
    )


def is_starved(kernel: Kernel, target: Target) -> bool:
    """Whether its rows are so few and long that one kernel would leave most of the chip idle."""
    blocks = row_blocks(kernel)
    work = row_work(kernel) // blocks
    fill = target.filling_blocks
    return any(blocks < fill // share and work > 2**bits for share, bits in [(16, 14), (4, 15), (1, 20)])


def _parts(kernel: Kernel, cut: Sequence[Axis], block_work: int) -> Parts:
    count = max(min(volume(kernel.axes) // row_blocks(kernel) // block_work, volume(cut) // 2), 2)
    is_contiguous = abs(heavy_offsets(kernel)[0].stride(cut[-1])) == 1
    return Parts(kernel, cut, count, CONTIGUOUS_QUANTUM if is_contiguous else 1)


def _is_along_rows(store: Store, kernel: Kernel) -> bool:
    return not axes_of([store.offset]).isdisjoint(kernel.reduced)


def reduction_stages(kernel: Kernel, block_work: int) -> list[Kernel]:
    """Kernels that each read the rows once: for the parts' results, for the rows' own, and so on."""
    kept = _kept_axes(kernel)
    cut = by_stride([axis for axis in kernel.reduced if axis not in kept], heavy_offsets(kernel)[0])
    stages = []
    while kernel.rounds:
        parts, (first, second, *_) = _parts(kernel, cut, block_work), [*kernel.rounds, []]
        totals = _totals(first, parts)
        totals |= {x: total for x in second if (total := corrected_total(x, parts, totals))}
        early = [store for store in kernel.stores if _is_along_rows(store, kernel) and not _needs([store])]
        done = [s for s in kernel.stores if not _is_along_rows(s, kernel) and _needs([s]) <= totals.keys()]
        rest = [store for store in kernel.stores if store not in early and store not in done]

        row = position(kernel.rows)
        passed_on = {
            x: Store(Buffer(TensorType(x.dtype, (volume(kernel.rows),))), row, total)
            for x, total in totals.items()
        }
        reloaded: dict[Scalar, Scalar] = {x: load(store.buffer, row) for x, store in passed_on.items()}
        reloaded |= {s.value: load(s.buffer, s.offset) for s in early if _is_worth_reloading(s, kernel)}
        finished = _swapped(done, totals)
        kernel = replace(kernel, stores=_swapped(rest, reloaded))
        read = [store for store in passed_on.values() if store.buffer in kernel.reads]
        stages += [
            parts.first_stage(early),
            make_kernel(kernel.rows, parts.left, [*finished, *read], kernel.origins),
        ]
    if kernel.stores:
        stages.append(make_kernel(kernel.axes, (), kernel.stores, kernel.origins))
    return stages


def _totals(reductions: Sequence[Reduction], parts: Parts) -> dict[Scalar, Scalar]:
    return {
        x: parts.total(x.combine, parts.kept(parts.reduce(x.combine, parts.local(x.operand))))
        for x in reductions
    }


def two_stages(kernel: Kernel, count: int) -> tuple[Kernel, Kernel]:
    """For a kernel with one round and one result a row: that of about `count` parts, and their sum."""
    parts = Parts(kernel, kernel.reduced, count)
    stores = _swapped(kernel.stores, _totals(kernel.rounds[0], parts))
    return parts.first_stage(), make_kernel(kernel.rows, parts.left, stores, kernel.origins)


def _needs(stores: Sequence[Store]) -> set[Scalar]:
    scalars = postorder(child for store in stores for child in store.children)
    return {scalar for scalar in scalars if isinstance(scalar, Reduction)}


def _is_worth_reloading(store: Store, kernel: Kernel) -> bool:
    loads = [x for x in postorder([store.value]) if isinstance(x, Load) and x.axes == set(kernel.axes)]
    return not store.guard and sum(x.dtype.itemsize for x in loads) > store.value.dtype.itemsize


def _swapped(stores: Sequence[Store], replacements: Mapping[Scalar, Scalar]) -> tuple[Store, ...]:
    change = replacing(replacements)
    return tuple(store.rebuilt(change) for store in stores)


def scan_stages(kernel: Kernel, block_work: int) -> list[Kernel]:
    """Each part's total, what comes before each part, and then each part's own scan."""
    (scan,) = kernel.every(Running)
    parts, dtype, combine = _parts(kernel, kernel.reduced, block_work), scan.dtype, scan.combine
    elements = parts.local(scan.operand)
    own = parts.kept(parts.reduce(combine, elements))
    previous = Bound(position(parts.left) - 1, volume(parts.left))
    step = volume(kernel.rows)
    earlier = apply(
        Fn.SELECT,
        inside((previous,)),
        load(own.buffer, own.offset - step, (previous,)),
        literal(combine.identity(dtype), dtype),
    )
    before = Store(
        Buffer(own.buffer.type), own.offset, Running(dtype, combine, earlier, frozenset(parts.left))
    )
    running = Running(dtype, combine, elements, parts.over)
    whole = apply(COMBINERS[combine], load(before.buffer, before.offset), running)
    last = _swapped([parts.local_store(store) for store in kernel.stores], {parts.local(scan): whole})
    return [
        parts.first_stage(),
        make_kernel(kernel.rows, parts.left, [before], kernel.origins),
        parts.kernel(last),
    ]


def depth_stages(kernel: Kernel, count: int) -> tuple[Kernel, Kernel]:
    """A product with few results and a great depth, as products over parts of the depth and their sum."""
    (contraction,) = kernel.every(Contraction)
    parts = Parts(kernel, roles(kernel).depth, count, DEPTH_QUANTUM)
    x, y = map(parts.local, contraction.operands)
    total = parts.total(Combine.SUM, parts.kept(Contraction(contraction.dtype, x, y, parts.over, None)))
    stores = _swapped(kernel.stores, {contraction: total})
    return parts.first_stage(), make_kernel(kernel.rows, parts.left, stores, kernel.origins)
