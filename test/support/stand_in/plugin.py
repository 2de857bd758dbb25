"""What holds for every test that runs over the stand-in: kernels compute, and the driver is never misused."""

import gc
import sys

import pytest

from test.support.stand_in import control
from tfbridge.backends.gpu.codegen.compiler import Compilation
from tfbridge.backends.gpu.kernel_ir.code import Binary

# Neither library could start on the stand-in, so it makes no difference whether they are installed.
sys.modules["tfbridge.backends.gpu.devices.cuda.blas"] = sys.modules[
    "tfbridge.backends.gpu.devices.cuda.dnn"
] = None


@pytest.fixture(autouse=True, scope="session")
def remember_each_cubin_s_source():
    def result(compilation, plain=Compilation.result):
        if isinstance(binary := plain(compilation), Binary):
            control.CODE_OF_CUBIN[binary.image] = compilation.request[0]
        return binary

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Compilation, "result", result)
        yield


@pytest.fixture(autouse=True)
def driver_is_used_well():
    with control.computing(True):
        yield
    gc.collect(1)
    assert control.take_misuses() == []
    assert control.current_context() == 0 and control.open_captures() == 0
