"""Which backend runs a cluster. Only a GPU that is named by some options' `device` is ever opened."""

import functools
import os
import threading

from absl import logging

from tfbridge.backends import gpu
from tfbridge.backends.base import Backend
from tfbridge.backends.cpu import CpuBackend
from tfbridge.errors import BackendError
from tfbridge.runtime.options import BACKENDS, Options, backend_name

_chosen: str | None = None
_best: dict[int, str] = {}
"""By `device`, the backend for clusters where nobody chose one."""
_latest_device = 0
_lock = threading.RLock()


@functools.cache
def _open(name: str, device: int) -> Backend:
    if name == "CPU":
        return CpuBackend()
    return gpu.open_cuda(device) if name == "GPU" else gpu.open_interpreter()


def _named() -> str | None:
    name = _chosen or os.environ.get("TFBRIDGE_BACKEND")
    return backend_name(name) if name else None


def _best_available(device: int) -> str:
    if device not in _best:
        try:
            gpu.require_cuda(device)
            _best[device] = "GPU"
        except BackendError as error:
            _best[device] = _without_gpu(device, error)
    return _best[device]


def _without_gpu(device: int, error: BackendError) -> str:
    """On a machine where GPU 0 would do, asking for one that does not is a mistake, which opening reports."""
    if device:
        return _best_available(0)
    logging.warning("tfbridge is using its CPU backend, a reference slower than TensorFlow. %s", error)
    return "CPU"


def open_backend(options: Options) -> Backend:
    """The backend that the options ask for. Raises BackendError, with the cure, if it cannot work here."""
    global _latest_device
    with _lock:
        named = options.backend or _named()
        if named in (None, "GPU"):
            _latest_device = options.device
        name = named or _best_available(options.device)
        try:
            return _open(name, options.device if name == "GPU" else 0)
        except BackendError as error:
            if named or options.device:
                raise
            _best[0] = _without_gpu(0, error)
            return _open("CPU", 0)


def list_backends() -> list[str]:
    """Return the names of all backends."""
    return list(BACKENDS)


def set_backend(backend: str) -> None:
    """Choose the backend for clusters that do not name one."""
    global _chosen
    name = backend_name(backend)
    if name != "GPU":
        open_backend(Options(backend=name))
    elif _best.get(_latest_device) != "GPU":
        gpu.require_cuda(None)
    _chosen = name


def get_backend() -> str:
    """Return the backend of clusters that do not name one, on the `device` that was last asked for."""
    return _named() or _best_available(_latest_device)
