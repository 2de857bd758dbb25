"""Times training steps beside XLA and PyTorch."""
