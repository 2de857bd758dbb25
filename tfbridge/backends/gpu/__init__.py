"""Schedules the IR into kernels, and runs them on a GPU or in Triton's interpreter."""

import importlib.util
from typing import TYPE_CHECKING

from tfbridge.errors import BackendError

if TYPE_CHECKING:  # The builders import this package, and must not wait for NumPy.
    from tfbridge.backends.base import Backend


def _require_modules(backend: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise BackendError(
            f"The {backend} backend needs {' and '.join(missing)}, which Python cannot import. "
            "Install tfbridge with its `cuda` extra: pip install '.[cuda]' in its checkout."
        )


def require_cuda(index: int | None) -> None:
    """Raise BackendError unless this GPU, or with None any, suits the backend. Opens none of them."""
    _require_modules("GPU", "triton", "cuda")
    from tfbridge.backends.gpu.devices.cuda import driver

    driver.find_device(index)


def open_cuda(index: int) -> "Backend":
    _require_modules("GPU", "triton", "cuda")
    from tfbridge.backends.gpu.backend import GpuBackend
    from tfbridge.backends.gpu.devices.cuda.device import CudaDevice
    from tfbridge.backends.gpu.disk_cache import DiskCache, Shelf, cache_folder
    from tfbridge.backends.gpu.tuning.tuner import Tuner
    from tfbridge.backends.gpu.versions import planners

    cache = DiskCache(cache_folder())
    device = CudaDevice(index, cache)
    return GpuBackend("GPU", device, Tuner(device, cache), Shelf(cache, "plan", device.identity, planners()))


def open_interpreter() -> "Backend":
    _require_modules("INTERPRETER", "triton")
    from tfbridge.backends.gpu.backend import GpuBackend
    from tfbridge.backends.gpu.devices.interpreter.device import InterpreterDevice

    return GpuBackend("INTERPRETER", InterpreterDevice(), None)
