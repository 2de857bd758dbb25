"""The private names of Triton and of cuDNN's frontend. docs/internals.md lists them."""
