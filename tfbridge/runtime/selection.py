"""Which backend runs a cluster."""

import functools
import os

from absl import logging

from tfbridge.backends.base import Backend
from tfbridge.backends.cpu import CpuBackend
from tfbridge.errors import BackendError
from tfbridge.runtime.options import BACKENDS, Options, backend_name

_chosen: str | None = None


@functools.cache
def _open(name: str, device: int) -> Backend:
    if name == "CPU":
        return CpuBackend()
    from tfbridge.backends import gpu

    return gpu.open_cuda(device) if name == "GPU" else gpu.open_interpreter()


@functools.cache
def _best_available() -> str:
    try:
        _open("GPU", 0)
    except BackendError as error:
        logging.warning("tfbridge is using its CPU backend, a reference slower than TensorFlow. %s", error)
        return "CPU"
    return "GPU"


def open_backend(options: Options) -> Backend:
    """The backend that the options ask for. Raises BackendError, with the cure, if it cannot work here."""
    name = options.backend or get_backend()
    return _open(name, options.device if name == "GPU" else 0)


def list_backends() -> list[str]:
    """Return the names of all backends."""
    return list(BACKENDS)


def set_backend(backend: str) -> None:
    """Choose the backend for clusters that do not name one."""
    global _chosen
    _chosen = open_backend(Options(backend=backend_name(backend))).name


def get_backend() -> str:
    """Return the backend of clusters that do not name one."""
    return _chosen or backend_name(os.environ.get("TFBRIDGE_BACKEND") or _best_available())
