"""The device's C library, and the part of TensorFlow's C API that only its kernels use."""

import atexit
import ctypes
import os
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int32, c_size_t, py_object

import tensorflow as tf

from tfbridge.bridge.native import c_api
from tfbridge.bridge.native.c_api import Pointer, _declare, _quick, _slow
from tfbridge.runtime.resident import library

_device, _device_slow = library.load(), library.load(ctypes.CDLL)

keep_on_host = _quick("KernelBuilder_HostMemory", None, Pointer, c_char_p)
require_type = _quick("KernelBuilder_TypeConstraint", None, Pointer, c_char_p, c_int, Pointer)
set_priority = _quick("KernelBuilder_Priority", None, Pointer, c_int32)
device_number = _quick("GetDeviceId", c_int, Pointer)
output_type = _quick("ExpectedOutputDataType", c_int, Pointer, c_int)
output_is_on_host = _quick("IsHostMemoryOutput", c_bool, Pointer, c_int, Pointer)
allocate_output = _quick("AllocateOutput", Pointer, Pointer, c_int, c_int, Pointer, c_int, c_size_t, Pointer)
forward_or_allocate_output = _quick(
    "ForwardInputOrAllocateOutput", Pointer, Pointer, Pointer, c_int, c_int, Pointer, c_int, Pointer, Pointer
)
set_output = _quick("SetOutput", None, Pointer, c_int, Pointer, Pointer)
run_session = _slow(
    "SessionRun", None, *[Pointer] * 4, c_int, Pointer, Pointer, c_int, Pointer, c_int, Pointer, Pointer
)

hide_from_this_thread = _declare(_device, "tfb_hide_devices", None, c_bool)
describe = _declare(_device, "tfb_describe", py_object, Pointer)
KERNEL_CALLBACKS = _device["tfb_device_create"], _device["tfb_device_compute"], _device["tfb_device_delete"]
PASS_ON_CALLBACKS = None, _device["tfb_pass_on"], None


class _Closer:
    """Keeps TensorFlow's threads out of Python from the moment that it is dropped."""

    def __del__(self) -> None:
        _declare(_device_slow, "tfb_close", None)()


def connect(make_kernel: Callable[[int, int], object]) -> None:
    """Give the library TensorFlow's functions, and the maker of its kernels."""
    tensorflow = c_api._tensorflow._handle
    bind = _declare(_device, "tfb_bind", c_char_p, Pointer)
    set_kernels = _declare(_device, "tfb_set_device_kernels", c_char_p, Pointer, py_object, Pointer)
    if missing := bind(tensorflow) or set_kernels(tensorflow, make_kernel, c_api._shim["TF_InitGraph"]):
        raise ImportError(f"TensorFlow {tf.__version__} lacks {os.fsdecode(missing)}, which tfbridge needs.")
    atexit.register(id, _Closer())
