"""The routines of linear algebra, on a batch of matrices.

Libraries keep a matrix by its columns. So where the two orders differ in more than a flag, a routine takes or
gives the transpose, and the view that undoes it fuses with its neighbours.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfbridge.ir.routines import Routine
from tfbridge.ir.types import COMPLEX, Array, DType, TensorType, component


def _lapack(name: str, x: Array) -> Any:
    import scipy.linalg  # Slow to import, and the GPU path seldom needs it.

    return scipy.linalg.get_lapack_funcs(name, dtype=x.dtype)


@dataclass(frozen=True)
class MatrixRoutine(Routine):
    """Its first operand is [batch, rows, columns]."""

    dtype: DType
    batch: int
    rows: int
    columns: int

    @property
    def diagonal(self) -> int:
        return min(self.rows, self.columns)

    @property
    def operand_types(self) -> list[TensorType]:
        return [self._each(self.rows, self.columns)]

    @property
    def operations(self) -> int:
        return self._work(self.rows, self.columns, self.diagonal)

    def _work(self, *factors: int) -> int:
        return self.batch * math.prod(factors) * (4 if self.dtype in COMPLEX else 1)

    def _each(self, *shape: int) -> TensorType:
        return TensorType(self.dtype, (self.batch, *shape))

    def _reals(self, *shape: int) -> TensorType:
        return TensorType(component(self.dtype), (self.batch, *shape))


@dataclass(frozen=True)
class Cholesky(MatrixRoutine):
    """Reads the lower triangle. Gives the factor in a lower triangle, and zero if it is positive definite.

    The upper triangle is unspecified, and so is all of a factor that does not exist.
    """

    @property
    def part_types(self) -> list[TensorType]:
        return [*self.operand_types, self._reals()]

    def parts(self, *operands: Array) -> Sequence[Array]:
        factorize = _lapack("potrf", operands[0])
        return [np.array(part) for part in zip(*(factorize(x, lower=True) for x in operands[0]))]


@dataclass(frozen=True)
class LowerUpper(MatrixRoutine):
    """Elimination with exchanges of rows, of a square matrix that is given transposed.

    Gives both factors in one matrix, transposed; the row that each step exchanged its own with; and the row
    of the matrix that each row of the factors stands for. After a pivot of zero the factors are unspecified.
    """

    @property
    def part_types(self) -> list[TensorType]:
        return [*self.operand_types, self._reals(self.rows), self._reals(self.rows)]

    def parts(self, *operands: Array) -> Sequence[Array]:
        factorize = _lapack("getrf", operands[0])
        factors, swaps, _ = map(np.array, zip(*(factorize(x.T) for x in operands[0])))
        order, each = np.tile(np.arange(self.rows), (self.batch, 1)), np.arange(self.batch)
        for row, other in enumerate(swaps.T):
            order[:, row], order[each, other] = order[each, other], order[:, row].copy()
        return factors.mT, swaps, order


@dataclass(frozen=True)
class TriangularSolve(MatrixRoutine):
    """Solves for right-hand sides of [batch, rows, columns], the second operand. Reads one triangle."""

    lower: bool
    adjoint: bool = False
    unit_diagonal: bool = False

    @property
    def operand_types(self) -> list[TensorType]:
        return [self._each(self.rows, self.rows), *self.part_types]

    @property
    def part_types(self) -> list[TensorType]:
        return [self._each(self.rows, self.columns)]

    @property
    def operations(self) -> int:
        return self._work(self.rows, self.rows, self.columns)

    def parts(self, *operands: Array) -> Sequence[Array]:
        import scipy.linalg

        solve = scipy.linalg.get_blas_funcs("trsm", dtype=self.dtype)
        flags = {"lower": self.lower, "trans_a": 2 * self.adjoint, "diag": self.unit_diagonal}
        return [np.array([solve(1, matrix, sides, **flags) for matrix, sides in zip(*operands)])]


@dataclass(frozen=True)
class Householder(MatrixRoutine):
    """The QR decomposition of a matrix that is given transposed.

    Gives R with the reflections' vectors below its diagonal, transposed, and the reflections' scales.
    """

    @property
    def part_types(self) -> list[TensorType]:
        return [*self.operand_types, self._each(self.diagonal)]

    def parts(self, *operands: Array) -> Sequence[Array]:
        return np.linalg.qr(operands[0].mT, "raw")


@dataclass(frozen=True)
class Eigensystem(MatrixRoutine):
    """Reads the lower triangle of a finite Hermitian matrix.

    Gives the rising eigenvalues, and with `vectors` the adjoint of the matrix of eigenvectors.
    """

    vectors: bool

    @property
    def part_types(self) -> list[TensorType]:
        return [self._reals(self.rows), *self.operand_types * self.vectors]

    @property
    def operations(self) -> int:
        return 10 * super().operations

    def parts(self, *operands: Array) -> Sequence[Array]:
        if not self.vectors:
            return [np.linalg.eigvalsh(operands[0])]
        values, vectors = np.linalg.eigh(operands[0])
        return values, vectors.mT.conj()


@dataclass(frozen=True)
class SingularValues(MatrixRoutine):
    """Gives the falling singular values of a finite matrix, and with `vectors` the adjoints of U and V."""

    vectors: bool
    full: bool
    """Whether U and V are square."""

    @property
    def part_types(self) -> list[TensorType]:
        bases = [self._each(size if self.full else self.diagonal, size) for size in (self.rows, self.columns)]
        return [self._reals(self.diagonal), *bases * self.vectors]

    @property
    def operations(self) -> int:
        return 20 * super().operations

    def parts(self, *operands: Array) -> Sequence[Array]:
        if not self.vectors:
            return [np.linalg.svd(operands[0], compute_uv=False)]
        left, values, right = np.linalg.svd(operands[0], self.full)
        return values, left.mT.conj(), right
