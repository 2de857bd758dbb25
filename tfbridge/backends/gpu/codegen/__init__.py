"""Writes kernels as Triton source. Only names and numbers made here enter the text."""
