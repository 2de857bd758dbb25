"""Draws a case's inputs as PyTorch tensors, and holds results to its reference."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch

from tools.benchmarks.sweep.case import Case, Input


def draw(spec: Input, device: str) -> torch.Tensor:
    dtype, shape = getattr(torch, spec.dtype), spec.shape
    if spec.below is not None:
        return _indices(spec, device).to(dtype)
    if dtype == torch.bool:  # Padding, at the end of each row.
        lengths = torch.randint(shape[-1] // 2, shape[-1] + 1, (*shape[:-1], 1), device=device)
        return torch.arange(shape[-1], device=device) < lengths
    if dtype.is_floating_point or dtype.is_complex:
        x = torch.randn(shape, dtype=dtype, device=device).mul_(spec.deviation)
        return x.add_(spec.mean)  # Even of zero: it removes -0, which sorts differ on.
    low, high = (0, 256) if dtype == torch.uint8 else (-1000, 1000)
    return torch.randint(low, high, shape, dtype=dtype, device=device)


def _indices(spec: Input, device: str) -> torch.Tensor:
    if spec.pattern == "distinct":
        return torch.randperm(spec.below, device=device)[: spec.shape[0]]
    if spec.pattern == "skewed":
        return (torch.rand(spec.shape, device=device) ** 3 * spec.below).long().clamp(max=spec.below - 1)
    indices = torch.randint(spec.below, spec.shape, device=device)
    return indices.sort().values if spec.pattern == "sorted" else indices


def for_torch(case: Case, inputs: Sequence[torch.Tensor], wide: bool = False) -> list[torch.Tensor]:
    """The inputs as a PyTorch program would hold them. With `wide`, in double precision."""
    tensors = []
    for position, (spec, x) in enumerate(zip(case.inputs, inputs)):
        x = x.long() if spec.below is not None else _widened(x) if wide else x
        if order := spec.torch_order:
            stored = x.permute(order).clone(memory_format=torch.contiguous_format)
            x = stored.permute(np.argsort(order).tolist())
        tensors.append(x.detach().requires_grad_(position < case.differentiated))
    return tensors


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64)) if _is_inexact(x) else x


def _is_inexact(x: torch.Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def to_numpy(x: torch.Tensor) -> np.ndarray:
    return x.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 else x.numpy()


def results_of(result: Any) -> list[torch.Tensor]:
    """Any contender's result, as a list of tensors."""
    return [_tensor(x) for x in (result if isinstance(result, list | tuple) else [result])]


def _tensor(x: Any) -> torch.Tensor:
    if isinstance(x, np.ndarray | np.generic):
        return torch.from_numpy(np.array(x, np.float32 if x.dtype == ml_dtypes.bfloat16 else x.dtype))
    return x.detach() if isinstance(x, torch.Tensor) else torch.from_dlpack(x)


def expected(case: Case, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    torch.backends.cudnn.benchmark = False  # A search would take longer than the one call.
    try:
        return results_of((case.reference or case.torch)(torch, *for_torch(case, inputs, wide=True)))
    finally:
        torch.backends.cudnn.benchmark = True


def error(actual: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor]) -> float:
    """The worst relative L2 error. Integers that differ at all have an infinite one."""
    shapes, wanted_shapes = ([tuple(x.shape) for x in each] for each in (actual, wanted))
    if shapes != wanted_shapes:
        raise ValueError(f"the shapes are {shapes}, not {wanted_shapes}")
    return max(map(_error, actual, wanted))


def _error(actual: torch.Tensor, wanted: torch.Tensor) -> float:
    if not _is_inexact(wanted):
        return 0.0 if torch.equal(actual.to(wanted.dtype), wanted) else math.inf
    difference, size = (float(torch.linalg.vector_norm(x)) for x in (actual - wanted, wanted))
    return math.inf if math.isnan(difference) else difference / (size or 1)
