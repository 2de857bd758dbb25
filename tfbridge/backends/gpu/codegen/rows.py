"""Reductions and scans within a tile, which generated kernels call. Maximum and minimum pass NaN on."""

from typing import Any

import triton
import triton.language as tl


@triton.jit
def _multiply(x: Any, y: Any) -> Any:
    return x * y


@triton.jit
def _larger(x: Any, y: Any) -> Any:
    return tl.maximum(x, y, tl.PropagateNan.ALL)


@triton.jit
def _smaller(x: Any, y: Any) -> Any:
    return tl.minimum(x, y, tl.PropagateNan.ALL)


@triton.jit
def sum_along(x: Any, axis: tl.constexpr) -> Any:
    return tl.sum(x, axis, keep_dims=True)


@triton.jit
def prod_along(x: Any, axis: tl.constexpr) -> Any:
    return tl.reduce(x, axis, _multiply, keep_dims=True)


@triton.jit
def max_along(x: Any, axis: tl.constexpr) -> Any:
    return tl.reduce(x, axis, _larger, keep_dims=True)


@triton.jit
def min_along(x: Any, axis: tl.constexpr) -> Any:
    return tl.reduce(x, axis, _smaller, keep_dims=True)


@triton.jit
def running_sum(x: Any, axis: tl.constexpr) -> Any:
    return tl.cumsum(x, axis)


@triton.jit
def running_prod(x: Any, axis: tl.constexpr) -> Any:
    return tl.cumprod(x, axis)
