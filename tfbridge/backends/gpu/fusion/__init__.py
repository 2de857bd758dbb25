"""Decides which nodes share a kernel, by composing their index functions."""
