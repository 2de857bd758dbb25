"""Finds where the bridge's answer parts from TensorFlow's. Needs TensorFlow."""
