"""Rewrites of the IR that keep its meaning."""

from tfbridge.passes.pipeline import optimize

__all__ = ["optimize"]
