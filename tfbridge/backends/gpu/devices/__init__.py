"""The machines under the backend: CUDA, and Triton's interpreter."""
