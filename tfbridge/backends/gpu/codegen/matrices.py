"""Sees a product's axes as batch, rows, columns and depth."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfbridge.backends.gpu.codegen.contiguity import Group, by_stride
from tfbridge.backends.gpu.codegen.source import INDEX_LIMIT
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT
from tfbridge.backends.gpu.kernel_ir.kernel import Access, Kernel, bytes_touched, position
from tfbridge.backends.gpu.kernel_ir.scalars import Contraction, Load, Scalar
from tfbridge.ir.index import Axis


@dataclass(frozen=True)
class Roles:
    """x is [batch, rows, depth] and y is [batch, depth, columns]."""

    x: Scalar
    y: Scalar
    batch: Group
    rows: Group
    columns: Group
    depth: Group

    def swapped(self) -> "Roles":
        return Roles(self.y, self.x, self.batch, self.columns, self.rows, self.depth)


def innermost(access: Access) -> Axis | None:
    strides = {atom: abs(w) for atom, w in access.offset.terms.items() if isinstance(atom, Axis)}
    return min(strides, key=strides.__getitem__, default=None)


def ordered(kernel: Kernel, axes: Sequence[Axis]) -> Group:
    """The axes as laid out by the largest access that is contiguous along one of them."""
    spanning = [a for a in kernel.accesses if all(a.offset.stride(axis) for axis in axes)] or kernel.accesses
    return by_stride(axes, max(spanning, key=lambda a: (innermost(a) in axes, bytes_touched(a))).offset)


def roles(kernel: Kernel) -> Roles:
    """The operands are ordered so that the result is contiguous along columns, if either order gives that."""
    (contraction,) = kernel.every(Contraction)
    x, y = contraction.operands
    batch = [axis for axis in kernel.rows if axis in x.axes and axis in y.axes]
    rows = [axis for axis in kernel.rows if axis not in y.axes]
    columns = [axis for axis in kernel.rows if axis not in batch and axis not in rows]
    depth = [axis for axis in kernel.reduced if axis in contraction.over]
    found = Roles(x, y, *(ordered(kernel, axes) for axes in (batch, rows, columns, depth)))
    return found.swapped() if innermost(max(kernel.stores, key=bytes_touched)) in rows else found


def is_matrix(x: Scalar, free: Group, depth: Group) -> bool:
    """Whether an operand is one matrix in memory, with aligned rows or columns."""
    if not isinstance(x, Load) or x.guard or x.buffer.type.size >= INDEX_LIMIT:
        return False
    steps = [x.offset.stride(group[-1]) for group in (free, depth)]
    rebuilt = position(free) * steps[0] + position(depth) * steps[1] + x.offset.constant
    aligned = all(n * x.dtype.itemsize % ALIGNMENT == 0 for n in (max(steps), x.offset.constant))
    return rebuilt == x.offset and min(steps) == 1 and aligned
