"""The things that a device can launch. Each is a plain description; the memory it works on comes apart."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from tfbridge.backends.gpu.kernel_ir.code import Code
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.ir import Convolving, DType, Fourier, MatrixRoutine, Shape, SingularValues

ALIGNMENT = 16
"""Every buffer starts at a multiple of this many bytes."""


class Pointer(NamedTuple):
    buffer: Buffer
    offset: int = 0
    """In elements."""

    @property
    def byte_offset(self) -> int:
        return self.offset * self.buffer.type.dtype.itemsize

    @property
    def aligned(self) -> bool:
        return self.byte_offset % ALIGNMENT == 0


@dataclass(frozen=True)
class Generated:
    """A generated kernel. It takes the launch's pointers, then `numbers`."""

    code: Code
    blocks: int
    numbers: tuple[int, ...] = ()


class Matrices(NamedTuple):
    """Strides in elements."""

    batch: int
    row: int
    column: int


@dataclass(frozen=True)
class Gemm:
    """out = scale * x @ y + addend + bias, for pointers x, y, out and then those of the last two that it has.

    The columns of out are contiguous. The addend is laid out as out is, and the bias is one row.
    """

    dtype: DType
    tf32: bool
    sizes: tuple[int, int, int, int]
    """Batch, rows, columns, depth."""
    x: Matrices
    y: Matrices
    out: Matrices
    aligned: bool
    scale: float = 1.0
    addend: bool = False
    bias: bool = False
    gelu: bool = False
    """Whether GELU's form with tanh is applied last."""
    algorithm: int = 0
    """Which of the library's suggestions to take."""
    operands: DType | None = None
    """The float8 type of x and y, if they do not have `dtype`."""
    stored_scale: bool = False
    """Whether the pointer after out is that of a float32 number, by which `scale` is multiplied."""


@dataclass(frozen=True)
class Convolve:
    """out = relu(op(first, second) + bias + addend), for pointers in that order with out third.

    Filters, whether read or written, lie as [features, *taps, channels].
    """

    op: Convolving
    dtype: DType
    tf32: bool
    shapes: tuple[Shape, Shape]
    bias: bool = False
    addend: bool = False
    relu: bool = False
    algorithm: int = 0
    may_compile: bool = False
    """Whether cuDNN may compile a plan for these very sizes, which takes about a second."""


@dataclass(frozen=True)
class Attend:
    """out = softmax(scale * query @ key.T) @ value, for pointers in that order with out last.

    Each is [batch, heads, tokens, width]. Neighbouring heads of the query may share a head of the others.
    """

    dtype: DType
    shapes: tuple[Shape, ...]
    strides: tuple[Shape, ...]
    scale: float
    causal: bool
    may_compile = True


@dataclass(frozen=True)
class Transform:
    """For pointers to the operand and the result. The inverse of a real transform spoils its operand."""

    routine: Fourier


@dataclass(frozen=True)
class Algebra:
    """A routine as LAPACK has it: on matrices that it overwrites, with its other results after them.

    Then comes an int32 status for each matrix, and for a batched call that needs them, tables of addresses.
    """

    routine: MatrixRoutine
    batched: bool
    """Whether the library takes all matrices at once."""

    @property
    def computed(self) -> MatrixRoutine:
        """The routine whose results the library needs room for."""
        if isinstance(self.routine, SingularValues):
            return replace(self.routine, vectors=True, full=self.routine.full or self.batched)
        return self.routine


Call: TypeAlias = Generated | Gemm | Convolve | Attend | Transform | Algebra


def is_slow_to_load(call: Call) -> bool:
    """Whether a library compiles for it, in every process."""
    return isinstance(call, Convolve | Attend) and call.may_compile


@dataclass(frozen=True)
class Launch:
    call: Call
    pointers: tuple[Pointer, ...]
