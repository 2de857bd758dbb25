"""Whole models, with weights that can be drawn again from a seed, for the accuracy table and benchmarks."""
