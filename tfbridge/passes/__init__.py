"""Rewrites of the IR that keep its meaning."""

from tfbridge.passes.complex_numbers import split_complex
from tfbridge.passes.pipeline import optimize
from tfbridge.passes.scatters import widen_scatter
from tfbridge.passes.sorting import expand_sort

__all__ = ["expand_sort", "optimize", "split_complex", "widen_scatter"]
