"""Cheaper float32 functions for results that are rounded to a half type. Generated kernels call them."""

import triton
import triton.language as tl


@triton.jit
def tail(z: tl.tensor) -> tl.tensor:
    """erfc(z) for z >= 0, within 1e-4 of it and of erf(z). A minimax fit of its logarithm."""
    fit = tl.fma(
        tl.fma(tl.fma(tl.fma(z, -0.0022105703, 0.026141172), z, -0.14350994), z, -0.92101532), z, -1.6277447
    )
    return tl.exp2(fit * z)


@triton.jit
def erfc(x: tl.tensor) -> tl.tensor:
    rest = tail(tl.abs(x))
    return tl.where(x < 0, 2 - rest, rest)


@triton.jit
def far_erfc(x: tl.tensor) -> tl.tensor:
    """Within 1e-3 of erfc as far out as bfloat16 reaches, by a longer fit."""
    z = tl.abs(x)
    fit = tl.fma(tl.fma(tl.fma(z, -2.8015845e-06, 0.00011835003), z, -0.0020921101), z, 0.020340271)
    rest = tl.exp2(tl.fma(tl.fma(tl.fma(fit, z, -0.12183775), z, -0.94946738), z, -1.6165041) * z)
    return tl.where(x < 0, 2 - rest, rest)


@triton.jit
def erf(x: tl.tensor) -> tl.tensor:
    rest = tail(tl.abs(x))
    return tl.where(tl.abs(x) < 0.004, x * 1.1283792, tl.where(x < 0, rest - 1, 1 - rest))
