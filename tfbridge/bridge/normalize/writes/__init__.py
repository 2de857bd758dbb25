"""Keeps variable writes from splitting a training step."""
