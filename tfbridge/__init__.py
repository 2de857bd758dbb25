"""Run TensorFlow graphs on NVIDIA GPUs."""
