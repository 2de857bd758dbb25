"""The only package that imports TensorFlow: the ways in, and the work done once per graph."""
