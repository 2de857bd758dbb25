"""Seeded inputs, and the tolerances that results are held to."""

from dataclasses import dataclass

import numpy as np

from tfbridge.ir.comparison import value_distance
from tfbridge.ir.types import BF16, BOOL, C64, C128, COMPLEX, F16, F32, F64, I32, I64, INTEGERS

TOLERANCES = {F16: 2e-3, BF16: 2e-2, F32: 1e-5, C64: 1e-5, F64: 1e-12, C128: 1e-12}
TF32_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Random:
    """An array to be drawn from a seed, written `f32[2, 3]`, `f32[()]` or `Random(dtype)[2, 3]`."""

    dtype: np.dtype
    shape: tuple = ()

    def __getitem__(self, shape):
        return Random(self.dtype, shape if isinstance(shape, tuple) else (shape,))

    def draw(self, seed):
        rng, dtype = np.random.default_rng(seed), np.dtype(self.dtype)
        if dtype == BOOL:
            return np.asarray(rng.random(self.shape) < 0.5)
        if dtype in INTEGERS:
            return np.asarray(rng.integers(-9 if dtype.kind == "i" else 0, 10, self.shape), dtype)
        if dtype in COMPLEX:
            return np.asarray(rng.standard_normal(self.shape) + 1j * rng.standard_normal(self.shape), dtype)
        return np.asarray(rng.standard_normal(self.shape, F64 if dtype == F64 else F32), dtype)


f16, bf16, f32, f64, c64, c128, i32, i64, boolean = map(
    Random, (F16, BF16, F32, F64, C64, C128, I32, I64, BOOL)
)


def draw(inputs, seed=0):
    """Arrays for a list of Random specs and ready values."""
    return [x.draw(seed + i) if isinstance(x, Random) else np.asarray(x) for i, x in enumerate(inputs)]


def assert_close(actual, expected, tolerance=None):
    """Same shape and dtype, NaN and infinity in the same places, and the rest close in relative L2 error.

    Integers and bool must be exact, and so must everything at `tolerance=0`.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype not in TOLERANCES:
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = TOLERANCES[expected.dtype] if tolerance is None else tolerance
    error, flaw = value_distance(actual, expected)
    assert not flaw and error <= tolerance, (
        f"{flaw or f'relative error {error:.3g} > {tolerance}'}\n{actual}\n{expected}"
    )
