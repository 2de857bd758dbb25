"""Runs a product with cuBLASLt: in place where its strides allow, through copies where they do not."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfbridge.backends.gpu.codegen.contiguity import Group, by_stride
from tfbridge.backends.gpu.codegen.matrices import Roles, innermost, roles
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT, Gemm, Launch, Matrices, Pointer
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store, bytes_touched, make_kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Load, Scalar
from tfbridge.backends.gpu.libraries.epilogue import Epilogue, epilogue_kernel, pointer_to, read_epilogue
from tfbridge.ir import DType, TensorType
from tfbridge.ir.index import Index

LARGEST_SIZE = 2**31 - 1


def _strides(offset: Index, groups: Sequence[Group]) -> Matrices | None:
    """The offset as a batch of matrices over three groups of axes, if cuBLASLt can address it."""
    steps = [offset.stride(group[-1]) if group else 0 for group in groups]
    rebuilt = sum((position(group) * step for group, step in zip(groups, steps)), Index({}, offset.constant))
    (_, rows, columns), (batch, row, column) = map(volume, groups), steps
    if rebuilt != offset or batch < 0:
        return None
    if (column == 1 or columns == 1) and (row >= columns or rows == 1):
        return Matrices(batch, max(row, columns), 1)
    if (row == 1 or rows == 1) and (column >= rows or columns == 1):
        return Matrices(batch, 1, max(column, rows))
    return None


def _is_aligned(strides: Matrices, pointer: Pointer) -> bool:
    itemsize = pointer.buffer.type.dtype.itemsize
    steps = strides.batch, max(strides.row, strides.column)
    return pointer.aligned and all(step * itemsize % ALIGNMENT == 0 for step in steps)


def _in_place(x: Scalar, groups: Sequence[Group], aligned: bool) -> Matrices | None:
    if not isinstance(x, Load) or x.guard or not (strides := _strides(x.offset, groups)):
        return None
    return strides if not aligned or _is_aligned(strides, pointer_to(x.buffer, x.offset)) else None


def _packed(dtype: DType, groups: Sequence[Group], transposed: bool) -> tuple[Buffer, Index, Matrices]:
    """A new batch of matrices with aligned rows, or aligned columns if `transposed`."""
    batch, outer, inner = (groups[0], groups[2], groups[1]) if transposed else groups
    quantum = ALIGNMENT // dtype.itemsize
    pitch = -(-volume(inner) // quantum) * quantum
    buffer = Buffer(TensorType(dtype, (volume(batch), volume(outer), pitch)))
    offset = position([*batch, *outer]) * pitch + position(inner)
    return buffer, offset, Matrices(volume(outer) * pitch, *((1, pitch) if transposed else (pitch, 1)))


@dataclass(frozen=True)
class _Ordering:
    """An order for the axes of each role, and which tensors that order lets the library reach in place."""

    roles: Roles
    x: Matrices | None
    y: Matrices | None
    out: tuple[Matrices, Epilogue] | None

    @property
    def copied_elements(self) -> int:
        r = self.roles
        sizes = volume(r.rows + r.depth), volume(r.depth + r.columns), volume(r.rows + r.columns)
        return sum(size for size, direct in zip(sizes, (self.x, self.y, self.out)) if not direct)


def _orderings(kernel: Kernel, aligned: bool) -> Iterator[_Ordering]:
    found, store = roles(kernel), max(kernel.stores, key=bytes_touched)
    offsets = [store.offset, *(x.offset for x in (found.x, found.y) if isinstance(x, Load))]
    groups = found.batch, found.rows, found.columns, found.depth
    orders = [dict.fromkeys([group, *(by_stride(group, offset) for offset in offsets)]) for group in groups]
    for batch, rows, columns, depth in itertools.product(*orders):
        out = None
        strides = _strides(store.offset, (batch, rows, columns))
        epilogue = read_epilogue(kernel, position(columns)) if strides and strides.column == 1 else None
        # cuBLASLt does not promise that its ReLU keeps NaN.
        if strides and epilogue and not epilogue.relu and (not aligned or _is_aligned(strides, epilogue.out)):
            out = strides, epilogue
        x, y = (
            _in_place(found.x, (batch, rows, depth), aligned),
            _in_place(found.y, (batch, depth, columns), aligned),
        )
        yield _Ordering(Roles(found.x, found.y, batch, rows, columns, depth), x, y, out)


def fits_library(found: Roles) -> bool:
    return max(map(volume, (found.batch, found.rows, found.columns, found.depth))) <= LARGEST_SIZE


def gemm_steps(kernel: Kernel, tf32: bool, aligned: bool, algorithm: int) -> list[Kernel | Launch]:
    """With `aligned`, tensors that the fastest algorithms cannot reach are copied too."""
    chosen = min(_orderings(kernel, aligned), key=lambda ordering: ordering.copied_elements)
    r, dtype = chosen.roles, chosen.roles.x.dtype
    copies: list[Kernel] = []

    def operand(x: Scalar, strides: Matrices | None, free: Group, left: bool) -> tuple[Pointer, Matrices]:
        if strides and isinstance(x, Load):
            return pointer_to(x.buffer, x.offset), strides
        # TF32 is fastest when depth is contiguous. Otherwise the cheapest copy keeps the contiguous axis.
        along_depth = tf32 or not (isinstance(x, Load) and innermost(x) in free)
        groups = (r.batch, free, r.depth) if left else (r.batch, r.depth, free)
        buffer, offset, strides = _packed(dtype, groups, transposed=along_depth != left)
        copies.append(make_kernel(itertools.chain(*groups), (), [Store(buffer, offset, x)], kernel.origins))
        return Pointer(buffer), strides

    x, x_strides = operand(r.x, chosen.x, r.rows, left=True)
    y, y_strides = operand(r.y, chosen.y, r.columns, left=False)
    afterwards = []
    if chosen.out:
        out_strides, epilogue = chosen.out
    else:
        buffer, offset, out_strides = _packed(dtype, (r.batch, r.rows, r.columns), transposed=False)
        epilogue = Epilogue(Pointer(buffer))
        afterwards.append(epilogue_kernel(kernel, buffer, offset))
    pointers = x, y, *epilogue.pointers
    sizes = volume(r.batch), volume(r.rows), volume(r.columns), volume(r.depth)
    gemm = Gemm(dtype, tf32, sizes, x_strides, y_strides, out_strides, all(p.aligned for p in pointers))
    gemm = replace(
        gemm,
        scale=epilogue.scale,
        bias=bool(epilogue.bias),
        addend=bool(epilogue.addend),
        gelu=epilogue.gelu,
        algorithm=algorithm,
    )
    return [*copies, Launch(gemm, pointers), *afterwards]
