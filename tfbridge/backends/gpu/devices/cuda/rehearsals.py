"""Has the libraries do their slow first work where no call waits for it.

The results are thrown away, and so are the failures: the real use meets those again, and reports them.
"""

import contextlib
import importlib
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver as cu

from tfbridge.backends import background
from tfbridge.backends.gpu.devices.cuda import driver
from tfbridge.backends.gpu.devices.cuda.driver import check
from tfbridge.backends.gpu.devices.cuda.libraries import start_blas, start_dnn
from tfbridge.backends.gpu.kernel_ir.calls import Call, Convolve, Gemm, Matrices
from tfbridge.backends.gpu.processes import command_for
from tfbridge.ir import Convolution
from tfbridge.ir.convolution import Geometry
from tfbridge.ir.types import F16

POLL_SECONDS = 0.02
LONGEST_SECONDS = 120


class _Slow(NamedTuple):
    module: str
    start: Callable[[], Any]
    sample: Call


_ROWS = Matrices(0, 256, 1)
_WINDOW = Convolution(Geometry((1, 1), (1, 1), (1, 1), (1, 1)))
_SLOW = {
    "cuBLASLt": _Slow("blas", start_blas, Gemm(F16, False, (1, 256, 256, 256), _ROWS, _ROWS, _ROWS, True)),
    "cuDNN": _Slow("dnn", start_dnn, Convolve(_WINDOW, F16, False, ((8, 32, 32, 64), (3, 3, 64, 64)))),
}
SLOW_TO_START = tuple(_SLOW)


def _make_current(index: int) -> None:
    check(cu.cuCtxSetCurrent(check(cu.cuDevicePrimaryCtxRetain(driver.find_device(index)))))


def warm_up(index: int, names: Collection[str]) -> None:
    """A job that takes no turn. A library spends some tenths of a second on loading and on its first plan."""
    loaded = []
    for name in names:  # Loading needs no context, which the caller's thread is still making.
        with contextlib.suppress(Exception):
            importlib.import_module(f"{__package__}.{_SLOW[name].module}")
            loaded.append(_SLOW[name])
    for _, start, sample in loaded:
        background.give_way()
        with contextlib.suppress(Exception):
            _make_current(index)
            start().starter(sample)
        cu.cuCtxSetCurrent(0)


def compile_elsewhere(index: int, calls: Sequence[Call]) -> None:
    """cuDNN holds the GIL for the second that it compiles, unless CUDA's own disk cache has the kernel."""
    with contextlib.suppress(OSError), tempfile.TemporaryFile() as orders:
        pickle.dump((index, calls), orders)
        orders.seek(0)
        quiet, deadline = subprocess.DEVNULL, time.monotonic() + LONGEST_SECONDS
        command = command_for(build_plans)
        process = subprocess.Popen(command, stdin=orders, stdout=quiet, stderr=quiet, start_new_session=True)
        try:
            while process.poll() is None and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
                background.note_waiting()
        finally:
            process.kill()
            process.wait()


def build_plans() -> None:
    """The other process's whole life."""
    index, calls = pickle.load(sys.stdin.buffer)
    _make_current(index)
    library = start_dnn()
    for call in calls:
        with contextlib.suppress(Exception):
            library.starter(call)
