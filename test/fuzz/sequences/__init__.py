"""Calls one function with a random sequence of shapes and counts, and holds each call to TensorFlow."""
