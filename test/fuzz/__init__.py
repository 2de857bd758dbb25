"""Seeded fuzzers that hold the bridge to stock TensorFlow. docs/testing.md says how to run them."""
