"""Fourier transforms and linear algebra."""

import numpy as np

from test.fuzz.generators.registry import generates
from tfbridge.ir.types import C64, C128, COMPLEX, F32, F64, I32, I64, component


def _axis_count(op):
    return int(op[-2]) if op.endswith("D") else 1


@generates("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", weight=0.5)
def complex_transform(g, op):
    g.emit(op, g.operand(least_rank=_axis_count(op), dtypes=COMPLEX))


@generates("RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D", weight=0.5)
def real_transform(g, op):
    count, inverse = _axis_count(op), op.startswith("I")
    x = g.operand(least_rank=count, dtypes=COMPLEX if inverse else {F32, F64})
    most = [*x.shape[-count:-1], 2 * x.shape[-1] - 1 if inverse else x.shape[-1]]
    lengths = g.ints([max(size - g.pick([0, 0, 1, 2]), 1) for size in most], I32)
    other = {"Treal": component(x.dtype)} if inverse else {"Tcomplex": C64 if x.dtype == F32 else C128}
    g.emit(op, x, lengths, **other)


def _square(g, diagonal=0):
    """With a large `diagonal`, they are well conditioned and positive definite."""
    batch, size = g.pick([(), (), (1,), (3,), (2, 2), (0,)]), g.pick([0, 1, 2, 2, 3, 3, 4, 5])
    x = g.like(g.dtype(), (*batch, size, size))
    return g.emit("AddV2", x, g.constant(diagonal * np.eye(size), x.dtype)) if diagonal else x


def _emit_without_bases(g, op, x, **attrs):
    """A basis has free signs, so only what follows from it alone may become a result."""
    before = len(g.pool)
    values, *bases = g.emit(op, x, **attrs)
    del g.pool[before + 1 :]
    return values, bases


def _product(g, x, y, **adjoints):
    return g.emit("BatchMatMulV2", x, y, **adjoints)


@generates("Cholesky MatrixDeterminant LogMatrixDeterminant")
def square(g, op):
    g.emit(op, _square(g, 9 if op == "Cholesky" else g.pick([0, 5])))


@generates("Lu")
def lower_upper(g, op):
    g.emit(op, _square(g, g.pick([0, 9])), output_idx_type=g.pick([I32, I64]))


@generates("MatrixInverse")
def inverse(g, op):
    g.emit(op, _square(g, g.pick([0, 5, 9])), **g.flags("adjoint"))


@generates("MatrixSolve MatrixTriangularSolve")
def solve(g, op):
    x, is_triangular = _square(g, g.pick([0, 5, 9])), "Triangular" in op
    batch = g.broadcast_shape(x.shape[:-2]) if is_triangular else x.shape[:-2]
    sides = g.like(x.dtype, (*batch, x.shape[-1], min(g.size(), 4)))
    g.emit(op, x, sides, **g.flags("adjoint", *["lower"] * is_triangular))


@generates("Qr")
def qr(g, op):
    g.emit(op, g.operand(least_rank=2), **g.flags("full_matrices"))


@generates("Svd SelfAdjointEigV2")
def spectrum(g, op):
    x = g.operand(least_rank=2) if op == "Svd" else _square(g)
    with_bases = g.chance(0.6)
    values, bases = _emit_without_bases(
        g, op, x, **{"compute_uv" if op == "Svd" else "compute_v": with_bases}
    )
    if with_bases:
        before = len(g.pool)
        scaled = g.emit("Mul", bases[0], g.emit("ExpandDims", values, g.constant(-2, I32)))
        del g.pool[before:]
        _product(g, scaled, bases[-1], adj_y=True)


@generates("Cross")
def cross(g, op):
    x = g.like(g.dtype(), (*g.shape(g.between(0, 2)), 3))
    g.emit(op, x, g.like(x.dtype, x.shape))


@generates("Diag DiagPart")
def diagonal(g, op):
    half = tuple(min(size, 4) for size in g.shape(g.between(1, 2)))
    g.emit(op, g.like(g.dtype(), half if op == "Diag" else half * 2))


@generates("MatrixSetDiagV3")
def set_diagonal(g, op):
    x = g.operand(least_rank=2)
    rows, columns = x.shape[-2:]
    lower, upper = sorted(g.between(min(1 - rows, 0), max(columns - 1, 0)) for _ in "lu")
    longest = max(min(rows + min(upper, 0), columns - max(lower, 0)), 0)
    diagonals = g.like(x.dtype, (*x.shape[:-2], *[upper - lower + 1] * (lower < upper), longest))
    align = g.pick(["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"])
    g.emit(op, x, diagonals, g.ints([lower, upper], I32), align=align)
