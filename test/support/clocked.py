"""The interpreter with a clock that the test sets, and with a disk cache, as a GPU has."""

import threading

from tfbridge.backends.gpu.backend import GpuBackend
from tfbridge.backends.gpu.devices.interpreter.device import InterpreterDevice
from tfbridge.backends.gpu.disk_cache import DiskCache, Shelf
from tfbridge.backends.gpu.kernel_ir.calls import Gemm
from tfbridge.backends.gpu.tuning import tuner as tuning
from tfbridge.errors import BackendError


class Clocked(InterpreterDevice):
    def __init__(self, clock, refuses):
        super().__init__()
        self.clock, self.refuses, self.timed, self.timing_threads = clock, refuses, 0, set()

    def time(self, launches, budget, limits):
        self.timed += 1
        self.timing_threads.add(threading.current_thread())
        for launch in launches:
            self.launcher(launch.call)
        return self.clock([launch.call for launch in launches])

    def launcher(self, call):
        if self.refuses(call):
            raise BackendError("it does not fit")
        return super().launcher(call)


def is_gemm(call):
    return isinstance(call, Gemm)


def second_algorithm_wins(calls):
    return 10 if any(is_gemm(call) and call.algorithm == 1 for call in calls) else 50


def opener(tmp_path, monkeypatch):
    """Each is as a new process would open it, over the same disk cache. Later clusters run on it."""
    monkeypatch.setattr(tuning, "LEAST_OPERATIONS", 1)

    def opened(clock=second_algorithm_wins, refuses=lambda call: False, identity="one chip", folder=tmp_path):
        device, cache = Clocked(clock, refuses), DiskCache(folder)
        device.identity = identity
        backend = GpuBackend("GPU", device, tuning.Tuner(device, cache), Shelf(cache, "plan", identity))
        monkeypatch.setattr("tfbridge.runtime.executable.open_backend", lambda options: backend)
        return backend

    return opened
