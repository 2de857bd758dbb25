"""Runs clusters: programs by signature, resident weights and bundles. Needs no TensorFlow."""
