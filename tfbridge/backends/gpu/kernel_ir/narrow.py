"""Contractions with narrow operands: two of eight bits, or weights that are fields of packed words."""

import itertools
from dataclasses import dataclass

from tfbridge.backends.gpu.kernel_ir.kernel import Kernel
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Apply,
    Change,
    Contraction,
    Load,
    postorder,
)
from tfbridge.ir import Pointwise, TensorType
from tfbridge.ir.index import Axis, Index
from tfbridge.ir.types import EIGHT_BITS, F32


@dataclass(frozen=True)
class Field(Pointwise):
    """(word, number, zero) -> that field of the word, less zero, in float32. Only kernels have this op."""

    bits: int

    def infer(self, word: TensorType, number: TensorType, zero: TensorType) -> TensorType:
        return TensorType(F32, word.shape)


@dataclass(frozen=True)
class Packing:
    """The axes of a kernel whose contraction's y is made of a Field."""

    rows: list[Axis]
    columns: list[Axis]
    blocks: list[Axis]
    word: list[Axis]
    """The axis along which words are neighbours, unless a column has only one."""
    fields: list[Axis]

    def each_field(self) -> list[Change]:
        points = itertools.product(*(range(axis.extent) for axis in self.fields))
        return [Change({axis: Index({}, at) for axis, at in zip(self.fields, point)}) for point in points]


def _words(contraction: Contraction) -> Load | None:
    fields = (x for x in postorder([contraction.y]) if isinstance(x, Apply) and isinstance(x.op, Field))
    return next((x.arguments[0] for x in fields if isinstance(x.arguments[0], Load)), None)


def packing_of(kernel: Kernel) -> Packing | None:
    (contraction,) = kernel.every(Contraction)
    if not (words := _words(contraction)):
        return None
    summed = (axis for axis in kernel.reduced if axis in contraction.over & words.axes)
    depth = sorted(summed, key=lambda axis: -words.offset.stride(axis))
    return Packing(
        rows=[axis for axis in kernel.rows if axis not in words.axes],
        columns=[axis for axis in kernel.rows if axis in words.axes],
        blocks=depth[:-1],
        word=depth[-1:],
        fields=[axis for axis in kernel.reduced if axis not in words.axes],
    )


def is_narrow(kernel: Kernel) -> bool:
    return any(each.x.dtype in EIGHT_BITS or _words(each) for each in kernel.every(Contraction))
