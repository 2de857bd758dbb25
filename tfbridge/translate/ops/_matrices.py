"""What solves and decompositions share. Between their checks and their results, the batch is one axis."""

import math

from tfbridge.ir import Builder, DType, Fn, TriangularSolve, Value
from tfbridge.ir.types import COMPLEX, F16, F32, F64
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._complex import conjugate
from tfbridge.translate.ops._numerics import widen
from tfbridge.translate.ops._shared import require_min_rank

SOLVED = COMPLEX | {F32, F64}
SOLVED_OR_HALF = SOLVED | {F16}


def require_square(name: str, x: Value) -> None:
    require_min_rank(name, x, 2)
    if x.shape[-2] != x.shape[-1]:
        raise Mismatch(
            f"{name} must hold square matrices, but its last dimensions are {x.shape[-2]} vs {x.shape[-1]}"
        )


def stacked(b: Builder, x: Value) -> Value:
    return widen(b, b.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:])))


def unstacked(b: Builder, x: Value, given: Value) -> Value:
    """With the batch axes of the op's operand."""
    return b.reshape(x, given.shape[:-2] + x.shape[1:])


def transposed(b: Builder, x: Value) -> Value:
    return b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def adjoint_of(b: Builder, x: Value) -> Value:
    return conjugate(b, transposed(b, x))


def where_row(b: Builder, relation: Fn, rows: int, columns: int) -> Value:
    """Where the row's number stands in this relation to the column's."""
    return b.apply(relation, b.iota((rows, columns), 0), b.iota((rows, columns), 1))


def identity(b: Builder, shape: tuple[int, ...], dtype: DType) -> Value:
    return b.broadcast(b.select(where_row(b, Fn.EQ, *shape[-2:]), b.constant(1, dtype), 0), shape)


def diagonal_of(b: Builder, x: Value) -> Value:
    batch, size, _ = x.shape
    return b.slice_axis(b.reshape(x, (batch, size * size)), 1, range(0, size * size, size + 1))


def solve_triangle(b: Builder, matrix: Value, sides: Value, **flags: bool) -> Value:
    batch, rows, columns = sides.shape
    return b.routine(TriangularSolve(sides.dtype, batch, rows, columns, **flags), matrix, sides)[0]
