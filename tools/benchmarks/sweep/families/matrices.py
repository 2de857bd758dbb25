"""Solves and decompositions, of many small matrices and of a few large ones, and ops on diagonals."""

from typing import Any

from tools.benchmarks.sweep.case import F32, F64, Case, Input, Shape, Spelling, named
from tools.benchmarks.sweep.drawing import Draw, draws

SHIFT = 4
"""Added to the diagonal of small random numbers, it makes a matrix well conditioned and positive definite."""


def _shape(d: Draw, effort: int = 1) -> Shape:
    """With more `effort` for each element, there are fewer."""
    size, batch = d.in_turn(
        (d.size(4, 8, 16), d.size(4096, 10000, 16384) // effort),
        (d.size(48, 64, 128), d.size(64, 100, 160, 256) // effort**2),
        (d.size(800, 1024, 1500, 2048) // effort, 1),
    )
    return max(batch, 1), size, size


def _case(name: str, dtype: str, shape: Shape, tensorflow: Spelling, torch: Spelling, *others: Input) -> Case:
    def in_tensorflow(tf: Any, x: Any, *rest: Any) -> Any:
        return tensorflow(tf.linalg, tf.linalg.set_diag(x, tf.linalg.diag_part(x) + SHIFT), *rest)

    def in_torch(library: Any, x: Any, *rest: Any) -> Any:
        return torch(library.linalg, x + SHIFT * library.eye(shape[-1], device=x.device), *rest)

    inputs = [Input(dtype, shape, deviation=shape[-1] ** -0.5 / 2), *others]
    return Case(named(name, dtype, shape, *(x.shape[-1] for x in others)), inputs, in_tensorflow, in_torch)


def _hermitian(x: Any) -> Any:
    return x.tril() + x.tril(-1).mT


@draws(3)
def cholesky(d: Draw) -> Case:
    spellings = lambda la, x: la.cholesky(x), lambda la, x: la.cholesky_ex(_hermitian(x)).L
    return _case("cholesky", d.pick(F32, F64), _shape(d), *spellings)


@draws(6)
def solve(d: Draw) -> Case:
    name, *spellings = d.in_turn(
        (
            "triangular",
            lambda la, *x: la.triangular_solve(*x),
            lambda la, *x: la.solve_triangular(*x, upper=False),
        ),
        ("solve", lambda la, *x: la.solve(*x), lambda la, *x: la.solve_ex(*x).result),
    )
    dtype, shape = d.pick(F32, F64), _shape(d)
    return _case(name, dtype, shape, *spellings, Input(dtype, (*shape[:2], d.pick(1, shape[1]))))


@draws(5)
def elimination(d: Draw) -> Case:
    name, *spellings = d.in_turn(
        ("inverse", lambda la, x: la.inv(x), lambda la, x: la.inv_ex(x).inverse),
        ("log_determinant", lambda la, x: list(la.slogdet(x)), lambda la, x: list(la.slogdet(x))),
        ("lu", lambda la, x: la.lu(x).lu, lambda la, x: la.lu_factor_ex(x).LU),
        ("determinant", lambda la, x: la.det(x / SHIFT), lambda la, x: la.det(x / SHIFT)),
        ("inverse", lambda la, x: la.inv(x), lambda la, x: la.inv_ex(x).inverse),
    )
    return _case(name, F32, _shape(d), *spellings)


@draws(3)
def qr(d: Draw) -> Case:
    """Magnitudes, since the signs are free."""

    def magnitudes(la: Any, x: Any) -> list[Any]:
        return list(map(abs, la.qr(x)))

    return _case("qr", F32, _shape(d, 4), magnitudes, magnitudes)


@draws(3)
def eigenvalues(d: Draw) -> Case:
    return _case("eigh", F32, _shape(d, 4), lambda la, x: la.eigh(x)[0], lambda la, x: la.eigh(x)[0])


@draws(2)
def singular_values(d: Draw) -> Case:
    """Of small matrices only, since XLA takes a turn of a loop for each pair of columns."""
    size = d.in_turn(d.size(4, 8), d.size(24, 36))
    shape = d.size(16384, 24000, 32768) // size**2 + 1, size, size
    return _case("svd", F32, shape, lambda la, x: la.svd(x, compute_uv=False), lambda la, x: la.svdvals(x))


@draws(3)
def rearrangement(d: Draw) -> Case:
    size, side = d.size(32, 100), d.size(4096, 6000)
    matrices, vectors = (d.to_move(F32, 2 * size**2), size, size), (d.to_move(F32, 9), 3)
    name, shapes, *spellings = d.in_turn(
        (
            "set_diag",
            [matrices, matrices[:2]],
            lambda tf, x, y: tf.linalg.set_diag(x, y),
            lambda _, x, y: x.diagonal_scatter(y, 0, 1, 2),
        ),
        (
            "diag",
            [(side, side)],
            lambda tf, x: tf.linalg.tensor_diag(tf.raw_ops.DiagPart(input=x)),
            lambda _, x: x.diag().diag(),
        ),
        (
            "cross",
            [vectors] * 2,
            lambda tf, x, y: tf.linalg.cross(x, y),
            lambda torch, x, y: torch.linalg.cross(x, y),
        ),
    )
    return Case(named(name, F32, shapes[0]), [Input(F32, shape) for shape in shapes], *spellings)
