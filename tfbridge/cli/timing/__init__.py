"""Times a model's calls, and the kernels and copies inside them."""
