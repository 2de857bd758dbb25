"""CUDA's libraries. Each starts at its first use."""

import importlib.metadata
from collections.abc import Callable
from typing import Any

from absl import logging

from tfbridge.backends.gpu.disk_cache import DiskCache
from tfbridge.backends.gpu.kernel_ir.calls import Algebra, Call, Gemm, Transform
from tfbridge.errors import BackendError

MOST_WORKSPACE_BYTES = 32 << 20
OWN_KERNELS = "tfbridge uses its own kernels, which may be slower."
DISTRIBUTIONS = (
    "nvidia-cublas",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-runtime",
    "nvidia-cudnn-cu12",  # Its files replace those of the next.
    "nvidia-cudnn-cu13",
    "nvidia-cudnn-frontend",
    "nvidia-cufft",
    "nvidia-cusolver",
    "nvmath-python",
)


def installed_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def versions() -> str:
    """Of the installed wheels. Loading the libraries to ask them would take seconds."""
    return " ".join(f"{name}={installed_version(name)}" for name in DISTRIBUTIONS)


def start_blas() -> Any:
    from tfbridge.backends.gpu.devices.cuda.blas import Blas

    return Blas(MOST_WORKSPACE_BYTES)


def start_dnn() -> Any:
    from tfbridge.backends.gpu.devices.cuda.dnn import Dnn

    return Dnn(MOST_WORKSPACE_BYTES)


def _start_fft() -> Any:
    from tfbridge.backends.gpu.devices.cuda.fft import Fft

    return Fft()


def _start_solver() -> Any:
    from tfbridge.backends.gpu.devices.cuda.solver import Solver

    return Solver()


class Library:
    """Needs its GPU's context to be current. Whatever goes wrong in it is a BackendError."""

    def __init__(self, name: str, start: Callable[[], Any], loss: str = OWN_KERNELS) -> None:
        self.name, self._start, self._loss = name, start, loss
        self._started: Any = None
        self._failure: str | None = None

    def started(self) -> Any:
        if self._started is None and self._failure is None:
            try:
                self._started = self._start()
            except Exception as error:
                self._failure = f"{self.name} cannot start ({type(error).__name__}: {error})."
                logging.warning("%s %s Run `tfbridge doctor`.", self._failure, self._loss)
        if self._failure is not None:
            raise BackendError(self._failure)
        return self._started

    def starter(self, call: Call) -> Any:
        """A function of the pointers' addresses and a stream, with `workspace_bytes`."""
        try:
            return self.started().starter(call)
        except BackendError:
            raise
        except Exception as error:  # The libraries load parts of themselves on demand.
            raise BackendError(f"{self.name} failed ({type(error).__name__}: {error}).") from error


class Libraries:
    def __init__(self, disk: DiskCache) -> None:
        self._disk = disk
        self._noted: set[str] = set()
        self.blas, self.dnn = Library("cuBLASLt", start_blas), Library("cuDNN", start_dnn)
        self.fft = Library("cuFFT", _start_fft, "Fourier transforms cannot run on the GPU.")
        self.solver = Library("cuSOLVER", _start_solver, "Decompositions and solves cannot run on the GPU.")

    def starter(self, call: Call) -> Any:
        by_call: dict[type, Library] = {Gemm: self.blas, Transform: self.fft, Algebra: self.solver}
        library = by_call.get(type(call), self.dnn)
        starter = library.starter(call)
        if library.name not in self._noted:
            self._noted.add(library.name)
            self._disk.put("used", library.name, data=b"yes")
        return starter

    def was_used(self, name: str) -> bool:
        """By any process that shares the disk cache."""
        return bool(self._disk.get("used", name))
