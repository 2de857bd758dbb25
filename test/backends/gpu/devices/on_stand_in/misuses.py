"""The stand-in catches each kind of misuse, so that its silence elsewhere means something."""

import ctypes
import functools
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver as cu

from test.support.interrupts import on_another_thread
from test.support.stand_in import control
from tfbridge.backends.gpu.codegen.compiler import compile_all
from tfbridge.backends.gpu.devices.cuda import driver
from tfbridge.backends.gpu.devices.cuda.driver import check
from tfbridge.backends.gpu.devices.cuda.pool import Pool
from tfbridge.backends.gpu.kernel_ir.code import Argument, Code
from tfbridge.backends.gpu.target import TARGETS

GPU, OTHER_GPU, DEFAULT = 2, 1, cu.CUstream(cu.CU_STREAM_LEGACY)
RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
SHARED_BYTES = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
CODE = Code("def kernel(x):\n    tl.store(x + tl.arange(0, 32), 1.0)\n", (Argument("x", "*fp32", False),), 1)


@functools.cache
def cubin(architecture):
    image = compile_all([CODE], architecture)[CODE].image
    control.CODE_OF_CUBIN[image] = CODE
    return image


@pytest.fixture
def own():
    """Things of one GPU's, whose context is current."""
    with control.context_of(GPU):
        own = SimpleNamespace(pool=Pool(GPU, DEFAULT), host=np.zeros(256, np.uint8))
        own.address = own.pool.take(256)
        own.stream = check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        own.module = check(cu.cuModuleLoadData(cubin(86)))
        own.function = check(cu.cuModuleGetFunction(own.module, b"kernel"))
        check(cu.cuCtxSynchronize())
        yield own


def launch(own, address=None, stream=DEFAULT, shared_bytes=0, threads=32):
    slots = (ctypes.c_int64 * 3)(address or own.address)
    table = (ctypes.c_void_p * 3)(*(ctypes.addressof(slots) + 8 * i for i in range(3)))
    config = cu.CUlaunchConfig()
    config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.blockDimX, config.sharedMemBytes, config.hStream = threads, shared_bytes, stream
    return cu.cuLaunchKernelEx(config, own.function, ctypes.addressof(table), 0)


def free(own):
    return cu.cuMemFreeAsync(own.address, DEFAULT)


def under(gpu, call):
    with control.context_of(gpu):
        return call()


def captured(own, work):
    check(cu.cuStreamBeginCapture(own.stream, RELAXED))
    work()
    return cu.cuStreamEndCapture(own.stream)


def recorded(own):
    return check(cu.cuGraphInstantiate(check(captured(own, lambda: launch(own, stream=own.stream))), 0))


def elsewhere(call):
    return lambda: on_another_thread(lambda: under(GPU, call))


def unlock_during_a_copy(own):
    check(cu.cuMemHostRegister(own.host.ctypes.data, 256, 0))
    check(cu.cuMemcpyHtoDAsync(own.address, own.host.ctypes.data, 256, DEFAULT))
    cu.cuMemHostUnregister(own.host.ctypes.data)
    check(cu.cuStreamSynchronize(DEFAULT))
    check(cu.cuMemHostUnregister(own.host.ctypes.data))


MISUSES = [
    ("no context is current", lambda own: on_another_thread(lambda: launch(own))),
    ("wrong context", lambda own: under(OTHER_GPU, lambda: launch(own))),
    ("wrong context", lambda own: under(OTHER_GPU, lambda: cu.cuStreamSynchronize(own.stream))),
    ("another GPU", lambda own: under(OTHER_GPU, lambda: cu.cuMemsetD8Async(own.address, 0, 1, DEFAULT))),
    ("after it was freed", lambda own: (free(own), free(own))),
    ("after it was freed", lambda own: (free(own), launch(own))),
    ("after it was freed", lambda own: (graph := recorded(own), free(own), cu.cuGraphLaunch(graph, DEFAULT))),
    ("destroyed", lambda own: (cu.cuGraphExecDestroy(x := recorded(own)), cu.cuGraphLaunch(x, DEFAULT))),
    ("destroyed", lambda own: (cu.cuEventDestroy(x := check(cu.cuEventCreate(0))), cu.cuEventQuery(x))),
    ("destroyed", lambda own: (cu.cuStreamDestroy(own.stream), launch(own, stream=own.stream))),
    ("destroyed", lambda own: (cu.cuModuleUnload(own.module), launch(own))),
    ("outside every allocation", lambda own: launch(own, own.address + 512)),
    ("outside every allocation", lambda own: launch(own, own.host.ctypes.data | 1 << 46)),
    ("outside every allocation", lambda own: launch(own, own.address + 192)),
    ("outside every allocation", lambda own: cu.cuMemsetD8Async(own.address, 0, 257, DEFAULT)),
    ("not waited for the allocation", lambda own: launch(own, own.pool.take(128), own.stream)),
    ("another stream may still use it", lambda own: (launch(own, stream=own.stream), free(own))),
    ("a copy may still use", unlock_during_a_copy),
    ("default stream cannot be captured", lambda own: cu.cuStreamBeginCapture(DEFAULT, RELAXED)),
    ("captured already", lambda own: captured(own, lambda: cu.cuStreamBeginCapture(own.stream, RELAXED))),
    ("not being captured", lambda own: cu.cuStreamEndCapture(own.stream)),
    ("is being captured", lambda own: captured(own, lambda: cu.cuStreamSynchronize(own.stream))),
    ("this thread's capture", lambda own: captured(own, cu.cuCtxSynchronize)),
    (
        "another thread's capture",
        lambda own: captured(own, elsewhere(lambda: launch(own, stream=own.stream))),
    ),
    (
        "another thread's capture",
        lambda own: captured(own, elsewhere(lambda: cu.cuStreamEndCapture(own.stream))),
    ),
    ("more than the chip has", lambda own: cu.cuFuncSetAttribute(own.function, SHARED_BYTES, (99 << 10) + 1)),
    ("more than the function may use", lambda own: launch(own, shared_bytes=49 << 10)),
    ("64 threads, not 32", lambda own: launch(own, threads=64)),
    ("sm_90 on sm_86", lambda own: cu.cuModuleLoadData(cubin(90))),
    ("sm_89 on sm_86", lambda own: cu.cuModuleLoadData(cubin(89))),
    ("sm_120 on sm_86", lambda own: cu.cuModuleLoadData(cubin(120))),
    ("lacks this entry point", lambda own: cu.cuMemAlloc(1)),
]


@pytest.mark.parametrize(("complaint", "misuse"), MISUSES)
def test_a_misuse_is_caught(own, complaint, misuse):
    misuse(own)
    assert complaint in control.take_misuses()[0]


def test_the_same_calls_made_well_are_not(own):
    check(cu.cuFuncSetAttribute(own.function, SHARED_BYTES, 99 << 10))
    check(launch(own, shared_bytes=99 << 10))
    check(cu.cuGraphLaunch(recorded(own), DEFAULT))
    check(cu.cuMemcpyDtoHAsync(own.host.ctypes.data, own.address, 128, DEFAULT))
    check(free(own))
    assert own.host.view("float32").tolist() == [1] * 32 + [0] * 32


def test_another_thread_s_wait_breaks_a_capture(own):
    status, _ = captured(own, elsewhere(cu.cuCtxSynchronize))
    assert status == cu.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED


@pytest.mark.parametrize("gpu", [GPU, OTHER_GPU])
def test_a_chip_has_the_limits_that_the_planner_expects(own, gpu):
    limit = driver.attribute(gpu, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    assert limit == TARGETS[driver.capability(gpu)].shared_bytes
