"""Steers and questions the stand-in, from inside a process that has it for a driver."""

import contextlib
import ctypes
import traceback

from cuda.bindings import driver as cu

from tfbridge.backends.gpu.devices.cuda.driver import check
from tfbridge.backends.gpu.devices.interpreter.kernels import InterpretedKernel

_LIBRARY = ctypes.CDLL("libcuda.so.1")
_LIBRARY.stand_in_take_misuses.restype = ctypes.c_char_p
_LIBRARY.stand_in_is_locked.restype = ctypes.c_bool
_LIBRARY.stand_in_calls.restype = ctypes.c_long
_LIBRARY.stand_in_is_locked.argtypes = _LIBRARY.stand_in_kernel_access.argtypes = [ctypes.c_uint64] * 2
_HOOK = ctypes.c_void_p.in_dll(_LIBRARY, "stand_in_compute")

CODE_OF_CUBIN = {}
_kernel_errors = []


def _gpus(name):
    bits = ctypes.c_int.in_dll(_LIBRARY, name).value
    return {gpu for gpu in range(bits.bit_length()) if bits >> gpu & 1}


def probed_gpus():
    return _gpus("stand_in_probed")


def opened_gpus():
    return _gpus("stand_in_opened")


def calls(name):
    return _LIBRARY.stand_in_calls(name.encode())


def open_captures():
    return _LIBRARY.stand_in_open_captures()


def busy_streams():
    """How many have work that the host has not waited for."""
    return _LIBRARY.stand_in_busy_streams()


def is_page_locked(array):
    return _LIBRARY.stand_in_is_locked(array.ctypes.data, array.nbytes)


def take_misuses():
    """What was done wrong since this was last asked."""
    found = _LIBRARY.stand_in_take_misuses().decode().splitlines() + _kernel_errors
    _kernel_errors.clear()
    return found


def current_context():
    cu.cuInit(0)
    return int(check(cu.cuCtxGetCurrent()))


@contextlib.contextmanager
def context_of(gpu):
    """As a caller's own library would set it."""
    before = current_context()
    check(cu.cuCtxSetCurrent(check(cu.cuDevicePrimaryCtxRetain(gpu))))
    try:
        yield current_context()
    finally:
        check(cu.cuCtxSetCurrent(cu.CUcontext(before)))


@contextlib.contextmanager
def failing(name, error, times=1 << 30):
    _LIBRARY.stand_in_fail(name.encode(), int(getattr(cu.CUresult, f"CUDA_ERROR_{error}")), times)
    try:
        yield
    finally:
        _LIBRARY.stand_in_fail(name.encode(), 0, 0)


@contextlib.contextmanager
def breaking_captures(times=1 << 30):
    """As another thread does that waits for the whole GPU."""
    left = ctypes.c_int.in_dll(_LIBRARY, "stand_in_captures_to_break")
    left.value = times
    try:
        yield
    finally:
        left.value = 0


def _check_access(low, high):
    if _LIBRARY.stand_in_kernel_access(low, high - low):
        raise IndexError("a kernel reaches outside its memory")


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint, ctypes.POINTER(ctypes.c_int64))
def _interpret(cubin, size, blocks, parameters):
    """Runs the source of the cubin that was launched, on the parameters that the driver was given."""
    try:
        start = ctypes.string_at(cubin, size)
        code = next(code for image, code in list(CODE_OF_CUBIN.items()) if image.startswith(start))
        InterpretedKernel(code).run(blocks, (), _check_access, parameters[: len(code.arguments)])
    except Exception:
        _kernel_errors.append(traceback.format_exc())


@contextlib.contextmanager
def computing(on):
    """Whether kernels do their work. It takes long on large arrays."""
    before, _HOOK.value = _HOOK.value, ctypes.cast(_interpret, ctypes.c_void_p).value if on else None
    try:
        yield
    finally:
        _HOOK.value = before
