"""Runs of a program whose ports are larger than a call's tensors.

Such a port is flat, and the true tensor is its first elements. The rest is padding, and holds anything.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfbridge.ir import Array, DType, Shape
from tfbridge.ir.types import BOOL, COMPLEX, INTEGERS


class Trim(NamedTuple):
    """How one call's results are cut to their true shapes."""

    counted: bool
    """Whether the last output, but for a verdict, holds counts. It always comes back as a NumPy array."""
    shapes: Callable[[Array | None], Sequence[Shape]]
    """Given those counts, the true shape of each earlier output that does not go in place."""


def poison(dtype: DType, count: int) -> Array:
    """Padding that spoils whatever it reaches."""
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return np.resize(np.array([limits.max, limits.min or limits.max], dtype), count)
    return np.full(
        count, True if dtype == BOOL else complex("nan+nanj") if dtype in COMPLEX else np.nan, dtype
    )
