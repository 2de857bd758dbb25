"""Runs the GPU backend's own launches in host memory, so that they can be tested without a GPU."""
