"""Linear systems, inverses and determinants."""

import math
from typing import NamedTuple

import numpy as np

from tfbridge.ir import Builder, Combine, DType, Fn, LowerUpper, Value, broadcast_shapes
from tfbridge.ir.types import COMPLEX, I32, component
from tfbridge.translate.broadcasting import broadcast_conflict
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._complex import joined, magnitude, parts, product_along
from tfbridge.translate.ops._indices import take
from tfbridge.translate.ops._matrices import (
    SOLVED,
    SOLVED_OR_HALF,
    adjoint_of,
    diagonal_of,
    identity,
    require_square,
    solve_triangle,
    stacked,
    transposed,
    unstacked,
)
from tfbridge.translate.ops._shared import require_min_rank, require_same_shape
from tfbridge.translate.registry import translates


class _Elimination(NamedTuple):
    factors: Value
    swaps: Value
    order: Value
    pivots: Value


def _eliminate(b: Builder, matrices: Value) -> _Elimination:
    op = LowerUpper(matrices.dtype, *matrices.shape)
    factors, swaps, order = b.routine(op, transposed(b, matrices))
    return _Elimination(
        transposed(b, factors), b.cast(swaps, I32), b.cast(order, I32), diagonal_of(b, factors)
    )


def _is_singular(b: Builder, found: _Elimination) -> Value:
    return b.reduce(Combine.MAX, b.apply(Fn.EQ, found.pivots, 0), [1], keep_dims=False)


def _eliminate_invertible(b: Translation, matrices: Value) -> _Elimination:
    found = _eliminate(b, matrices)
    singular, batch = _is_singular(b, found), matrices.shape[0]
    first = b.reduce(Combine.MIN, b.select(singular, b.iota([batch], 0), batch), [0], keep_dims=False)
    b.require(b.apply(Fn.EQ, first, batch), "Input matrix is not invertible: matrix ", first, " is singular")
    return found


def _solve(b: Builder, found: _Elimination, ordered_sides: Value) -> Value:
    halfway = solve_triangle(b, found.factors, ordered_sides, lower=True, unit_diagonal=True)
    return solve_triangle(b, found.factors, halfway, lower=False)


def _require_system(matrix: Value, rhs: Value) -> None:
    require_square("matrix", matrix)
    require_min_rank("rhs", rhs, 2)
    if matrix.shape[-2] != rhs.shape[-2]:
        raise Mismatch(
            f"matrix and rhs must have equally many rows, but have {matrix.shape[-2]} vs {rhs.shape[-2]}"
        )


@translates("MatrixTriangularSolve", dtypes=SOLVED)
def triangular_solve(b: Builder, matrix: Value, rhs: Value, *, lower: bool, adjoint: bool) -> Value:
    _require_system(matrix, rhs)
    if conflict := broadcast_conflict(matrix.shape[:-2], rhs.shape[:-2]):
        sizes = matrix.shape[conflict[0]], rhs.shape[conflict[1]]
        raise Mismatch(
            f"the batch dimensions must be equal or 1, but are {sizes[0]} vs {sizes[1]}",
            {
                name: f"dimension {axis} is {size}"
                for name, axis, size in zip(("matrix", "rhs"), conflict, sizes)
            },
        )
    batch = broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
    rhs = b.broadcast(rhs, batch + rhs.shape[-2:])
    if not rhs.size:
        return rhs
    sides, flags = stacked(b, rhs), {"lower": lower, "adjoint": adjoint}
    if math.prod(matrix.shape[:-2]) > 1:
        matrices = b.broadcast(matrix, batch + matrix.shape[-2:])
        return unstacked(b, solve_triangle(b, matrices, sides, **flags), rhs)
    count, rows, columns = sides.shape
    abreast = b.reshape(b.transpose(sides, (1, 0, 2)), (1, rows, count * columns))
    solved = b.reshape(solve_triangle(b, matrix, abreast, **flags), (rows, count, columns))
    return unstacked(b, b.transpose(solved, (1, 0, 2)), rhs)


@translates("MatrixSolve", dtypes=SOLVED)
def solve(b: Translation, matrix: Value, rhs: Value, *, adjoint: bool) -> Value:
    _require_system(matrix, rhs)
    require_same_shape("the batch of matrix", matrix.shape[:-2], "that of rhs", rhs.shape[:-2])
    if not rhs.size:
        return rhs
    found = _eliminate_invertible(b, stacked(b, adjoint_of(b, matrix) if adjoint else matrix))
    return unstacked(b, _solve(b, found, take(b, stacked(b, rhs), found.order, 1, batch_dims=1)), rhs)


@translates("MatrixInverse", dtypes=SOLVED_OR_HALF)
def inverse(b: Translation, input: Value, *, adjoint: bool) -> Value:
    require_square("input", input)
    if not input.size:
        return input
    matrices = stacked(b, adjoint_of(b, input) if adjoint else input)
    found = _eliminate_invertible(b, matrices)
    ones = take(b, identity(b, matrices.shape, matrices.dtype), found.order, 1, batch_dims=1)
    return b.cast(unstacked(b, _solve(b, found, ones), input), input.dtype)


@translates("Lu", dtypes=SOLVED)
def lower_upper(b: Translation, input: Value, *, output_idx_type: DType) -> list[Value]:
    require_square("input", input)
    if not input.size:
        return [input, b.full(input.shape[:-1], 0, output_idx_type)]
    found = _eliminate_invertible(b, stacked(b, input))
    return [unstacked(b, x, input) for x in (found.factors, b.cast(found.order, output_idx_type))]


def _sign_and_logarithm(b: Builder, input: Value) -> tuple[Value, Value]:
    require_square("input", input)
    if not input.size:
        return b.full(input.shape[:-2], 1, input.dtype), b.full(input.shape[:-2], 0, component(input.dtype))
    found = _eliminate(b, stacked(b, input))
    sizes, singular = magnitude(b, found.pivots), _is_singular(b, found)
    if input.dtype in COMPLEX:
        signs = joined(b, *(b.div(part, sizes) for part in parts(b, found.pivots)))
    else:
        signs = b.select(
            b.apply(Fn.GT, found.pivots, 0), 1, b.select(b.apply(Fn.LT, found.pivots, 0), -1, sizes)
        )
    signs = b.select(b.apply(Fn.EQ, found.swaps, b.iota(signs.shape, 1)), signs, b.apply(Fn.NEG, signs))
    sign = b.select(singular, 0, product_along(b, signs, (1,), keep_dims=False))
    logarithm = b.reduce(Combine.SUM, b.apply(Fn.LOG, sizes), [1], keep_dims=False)
    return unstacked(b, sign, input), unstacked(b, b.select(singular, -np.inf, logarithm), input)


@translates("LogMatrixDeterminant", dtypes=SOLVED)
def log_determinant(b: Builder, input: Value) -> list[Value]:
    sign, logarithm = _sign_and_logarithm(b, input)
    return [sign, b.cast(logarithm, input.dtype)]


@translates("MatrixDeterminant", dtypes=SOLVED)
def determinant(b: Builder, input: Value) -> Value:
    """By logarithms, since the product of the pivots can leave the range on its way."""
    sign, logarithm = _sign_and_logarithm(b, input)
    return b.mul(sign, b.cast(b.apply(Fn.EXP, logarithm), input.dtype))
