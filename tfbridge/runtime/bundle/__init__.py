"""Models in one safetensors file, which run without TensorFlow."""

from tfbridge.runtime.bundle.contents import BundleError, Contents, Written
from tfbridge.runtime.bundle.file import read, write
from tfbridge.runtime.bundle.model import Bundle, load

__all__ = ["Bundle", "BundleError", "Contents", "Written", "load", "read", "write"]
