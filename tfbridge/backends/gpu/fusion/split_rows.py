"""Spreads a reduction with few, long rows over the whole GPU, as two reductions."""

from tfbridge.backends.gpu.kernel import Kernel, Kind, Store, bytes_touched, make_kernel, position, volume
from tfbridge.backends.gpu.scalars import (
    Bound,
    Buffer,
    Change,
    Load,
    Reduction,
    Scalar,
    apply,
    inside,
    literal,
    load,
    needed,
)
from tfbridge.ir import Fn, TensorType
from tfbridge.ir.index import Axis, unflatten

ROWS_PER_BLOCK = 32
"""How many rows a block takes when they, and not the reduced axes, are contiguous in memory."""
WANTED_BLOCKS = 1024
LEAST_BLOCK_WORK = 8192


def _part_count(kernel: Kernel) -> int:
    blocks = volume(kernel.rows)
    if kernel.loads:
        offset = max(kernel.loads, key=bytes_touched).offset
        contiguous = [axis for axis in kernel.rows if offset.stride(axis) == 1]
        blocks //= min(volume(contiguous), ROWS_PER_BLOCK)
    work = volume(kernel.axes) // blocks
    starved = (blocks < 64 and work > 2**16) or (blocks < 256 and work > 2**20)
    return min(WANTED_BLOCKS // blocks, work // LEAST_BLOCK_WORK) if starved else 1


def split_rows(kernel: Kernel) -> list[Kernel]:
    """Takes a kernel that has not been joined to another."""
    if kernel.kind is not Kind.REDUCTION or (count := _part_count(kernel)) < 2:
        return [kernel]
    (reduction,) = kernel.every(Reduction)
    length = volume(kernel.reduced)
    within = Axis(1 << (-(-length // count) - 1).bit_length())
    part = Axis(-(-length // within.extent))
    along = position([part, within])
    ragged = needed([Bound(along, length)])

    def guard(scalar: Scalar) -> Scalar:
        if isinstance(scalar, Load) and part in scalar.axes:
            return load(scalar.buffer, scalar.offset, scalar.guard + ragged)
        return scalar

    mapping = dict(zip(kernel.reduced, unflatten(along, [axis.extent for axis in kernel.reduced])))
    dtype, combine = reduction.dtype, reduction.combine
    element = Change(mapping, guard).scalar(reduction.operand)
    element = apply(Fn.SELECT, inside(ragged), element, literal(combine.identity(dtype), dtype))
    partials = Buffer(TensorType(dtype, (part.extent * volume(kernel.rows),)))
    offset = position([part, *kernel.rows])
    store = Store(partials, offset, Reduction(dtype, combine, element, frozenset([within])))
    first = make_kernel([part, *kernel.rows], [within], [store], kernel.origins)

    total = Reduction(dtype, combine, load(partials, offset), frozenset([part]))
    stores = kernel.swapped(lambda scalar: total if scalar is reduction else scalar).stores
    second = make_kernel(kernel.rows, [part], stores, kernel.origins)
    return [first, second.substituted({axis: Axis(axis.extent).index for axis in second.axes})]
