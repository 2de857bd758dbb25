"""The only package that imports TensorFlow: the ways in, and the work done once per graph."""

# Importing TensorFlow registers our op, which must not find a module of this package half imported.
import tensorflow  # noqa: F401
