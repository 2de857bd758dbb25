"""Puts a kernel's work in the terms of cuBLASLt and cuDNN."""
