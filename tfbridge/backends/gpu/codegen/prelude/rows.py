"""Reductions and scans within a tile, for generated kernels. Maximum and minimum pass NaN on."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def _multiply(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return x * y


@triton.jit
def _larger(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y, tl.PropagateNan.ALL)


@triton.jit
def _smaller(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.minimum(x, y, tl.PropagateNan.ALL)


@triton.jit
def log_add(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    gap = tl.where(x == y, 0, tl.abs(x - y))  # Two equal infinities have no difference.
    return tl.maximum(x, y) + libdevice.log1p(tl.exp(-gap))


@triton.jit
def log_sum_along(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(x, axis, log_add, keep_dims=True)


@triton.jit
def sum_along(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.sum(x, axis, keep_dims=True)


@triton.jit
def prod_along(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(x, axis, _multiply, keep_dims=True)


@triton.jit
def max_along(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(x, axis, _larger, keep_dims=True)


@triton.jit
def min_along(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(x, axis, _smaller, keep_dims=True)


@triton.jit
def max_of_all(x: tl.tensor) -> tl.tensor:
    return tl.max(x)


@triton.jit
def min_of_all(x: tl.tensor) -> tl.tensor:
    return tl.min(x)


@triton.jit
def running_sum(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.cumsum(x, axis)


@triton.jit
def running_prod(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.cumprod(x, axis)


@triton.jit
def running_log_sum(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.associative_scan(x, axis, log_add)
