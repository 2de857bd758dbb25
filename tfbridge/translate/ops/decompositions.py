"""Cholesky, QR, singular value and eigenvalue decompositions."""

import numpy as np

from tfbridge.ir import Builder, Cholesky, Combine, Eigensystem, Fn, Householder, SingularValues, Value
from tfbridge.ir.types import C128, COMPLEX, F64
from tfbridge.translate.driver import Translation
from tfbridge.translate.ops._complex import conjugate, magnitude, parts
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
    where_row,
)
from tfbridge.translate.ops._numerics import is_finite
from tfbridge.translate.ops._shared import require_min_rank
from tfbridge.translate.registry import translates


def _or_nan(b: Builder, valid: Value, x: Value) -> Value:
    """`valid` has one element for each matrix."""
    return b.select(b.reshape(valid, (valid.size,) + (1,) * (x.rank - 1)), x, np.nan)


def _finite(b: Builder, x: Value) -> Value:
    if x.dtype in COMPLEX:
        return b.apply(Fn.AND, *(is_finite(b, part) for part in parts(b, x)))
    return is_finite(b, x)


@translates("Cholesky", dtypes=SOLVED)
def cholesky(b: Builder, input: Value) -> Value:
    require_square("input", input)
    if not input.size:
        return input
    matrices, size = stacked(b, input), input.shape[-1]
    factor, status = b.routine(Cholesky(input.dtype, *matrices.shape), matrices)
    # Only some libraries count NaN as a failure. Any NaN reaches the last element.
    last = b.reshape(b.slice_axis(diagonal_of(b, factor), 1, range(size - 1, size)), status.shape)
    valid = b.apply(Fn.AND, b.apply(Fn.EQ, status, 0), b.apply(Fn.EQ, last, last))
    return unstacked(b, b.select(where_row(b, Fn.GE, size, size), _or_nan(b, valid, factor), 0), input)


@translates("Qr", dtypes=SOLVED_OR_HALF)
def qr(b: Builder, input: Value, *, full_matrices: bool) -> list[Value]:
    require_min_rank("input", input, 2)
    *batch, rows, columns = input.shape
    kept = rows if full_matrices else min(rows, columns)
    if not input.size:
        return [
            identity(b, (*batch, rows, kept), input.dtype),
            b.full((*batch, kept, columns), 0, input.dtype),
        ]
    by_columns = transposed(b, stacked(b, input))
    packed, scales = b.routine(Householder(by_columns.dtype, *by_columns.shape), by_columns)
    r = b.select(where_row(b, Fn.LE, kept, columns), b.slice_axis(transposed(b, packed), 1, range(kept)), 0)
    return [b.cast(unstacked(b, x, input), input.dtype) for x in (_reflected(b, packed, scales, kept), r)]


def _reflected(b: Builder, packed: Value, scales: Value, columns: int) -> Value:
    """The first columns of the product of all reflections, which is I - V T V* for a triangle T.

    No library builds it for a batch. It is computed in float64, which no `precision` rounds.
    """
    wide = C128 if packed.dtype in COMPLEX else F64
    (batch, count), rows = scales.shape, packed.shape[2]
    given = b.cast(b.slice_axis(packed, 1, range(count)), wide)
    vectors = b.select(where_row(b, Fn.LT, count, rows), given, identity(b, given.shape, wide))
    scales = b.reshape(b.cast(scales, wide), (batch, count, 1))
    overlaps = b.product(vectors, "bir", vectors, "bjr", "bij", (True, False))
    top = conjugate(b, b.slice_axis(vectors, 2, range(columns)))
    weights = solve_triangle(b, b.mul(scales, overlaps), b.mul(scales, top), lower=False, unit_diagonal=True)
    return b.sub(identity(b, (batch, rows, columns), wide), b.product(vectors, "bir", weights, "bic", "brc"))


@translates("Svd", dtypes=SOLVED)
def svd(b: Builder, input: Value, *, compute_uv: bool, full_matrices: bool) -> list[Value]:
    require_min_rank("input", input, 2)
    batch, sides = input.shape[:-2], input.shape[-2:]
    if input.size:
        matrices = stacked(b, input)
        largest = b.reduce(Combine.MAX, magnitude(b, matrices), [1, 2])
        valid = is_finite(b, largest)
        # The libraries get numbers near 1, and never NaN or a matrix of zeros.
        is_usual = b.apply(Fn.AND, valid, b.apply(Fn.GT, largest, 0))
        scaled = b.div(matrices, b.cast(largest, input.dtype))
        op = SingularValues(input.dtype, matrices.shape[0], sides[0], sides[1], compute_uv, full_matrices)
        values, *bases = b.routine(op, b.select(is_usual, scaled, identity(b, sides, input.dtype)))
        values = b.mul(values, b.reshape(largest, (largest.size, 1)))
        results = [values, *(adjoint_of(b, x) for x in bases)]
        values, *bases = (unstacked(b, _or_nan(b, valid, b.cast(x, input.dtype)), input) for x in results)
    else:
        values = b.full((*batch, min(sides)), 0, input.dtype)
        bases = [identity(b, (*batch, n, n if full_matrices else min(sides)), input.dtype) for n in sides]
    return [values, *(bases if compute_uv else [b.constant(0, input.dtype)] * 2)]


@translates("SelfAdjointEigV2", dtypes=SOLVED)
def self_adjoint_eigensystem(b: Translation, input: Value, *, compute_v: bool) -> list[Value]:
    require_square("input", input)
    values, vectors = b.full(input.shape[:-1], 0, input.dtype), input
    if input.size:
        matrices, size = stacked(b, input), input.shape[-1]
        lower = b.select(where_row(b, Fn.GE, size, size), matrices, 0)
        finite = _finite(b, lower)
        b.require(finite, "Self-adjoint eigen decomposition was not successful: the input is not finite")
        op = Eigensystem(input.dtype, matrices.shape[0], size, size, compute_v)
        found = b.routine(op, b.select(finite, lower, 0))
        values = unstacked(b, b.cast(found[0], input.dtype), input)
        if compute_v:
            vectors = unstacked(b, adjoint_of(b, found[1]), input)
    return [values, vectors if compute_v else b.constant(0, input.dtype)]
