"""Calls into the CUDA driver, with its errors as exceptions."""

import ctypes
import functools
import os
from typing import Any

from cuda.bindings import driver as cu

from tfbridge.errors import BackendError, OutOfMemoryError

SUCCESS = cu.CUresult.CUDA_SUCCESS
LEAST_CAPABILITY = 80
LEAST_DRIVER = 13000

_FATAL = {
    "ILLEGAL_ADDRESS",
    "ILLEGAL_INSTRUCTION",
    "MISALIGNED_ADDRESS",
    "INVALID_ADDRESS_SPACE",
    "INVALID_PC",
    "HARDWARE_STACK_ERROR",
    "LAUNCH_FAILED",
    "LAUNCH_TIMEOUT",
    "ASSERT",
    "ECC_UNCORRECTABLE",
    "CONTAINED",
    "TENSOR_MEMORY_LEAK",
    "MPS_CLIENT_TERMINATED",
    "EXTERNAL_DEVICE",
}


class Health:
    """Why this process can no longer use the GPU, if it cannot. CUDA's fatal errors last until it exits."""

    failure: str | None = None


def check(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned, if it succeeded."""
    status = result[0]
    if status == SUCCESS:
        return result[-1]
    name = status.name.removeprefix("CUDA_ERROR_")
    if name == "OUT_OF_MEMORY":
        raise OutOfMemoryError("The GPU is out of memory. Use a smaller batch, or free what else holds it.")
    if name in _FATAL:
        Health.failure = f"CUDA failed fatally ({status.name}), so this process no longer uses the GPU."
        raise BackendError(Health.failure)
    raise BackendError(f"CUDA reported {status.name}.")


def _forked() -> None:
    Health.failure = (
        "This process was forked after tfbridge had opened the GPU, and CUDA does not survive a fork. "
        "Start workers before the first use, or with multiprocessing's 'spawn' method."
    )


@functools.cache
def _start() -> int:
    """How many GPUs there are."""
    try:
        version = check(cu.cuDriverGetVersion())
    except (RuntimeError, OSError) as error:
        raise BackendError(
            "No NVIDIA driver was found. The GPU backend needs release 580 or later."
        ) from error
    if version < LEAST_DRIVER:
        found = f"{version // 1000}.{version % 1000 // 10}"
        raise BackendError(f"The NVIDIA driver supports CUDA {found}, not 13. Install release 580 or later.")
    (status,) = cu.cuInit(0)
    if status != SUCCESS:
        raise BackendError(f"CUDA found no GPU ({status.name}). Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    os.register_at_fork(after_in_child=_forked)
    return check(cu.cuDeviceGetCount())


def find_device(index: int | None) -> Any:
    """The GPU, or with None the newest. Raises BackendError, with the cure, if tfbridge cannot use it."""
    if Health.failure:
        raise BackendError(Health.failure)
    count = _start()
    if index is None:
        index = max(range(count), key=lambda each: capability(check(cu.cuDeviceGet(each))), default=0)
    if index >= count:
        raise BackendError(f"There is no GPU {index}: this machine shows {count}. Pass a device below that.")
    device = check(cu.cuDeviceGet(index))
    if (found := capability(device)) < LEAST_CAPABILITY:
        raise BackendError(f"GPU {index} has compute capability {found / 10}; tfbridge needs 8.0.")
    return device


def attribute(device: Any, name: str) -> int:
    return check(
        cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
    )


def gpu_of(address: int) -> int | None:
    """The index of the GPU that has this memory, if CUDA knows it."""
    index, ordinal = ctypes.c_int(), int(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
    return None if _pointer_attribute()(ctypes.byref(index), ordinal, address) else index.value


@functools.cache
def _pointer_attribute() -> Any:
    """The driver's own function: through cuda-bindings 13.3, every pointer seems to lie on GPU 0."""
    found, look_up = ctypes.c_void_p(), ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2
    status = look_up(b"cuPointerGetAttribute", ctypes.byref(found), LEAST_DRIVER, ctypes.c_uint64(0), None)
    if status or not found.value:
        raise BackendError("The NVIDIA driver has no cuPointerGetAttribute.")
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint64)(found.value)


def capability(device: Any) -> int:
    return 10 * attribute(device, "COMPUTE_CAPABILITY_MAJOR") + attribute(device, "COMPUTE_CAPABILITY_MINOR")
