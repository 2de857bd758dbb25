"""Solves, determinants and decompositions. One with a choice is checked by what it reconstructs."""

import numpy as np
import pytest

from test.support.numbers import Random, draw, f32, f64
from test.support.oracle import check, check_error, tf
from test.translate.helpers import INF, NAN, check_dtypes, raw
from tfbridge.ir.types import C64, C128, F16, F32, F64

DTYPES = [F32, F64, C64, C128]
BATCHES = [(), (2, 3)]
SINGULAR = np.float32([[[1, 0], [0, 1]], [[1, 2], [2, 4]]])


def regular(*shape):
    """Well conditioned, with the large elements off the diagonal so that rows must be exchanged."""

    def drawn(dtype):
        (noise,) = draw([Random(dtype, shape)])
        return (noise / shape[-1] ** 0.5 + 4 * np.roll(np.eye(shape[-1]), 1, 0)).astype(dtype)

    return drawn


def definite(*shape):
    """In its lower triangle. The upper one must not be read."""

    def drawn(dtype):
        x = regular(*shape)(dtype)
        x = x @ x.mT.conj()
        return np.where(np.tri(shape[-1], dtype=bool), (x + x.mT.conj()) / 2, NAN).astype(dtype)

    return drawn


def product(x, y, **adjoints):
    return tf.matmul(x, y, **adjoints)


@pytest.mark.parametrize("batch", BATCHES, ids=str)
def test_cholesky(batch):
    check_dtypes("Cholesky", raw.Cholesky, definite(*batch, 5, 5))


def test_a_matrix_without_a_factor_gives_nan_in_its_lower_triangle():
    """Above it TensorFlow leaves the memory as it finds it."""
    matrices = np.float32([[[4, 0], [2, 2]], [[1, 2], [2, 1]], [[NAN, 0], [0, 1]]])
    for x in matrices, matrices[1]:
        check(raw.Cholesky, x, reference=lambda x: tf.linalg.band_part(raw.Cholesky(x), -1, 0))


@pytest.mark.parametrize(
    ("matrices", "sides"), [((), ()), ((3,), (3,)), ((1,), (2, 3)), ((2, 1), (3,))], ids=str
)
def test_triangular_solve(matrices, sides):
    def each(matrix, rhs):
        matrix += 6 * tf.eye(4, dtype=matrix.dtype)
        return [raw.MatrixTriangularSolve(matrix, rhs, bool(n & 1), bool(n & 2)) for n in range(4)]

    check_dtypes([F32, C128], each, (*matrices, 4, 4), (*sides, 4, 3))


@pytest.mark.parametrize("batch", BATCHES, ids=str)
def test_elimination(batch):
    def each(matrix, rhs):
        solved = [
            (raw.MatrixSolve(matrix, rhs, flag), raw.MatrixInverse(matrix, flag)) for flag in (False, True)
        ]
        return (
            solved,
            raw.MatrixDeterminant(matrix),
            raw.LogMatrixDeterminant(matrix),
            raw.Lu(matrix, tf.int64),
        )

    check_dtypes(DTYPES, each, regular(*batch, 4, 4), (*batch, 4, 2))


def test_a_singular_matrix_has_a_determinant_of_zero():
    matrices = np.float32([[[1, 2, 3], [2, 4, 6], [0, 0, 1]], np.zeros((3, 3)), np.eye(3)[::-1]])
    for x in matrices, matrices[0]:
        check(lambda x: [raw.MatrixDeterminant(x), raw.LogMatrixDeterminant(x)], x)


@pytest.mark.parametrize("op", ["MatrixInverse", "MatrixSolve", "Lu"])
def test_a_singular_matrix_is_an_error(op):
    inputs = [SINGULAR] * (1 + (op == "MatrixSolve"))
    check_error(raw[op], *inputs, match=[op, "not invertible", "matrix 1 is singular"])


@pytest.mark.parametrize(("shape", "dtypes"), [((5, 3), [F32, C128]), ((2, 3, 5), [F64, C64])], ids=str)
def test_qr(shape, dtypes):
    def each(x):
        results = [raw.Qr(x, full) for full in (False, True)]
        return [(product(q, r), product(q, q, adjoint_a=True), tf.abs(r)) for q, r in results]

    check_dtypes(dtypes, each, shape)


def test_qr_has_tensorflows_signs_and_takes_a_deficient_matrix():
    check(
        lambda *inputs: [raw.Qr(x) for x in inputs],
        f32[4, 3],
        f64[2, 4, 3],
        np.float32([[0, 1], [0, 2], [0, 2]]),
    )


def test_float16_is_computed_in_float32():
    check(lambda x: [raw.MatrixInverse(x), raw.Qr(x)], regular(3, 3)(F16))


@pytest.mark.parametrize(
    ("shape", "dtypes"), [((5, 3), [F32, C128]), ((2, 3, 5), [F64, C64]), ((2, 2, 33), [F32])], ids=str
)
def test_svd(shape, dtypes):
    def each(x):
        results = [raw.Svd(x, False).s]
        for s, u, v in (raw.Svd(x, True, full) for full in (False, True)):
            rebuilt = product(u[..., : s.shape[-1]] * s[..., None, :], v[..., : s.shape[-1]], adjoint_b=True)
            results += [s, rebuilt, product(u, u, adjoint_a=True), product(v, v, adjoint_a=True)]
        return results

    check_dtypes(dtypes, each, shape)


@pytest.mark.parametrize("size", [3, 34])
def test_svd_of_deficient_zero_and_extreme_matrices(size):
    def each(*inputs):
        results = [raw.Svd(x) for x in inputs]
        return [(s, product(u * s, v, adjoint_b=True), product(u, u, adjoint_a=True)) for s, u, v in results]

    ones = np.ones((size, size), F32)
    check(each, ones, 0 * ones, 1e30 * regular(size, size)(F32))


def test_svd_of_a_matrix_that_is_not_finite_is_nan():
    check(raw.Svd, np.float32([[[1, INF], [0, 1]], [[NAN, 0], [0, 1]]]))
    check(lambda x: raw.Svd(x, False).s, np.float32([[[1, NAN], [0, 1]], [[3, 0], [0, 1]]]))


@pytest.mark.parametrize("batch", BATCHES, ids=str)
def test_eigensystem(batch):
    def each(x):
        e, v = raw.SelfAdjointEigV2(x)
        rebuilt = product(v * e[..., None, :], v, adjoint_b=True)
        return e, rebuilt, product(v, v, adjoint_a=True), raw.SelfAdjointEigV2(x, False).e

    check_dtypes(DTYPES, each, definite(*batch, 5, 5))


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0, 0), (1, 1)], ids=str)
def test_matrices_without_elements_or_with_one(shape):
    ops = "Cholesky MatrixInverse MatrixDeterminant LogMatrixDeterminant Lu Qr Svd SelfAdjointEigV2".split()  # noqa: SIM905

    def each(x):
        return [raw[op](x) for op in ops], raw.MatrixSolve(x, x), raw.MatrixTriangularSolve(x, x)

    check(each, np.full(shape, 4, F32))


def test_the_full_bases_of_an_empty_matrix_are_identities():
    check(lambda x: [raw.Qr(x, True), raw.Svd(x, True, True)], f32[2, 0])


@pytest.mark.parametrize("k", [0, 2, [-1, 1], [-2, -1]], ids=str)
def test_set_diagonal(k):
    def each(x, y):
        aligns = "LEFT_RIGHT", "RIGHT_LEFT"
        return [tf.linalg.set_diag(x, tf.linalg.diag_part(y, k=k, align=a), k=k, align=a) for a in aligns]

    check_dtypes("MatrixSetDiagV3" if k == 0 else [F32], each, (2, 3, 4), (2, 3, 4), tolerance=0)


def test_diag_and_its_part():
    check_dtypes("Diag", lambda x, y: [raw.Diag(x), raw.DiagPart(y)], (2, 3), (2, 3, 2, 3), tolerance=0)


def test_cross():
    check_dtypes("Cross", raw.Cross, (2, 4, 3), (2, 4, 3))


@pytest.mark.parametrize(
    ("op", "inputs", "texts"),
    [
        ("Cholesky", [f32[2, 3]], ["square", "2 vs 3"]),
        ("MatrixDeterminant", [f32[3]], ["at least rank 2"]),
        ("Svd", [f32[3]], ["at least rank 2"]),
        ("Qr", [f32[3]], ["at least rank 2"]),
        ("MatrixSolve", [f32[3, 3], f32[2, 3]], ["rows", "3 vs 2"]),
        ("MatrixSolve", [f32[2, 3, 3], f32[1, 3, 3]], ["batch", "2 vs 1"]),
        ("MatrixTriangularSolve", [f32[2, 3, 3], f32[4, 3, 1]], ["batch", "2 vs 4"]),
        ("SelfAdjointEigV2", [np.float32([[1, 0], [NAN, 1]])], ["not finite"]),
        ("MatrixSetDiagV3", [f32[3, 4], f32[4], np.int32(0)], ["shape [3]", "has [4]"]),
        ("Diag", [f32[()]], ["at least rank 1"]),
        ("DiagPart", [f32[2, 3]], ["dimensions 0 and 1", "2 vs 3"]),
        ("DiagPart", [f32[2]], ["even rank"]),
        ("Cross", [f32[2, 3], f32[3]], ["same shape"]),
    ],
)
def test_errors(op, inputs, texts):
    check_error(raw[op], *inputs, match=[op, *texts])


@pytest.mark.parametrize("op", ["solve", "eigh", "fft"])
def test_a_routine_in_a_loop_whose_count_is_data(op):
    def turn(count, x):
        matrix = product(x, x, adjoint_b=True) + 3 * tf.eye(4, dtype=x.dtype)
        if op == "solve":
            return count - 1, x + tf.linalg.cholesky_solve(
                tf.linalg.cholesky(matrix), tf.linalg.solve(matrix, x)
            )
        return count - 1, x + (1 / tf.linalg.eigvalsh(matrix)[:, None] if op == "eigh" else raw.IFFT(x))

    def looped(x, counts):
        return tf.while_loop(lambda count, _: count > 0, turn, [tf.argmax(counts), x])[1]

    check(looped, Random(C64, (2, 4, 4)), np.arange(7, dtype=F32))
