"""Rewrites what kernels cannot express in what they can."""
