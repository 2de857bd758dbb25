"""Keeps variable writes from splitting a training step."""

from tfbridge.bridge.normalize.writes import optimizers, rows  # noqa: F401  They register their formulas.
