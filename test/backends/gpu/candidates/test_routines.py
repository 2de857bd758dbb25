"""Each of the libraries' ways to run a routine, against its NumPy meaning."""

import numpy as np
import pytest

from test.support.kernels import build, on_both_devices
from test.support.numbers import Random, assert_close, draw
from tfbridge.backends.base import Settings, WeightSet, arranged
from tfbridge.backends.gpu.candidates.offers import candidates
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.kernel_ir.calls import Generated
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.target import H100
from tfbridge.ir import (
    Cholesky,
    Combine,
    Eigensystem,
    Fn,
    Fourier,
    Householder,
    LowerUpper,
    Scan,
    SingularValues,
    TriangularSolve,
    evaluate,
)
from tfbridge.ir.types import C64, C128, COMPLEX, F32, F64, I32, component
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

CALLS = 3
"""The last is a replay."""
SIZES = {"one": (1, 9), "batched": (9, 7), "one by one": (2, 140), "larger": (2, 600)}


def check_calls(backend, function, *inputs, weights=0, judged=lambda *results: results):
    """Some work is added, so that the launches are worth recording."""

    def longer(b, *operands):
        chain = b.reshape(b.apply(Fn.EQ, operands[0], 0), [operands[0].size])
        for _ in range(4):
            chain = b.emit(Scan(Combine.SUM, 0), b.cast(b.slice(chain, [range(8)]), I32))
        return *function(b, *operands), chain

    graph, arrays = build(longer, *inputs, weights=weights)
    backend, settings, count = open_backend(Options(backend=backend)), Settings(), len(graph.inputs)
    expected = judged(*evaluate(graph, arrays[:count], arrays[count:])[:-1])
    program = backend.compile(graph, settings, {})
    plain = [backend.upload(array, settings) for array in arrays[count:]]
    held = WeightSet(arranged(plain[i], arrangement, settings) for i, arrangement in program.reads)
    for _ in range(CALLS):
        for actual, wanted in zip(
            judged(*program.run(arrays[:count], held, True)[:-1]), expected, strict=True
        ):
            assert_close(actual, wanted)


@pytest.fixture(params=[F32, F64, C64, C128], ids=str)
def dtype(request):
    return request.param


@pytest.fixture(params=SIZES)
def matrices(request, backend, dtype):
    """Hermitian, positive definite and well conditioned."""
    batch, size = SIZES[request.param]
    if backend == "INTERPRETER" and (size > 9 or dtype in (F64, C128)):
        pytest.skip("The stand-ins do not depend on these.")
    (x,) = draw([Random(dtype, (batch, size, size))])
    return ((x + x.mT.conj()) / (4 * size**0.5) + 2 * np.eye(size)).astype(dtype)


def running(op):
    return lambda b, *operands: tuple(b.routine(op, *operands))


@on_both_devices
def test_cholesky(backend, matrices):
    op = Cholesky(matrices.dtype, *matrices.shape)
    check_calls(backend, running(op), matrices, judged=lambda factor, status: (np.tril(factor), status))


@on_both_devices
def test_elimination(backend, matrices):
    check_calls(backend, running(LowerUpper(matrices.dtype, *matrices.shape)), np.roll(matrices, 2, -1))


@on_both_devices
def test_a_solve_leaves_its_weights_as_they_are(backend, matrices):
    batch, size, _ = matrices.shape
    op = TriangularSolve(matrices.dtype, batch, size, 3, lower=batch > 1, adjoint=True)
    check_calls(backend, running(op), matrices, Random(matrices.dtype, (batch, size, 3)), weights=1)


@on_both_devices
@pytest.mark.parametrize(("lower", "adjoint"), [(True, False), (False, False), (True, True), (False, True)])
def test_a_solve_for_one_vector(backend, lower, adjoint):
    for dtype in F32, C64:
        matrix = (Random(dtype, (1, 9, 9)).draw(0) / 8 + 2 * np.eye(9)).astype(dtype)
        op = TriangularSolve(dtype, 1, 9, 1, lower=lower, adjoint=adjoint)
        check_calls(backend, running(op), matrix, Random(dtype, (1, 9, 1)))


@on_both_devices
def test_householder(backend, matrices):
    wide = matrices[:, 1:]
    check_calls(backend, running(Householder(wide.dtype, *wide.shape)), wide)


@on_both_devices
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("shape", [(3, 26, 26), (2, 5, 600), (2, 70, 25), (1, 1, 33)], ids=str)
def test_small_real_matrices_are_reflected_without_a_library(backend, dtype, shape):
    op = Householder(dtype, *shape)
    x = Random(dtype, shape).draw(0)
    (kernel,) = lower(build(running(op), x)[0]).kernels[:1]
    steps = candidates(kernel, False, H100)["routine"](Numbers())
    assert all(isinstance(step.call, Generated) for step in steps)
    check_calls(backend, running(op), x)


@on_both_devices
@pytest.mark.parametrize("scale", [1e30, 1e-30, 0])
def test_reflections_neither_overflow_nor_divide_by_zero(backend, scale):
    x = Random(F32, (2, 6, 28)).draw(0)
    x[0, 0, 1:] = x[1, 2] = 0

    def judged(packed, scales):
        return np.tril(packed) / (scale or 1), np.triu(packed, 1), scales

    check_calls(backend, running(Householder(F32, *x.shape)), x * F32.type(scale), judged=judged)


@on_both_devices
def test_eigensystem(backend, matrices):
    def rebuilt(values, vectors):
        return values, vectors.mT.conj() * values[:, None] @ vectors

    check_calls(
        backend, running(Eigensystem(matrices.dtype, *matrices.shape, True)), matrices, judged=rebuilt
    )


@on_both_devices
def test_singular_values(backend, matrices):
    def rebuilt(values, left, right):
        return values, left.mT.conj() * values[:, None] @ right

    # The error grows with the size, and passes complex128's tolerance at about 600 rows.
    for x in matrices[:, 1:300, :300], matrices[:, :300, 2:300]:
        check_calls(backend, running(SingularValues(x.dtype, *x.shape, True, False)), x, judged=rebuilt)


@on_both_devices
@pytest.mark.parametrize("lengths", [(400,), (101,), (12, 9), (4, 6, 8)], ids=str)
def test_a_transform_and_its_inverse(backend, dtype, lengths):
    def there_and_back(b, x):
        spectral = next(each for each in COMPLEX if component(each) == component(dtype))
        (spectrum,) = b.routine(Fourier(spectral, 3, lengths, False, dtype not in COMPLEX), x)
        (signal,) = b.routine(Fourier(spectral, 3, lengths, True, dtype not in COMPLEX), spectrum)
        return signal, b.apply(Fn.NEG, spectrum)

    check_calls(backend, there_and_back, Random(dtype, (3, *lengths)))


@on_both_devices
@pytest.mark.parametrize("size", [3, 40])
def test_a_matrix_of_rank_one_has_one_singular_value(backend, dtype, size):
    op = SingularValues(dtype, 1, size, size, False, False)
    check_calls(backend, running(op), np.ones((1, size, size), dtype))
