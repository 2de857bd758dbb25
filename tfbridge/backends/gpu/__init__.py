"""Schedules the IR into kernels, and runs them on a GPU or in Triton's interpreter."""

from tfbridge.backends.base import Backend
from tfbridge.errors import BackendError


def open_cuda(index: int) -> Backend:
    raise BackendError("The GPU backend is not built yet.")


def open_interpreter() -> Backend:
    raise BackendError("The INTERPRETER backend is not built yet.")
