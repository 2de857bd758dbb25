"""Linear algebra through cuSOLVER and cuBLAS. They think in columns, so they see each matrix transposed."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from nvmath.bindings import cublas, cusolver
from nvmath.bindings import cusolverDn as dense

from tfbridge.backends.gpu.devices.cuda.driver import check
from tfbridge.backends.gpu.kernel_ir.calls import Algebra
from tfbridge.errors import BackendError
from tfbridge.ir import (
    Cholesky,
    Eigensystem,
    Householder,
    LowerUpper,
    SingularValues,
    TensorType,
    TriangularSolve,
)
from tfbridge.ir.types import C64, C128, COMPLEX, F32, F64, I32, component

LETTERS = {F32: "s", F64: "d", C64: "c", C128: "z"}
DATA_TYPES = {F32: 0, F64: 1, C64: 4, C128: 5}
"""CUDA's cudaDataType."""
LOWER, UPPER = cublas.FillMode.LOWER, cublas.FillMode.UPPER
BLAS_WORKSPACE_BYTES = 4 << 20


class Solver:
    def __init__(self) -> None:
        self.handle, self.blas = dense.create(), cublas.create()
        self.options, self.jacobi = dense.create_params(), dense.create_gesvdj_info()

    def version(self) -> str:
        return ".".join(str(cusolver.get_property(part)) for part in range(3))

    def starter(self, call: Algebra) -> "_Call":
        return _CALLS[type(call.routine)](self, call)


class _Call:
    """Takes the pointers that Algebra lists, and then the workspace."""

    workspace_bytes = BLAS_WORKSPACE_BYTES
    waits_for_results = False
    """Whether the library reads results on the host as it goes, which no recording can hold."""

    def __init__(self, solver: Solver, call: Algebra) -> None:
        self.solver, self.batched = solver, call.batched
        self.routine: Any = call.routine
        self.types = call.computed.operand_types + call.computed.part_types
        self.rows, self.columns, self.batch = self.routine.rows, self.routine.columns, self.routine.batch
        self.letter = LETTERS[self.routine.dtype]
        self.prepare()

    def prepare(self) -> None:
        """Size the workspace."""

    def start(self, *addresses: int) -> None:
        raise NotImplementedError

    def __call__(self, addresses: Sequence[int], stream: Any) -> None:
        if self.waits_for_results and int(check(cu.cuStreamIsCapturing(stream))):
            raise BackendError(f"cuSOLVER cannot be recorded as it runs {self.routine}.")
        try:
            dense.set_stream(self.solver.handle, int(stream))
            cublas.set_stream(self.solver.blas, int(stream))
            cublas.set_workspace(self.solver.blas, addresses[-1], self.workspace_bytes)
            self.start(*addresses)
        except (cusolver.cuSOLVERError, cublas.cuBLASError) as error:
            raise BackendError(f"cuSOLVER or cuBLAS failed: {error}") from error

    def dense(self, name: str) -> Callable[..., Any]:
        return partial(getattr(dense, self.letter + name), self.solver.handle)

    def blas(self, name: str) -> Callable[..., Any]:
        return partial(getattr(cublas, self.letter + name), self.solver.blas)

    def reserve(self, elements: int) -> None:
        self.room = elements
        self.workspace_bytes = max(elements * self.routine.dtype.itemsize, BLAS_WORKSPACE_BYTES)

    def reserve_bytes(self, on_device: int, on_host: int) -> None:
        self.workspace_bytes = max(on_device, BLAS_WORKSPACE_BYTES)
        self._host = np.empty(on_host, np.uint8)

    def rooms(self, workspace: int) -> tuple[int, ...]:
        return workspace, self.workspace_bytes, self._host.ctypes.data, self._host.nbytes

    def each(self, addresses: Sequence[int], types: Sequence[TensorType]) -> Iterator[list[int]]:
        """The addresses for one matrix after another."""
        steps = [type.nbytes // self.batch for type in types]
        for number in range(self.batch):
            yield [address + number * step for address, step in zip(addresses, steps)]


class _Cholesky(_Call):
    def prepare(self) -> None:
        if not self.batched:
            self.reserve(self.dense("potrf_buffer_size")(UPPER, self.rows, 0, self.rows))

    def start(self, *addresses: int) -> None:
        size = self.rows
        if self.batched:
            _, statuses, table, _ = addresses
            self.dense("potrf_batched")(UPPER, size, table, size, statuses, self.batch)
            return
        for matrix, status in self.each(addresses, [self.types[0], TensorType(I32, (self.batch,))]):
            self.dense("potrf")(UPPER, size, matrix, size, addresses[-1], self.room, status)


class _LowerUpper(_Call):
    def prepare(self) -> None:
        if not self.batched:
            self.reserve(self.dense("getrf_buffer_size")(self.rows, self.rows, 0, self.rows))

    def start(self, *addresses: int) -> None:
        size, status = self.rows, addresses[2]
        if self.batched:
            self.blas("getrf_batched")(size, addresses[3], size, addresses[1], status, self.batch)
            return
        for matrix, pivots in self.each(addresses, [self.types[0], TensorType(I32, (self.batch, size))]):
            self.dense("getrf")(size, size, matrix, size, addresses[-1], pivots, status)


class _TriangularSolve(_Call):
    def prepare(self) -> None:
        routine = self.routine
        self._one = np.ones(1, routine.dtype)
        half = UPPER if routine.lower else LOWER
        diagonal = cublas.DiagType.UNIT if routine.unit_diagonal else cublas.DiagType.NON_UNIT
        turn = cublas.Operation.C if routine.adjoint else cublas.Operation.N
        sizes = self.columns, self.rows
        self._leading = cublas.SideMode.RIGHT, half, turn, diagonal, *sizes, self._one.ctypes.data
        # The call for a vector has the matrix on its left, and cannot conjugate it without turning it.
        is_vector = self.columns == 1 and not (routine.adjoint and routine.dtype in COMPLEX)
        vector_turn = cublas.Operation.N if routine.adjoint else cublas.Operation.T
        self._for_vector = (half, vector_turn, diagonal, self.rows) if is_vector else ()

    def start(self, *addresses: int) -> None:
        if self.batched:
            matrices, sides = addresses[3:5]
            self.blas("trsm_batched")(*self._leading, matrices, self.rows, sides, self.columns, self.batch)
            return
        for matrix, sides in self.each(addresses, self.types[:2]):
            if self._for_vector:
                self.blas("trsv")(*self._for_vector, matrix, self.rows, sides, 1)
            else:
                self.blas("trsm")(*self._leading, matrix, self.rows, sides, self.columns)


class _Householder(_Call):
    def prepare(self) -> None:
        self._status = np.zeros(1, I32)
        if not self.batched:
            self.reserve(self.dense("geqrf_buffer_size")(self.columns, self.rows, 0, self.columns))

    def start(self, *addresses: int) -> None:
        sizes = self.columns, self.rows
        if self.batched:
            matrices, scales = addresses[3:5]
            status = self._status.ctypes.data
            self.blas("geqrf_batched")(*sizes, matrices, self.columns, scales, status, self.batch)
            return
        for matrix, scales in self.each(addresses, self.types[1:]):
            self.dense("geqrf")(*sizes, matrix, self.columns, scales, addresses[-1], self.room, addresses[2])


class _Eigensystem(_Call):
    waits_for_results = True

    def _arguments(self, matrices: int, values: int) -> tuple[Any, ...]:
        solver, dtype = self.solver, self.routine.dtype
        own, real = DATA_TYPES[dtype], DATA_TYPES[component(dtype)]
        mode = int(self.routine.vectors), UPPER
        return solver.handle, solver.options, *mode, self.rows, own, matrices, self.rows, real, values, own

    def prepare(self) -> None:
        self.reserve_bytes(*dense.xsyev_batched_buffer_size(*self._arguments(0, 0), self.batch))

    def start(self, *addresses: int) -> None:
        matrices, values, statuses, workspace = addresses
        dense.xsyev_batched(*self._arguments(matrices, values), *self.rooms(workspace), statuses, self.batch)


class _SingularValues(_Call):
    """By Jacobi's method. The quicker one by the polar decomposition perturbs a deficient matrix."""

    def _arguments(self, matrix: int, values: int, left: int, right: int) -> tuple[int, ...]:
        mode = [int(self.routine.vectors)] + ([] if self.batched else [int(not self.routine.full)])
        rows, columns = self.rows, self.columns
        return *mode, columns, rows, matrix, columns, values, right, columns, left, rows

    def prepare(self) -> None:
        self.waits_for_results = not self.batched
        self._name = "gesvdj_batched" if self.batched else "gesvdj"
        self._trailing = [self.solver.jacobi] + [self.batch] * self.batched
        self.reserve(self.dense(f"{self._name}_buffer_size")(*self._arguments(0, 0, 0, 0), *self._trailing))

    def start(self, *addresses: int) -> None:
        *tensors, statuses, workspace = addresses
        for each in [tensors] if self.batched else self.each(tensors, self.types):
            self.dense(self._name)(*self._arguments(*each), workspace, self.room, statuses, *self._trailing)


_CALLS: dict[type, type[_Call]] = {
    Cholesky: _Cholesky,
    LowerUpper: _LowerUpper,
    TriangularSolve: _TriangularSolve,
    Householder: _Householder,
    Eigensystem: _Eigensystem,
    SingularValues: _SingularValues,
}
