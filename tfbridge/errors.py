"""The errors that tfbridge raises, sorted by whose fault they are."""


class InputError(ValueError):
    """The caller's values are wrong; stock TensorFlow would refuse them too. Never a cause to fall back."""


class ShapeError(InputError):
    """The shapes given to an op break its rules."""

    __module__ = "tfbridge"


class BridgeError(RuntimeError):
    """The program is valid but the bridge cannot run it, so TensorFlow may."""


class UnsupportedError(BridgeError):
    """An op, attribute or size is beyond what the bridge translates."""


class BackendError(BridgeError):
    """The backend is missing, failed to compile, or failed to run."""


class OutOfMemoryError(BackendError):
    """The GPU is full, or `memory_limit` is reached."""


class NotProfitable(BridgeError):
    """With offload="profitable": TensorFlow would finish this call before its copies did."""
