"""What a GPU keeps loaded is bounded, and a later process needs no Triton."""

import gc
import subprocess
import sys
import weakref

import numpy as np

from test.support.clusters import doubling
from test.support.numbers import assert_close
from test.support.stand_in import control
from tfbridge.backends.gpu.kernel_ir.calls import Gemm, Matrices
from tfbridge.ir.types import F16
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

GPU = Options(backend="GPU", device=1)


def test_idle_kernels_are_unloaded_and_those_of_a_live_program_are_not(monkeypatch):
    device = open_backend(GPU).device
    monkeypatch.setattr(device._kernels._loaded, "most", 1)
    kept, x = doubling(device=1), np.ones(11, "float32")
    kept(x)
    unloaded = control.calls("cuModuleUnload")
    for size in 12, 13, 14:
        doubling(device=1)(np.ones(size, "float32"))
        gc.collect()
    loaded = control.calls("cuModuleLoadData")
    assert_close(kept(x), 2 * x)
    assert_close(doubling(device=1)(x), 2 * x)
    assert control.calls("cuModuleLoadData") == loaded
    assert control.calls("cuModuleUnload") - unloaded >= 2


def test_a_library_s_idle_plans_are_destroyed(monkeypatch):
    class Plan:
        workspace_bytes = 0

        def __init__(self, call):
            plans.add(self)

    device, plans, strides = open_backend(GPU).device, weakref.WeakSet(), Matrices(0, 8, 1)
    calls = [Gemm(F16, False, (1, rows, 8, 8), strides, strides, strides, True) for rows in range(1, 6)]
    monkeypatch.setattr(device.libraries, "starter", Plan)
    monkeypatch.setattr(device._library_calls, "most", 1)
    with device:
        in_use = device.launcher(calls[0])
        for call in calls:
            device.launcher(call)
    with device:
        device.synchronize()
    assert len(plans) == 2 and in_use


LARGE_CALL = """
import sys
import numpy as np
from test.support.clusters import doubling
from tfbridge import stats
from tfbridge.backends import background

with background.urgent():
    doubling(backend="GPU", device=1)(np.ones((1024, 768), "float32"))
    print(stats().kernel_compiles, "triton" in sys.modules)
"""


def test_a_process_may_exit_while_it_tunes_and_the_next_compiles_nothing(tmp_path, monkeypatch):
    def process(script):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        return done.stdout.split()

    monkeypatch.setenv("TFBRIDGE_CACHE_DIR", str(tmp_path))
    assert process(LARGE_CALL) == ["1", "False"]
    assert process(LARGE_CALL) == ["0", "False"]
