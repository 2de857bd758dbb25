"""Runs a routine with cuFFT, cuSOLVER or cuBLAS, or small QR decompositions with a generated kernel.

The work that leads to an operand is done by the copy that the library needs of it, if it needs one.
"""

import math

from tfbridge.backends.gpu.candidates.loops import loop_offer
from tfbridge.backends.gpu.candidates.steps import Candidate, Step
from tfbridge.backends.gpu.codegen.batches import write_addresses, write_row_order
from tfbridge.backends.gpu.codegen.reflections import write_reflections
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.kernel_ir.calls import Algebra, Launch, Pointer, Transform
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store, make_kernel, position
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Computed, Load, axes_of, cast, load
from tfbridge.backends.gpu.target import Target
from tfbridge.ir import (
    Cholesky,
    Eigensystem,
    Fourier,
    Householder,
    LowerUpper,
    MatrixRoutine,
    SingularValues,
    TensorType,
    TriangularSolve,
)
from tfbridge.ir.index import Axis
from tfbridge.ir.routines import as_pairs
from tfbridge.ir.types import COMPLEX, I32, I64

ROWS_FOR_EACH_MATRIX = {Cholesky: 256, TriangularSolve: 256, LowerUpper: 64, Householder: 5}
"""A batched call gives each matrix little of the chip, so it loses if the matrices are few for their size."""
MOST_BATCHED_JACOBI = 32
REFLECTED_LENGTHS = range(25, 1025)
"""The lengths of the columns for which the libraries have no quick batched QR."""
REFLECTED_SIDE_FOR_EACH_MATRIX = 48
"""A block for each matrix ties with cuSOLVER at 2 matrices of side 128, 6 of 256, and 10 of 512."""


def routine_candidate(kernel: Kernel, target: Target) -> Candidate:
    return lambda numbers: _Steps(kernel, target, numbers).steps


def _is_batched(routine: MatrixRoutine) -> bool:
    if isinstance(routine, SingularValues):
        return max(routine.rows, routine.columns) <= MOST_BATCHED_JACOBI
    if isinstance(routine, Eigensystem):
        return True
    rows = math.cbrt(routine.rows * routine.columns * routine.diagonal)
    return routine.batch > 1 and rows <= ROWS_FOR_EACH_MATRIX[type(routine)] * routine.batch


def _is_reflected_in_blocks(routine: Householder) -> bool:
    is_enough = routine.rows * routine.columns <= (REFLECTED_SIDE_FOR_EACH_MATRIX * routine.batch) ** 2
    return routine.dtype not in COMPLEX and routine.columns in REFLECTED_LENGTHS and is_enough


def _temporary(type: TensorType) -> Pointer:
    return Pointer(Buffer(as_pairs(type)))


class _Steps:
    def __init__(self, kernel: Kernel, target: Target, numbers: Numbers) -> None:
        (self._computed,) = kernel.every(Computed)
        self._kernel, self._target, self._numbers = kernel, target, numbers
        routine = self._computed.routine
        self._parts = [Pointer(kernel.stores[0].buffer, start) for start in routine.part_starts[:-1]]
        self.steps: list[Step] = []
        if isinstance(routine, Fourier):
            operand = self._spoilable(0) if routine.real and routine.inverse else self._readable(0)
            self.steps.append(Launch(Transform(routine), (operand, *self._parts)))
        else:
            assert isinstance(routine, MatrixRoutine)
            self._algebra(routine)

    def _algebra(self, routine: MatrixRoutine) -> None:
        batched, parts = _is_batched(routine), self._parts
        statuses = _temporary(TensorType(I32, (routine.batch,)))

        def call(*pointers: Pointer, tabled: tuple[TensorType, ...] = ()) -> None:
            tables = [self._addresses(*each) for each in zip(pointers, tabled)] if batched else []
            self.steps.append(Launch(Algebra(routine, batched), (*pointers, statuses, *tables)))

        match routine:
            case Cholesky():
                call(self._spoilable(0, parts[0]), tabled=(*routine.operand_types,))
                self._copy(statuses, parts[1], routine.batch)
            case LowerUpper():
                pivots = _temporary(TensorType(I32, (routine.batch, routine.rows)))
                call(self._spoilable(0, parts[0]), pivots, tabled=(*routine.operand_types,))
                self.steps.append(write_row_order(pivots, *parts[1:]))
            case TriangularSolve():
                call(self._readable(0), self._spoilable(1, parts[0]), tabled=(*routine.operand_types,))
            case Householder() if _is_reflected_in_blocks(routine):
                self.steps.append(write_reflections(routine, self._spoilable(0, parts[0]), parts[1]))
            case Householder():
                call(self._spoilable(0, parts[0]), parts[1], tabled=(*routine.part_types,))
            case Eigensystem():
                call(self._spoilable(0, *parts[1:]), parts[0])
            case SingularValues():
                # The library writes both bases whatever is asked for, and a batched call all of them.
                types = Algebra(routine, batched).computed.part_types[1:]
                as_asked = types == routine.part_types[1:]
                bases = parts[1:] if as_asked else list(map(_temporary, types))
                call(self._spoilable(0), parts[0], *bases)
                for basis, part, type in zip([] if as_asked else bases, parts[1:], routine.part_types[1:]):
                    self._copy(basis, part, routine.batch, math.prod(as_pairs(type).shape[1:]))

    def _readable(self, number: int) -> Pointer:
        value, place = self._computed.arguments[number], self._computed.places[number]
        if isinstance(value, Load) and not value.guard and value.offset.terms == place.terms:
            pointer = Pointer(value.buffer, value.offset.constant)
            if pointer.aligned:
                return pointer
        home = _temporary(self._computed.routine.operand_types[number])
        self.steps.append(self._filling(number, home))
        return home

    def _spoilable(self, number: int, home: Pointer | None = None) -> Pointer:
        """Launched here: as a kernel of its own, the copy of a weight would be made only once."""
        home = home or _temporary(self._computed.routine.operand_types[number])
        default = next(iter(loop_offer(self._filling(number, home), self._target).values()))
        self.steps += default(self._numbers)
        return home

    def _filling(self, number: int, home: Pointer) -> Kernel:
        value, place = self._computed.arguments[number], self._computed.places[number]
        axes = sorted(axes_of([place]), key=place.stride, reverse=True)
        return make_kernel(axes, (), [Store(home.buffer, place + home.offset, value)], self._kernel.origins)

    def _copy(self, source: Pointer, home: Pointer, batch: int, kept: int = 1) -> None:
        """The first `kept` numbers of each of the source's matrices."""
        axes = matrix, number = Axis(batch), Axis(kept)
        value = load(source.buffer, matrix.index * (source.buffer.type.size // batch) + number.index)
        store = Store(home.buffer, position(axes) + home.offset, cast(value, home.buffer.type.dtype))
        self.steps.append(make_kernel(axes, (), [store], self._kernel.origins))

    def _addresses(self, first: Pointer, type: TensorType) -> Pointer:
        table = _temporary(TensorType(I64, type.shape[:1]))
        self.steps.append(write_addresses(first, type.nbytes // type.shape[0], table))
        return table
