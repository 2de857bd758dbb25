"""The real device: the CUDA driver, cuBLASLt and cuDNN."""
