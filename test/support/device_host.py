"""A small host for the device's C library, which calls its stream executor as TensorFlow does.

It declares the interface's structs by itself, and needs no TensorFlow.
"""

import ctypes
import functools
import itertools
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_int32, c_int64, c_size_t, c_ubyte, c_uint64, c_void_p

import numpy as np

from tfbridge.runtime.resident import library

EXECUTOR = """
allocate deallocate host_memory_allocate host_memory_deallocate unified_memory_allocate
unified_memory_deallocate get_allocator_stats device_memory_usage
create_stream destroy_stream create_stream_dependency get_stream_status
create_event destroy_event get_event_status record_event wait_for_event create_timer destroy_timer
start_timer stop_timer
memcpy_dtoh memcpy_htod memcpy_dtod sync_memcpy_dtoh sync_memcpy_htod sync_memcpy_dtod
block_host_for_event block_host_until_done synchronize_all_activity mem_zero memset memset32 host_callback
"""
PLATFORM_FUNCTIONS = """
get_device_count create_device destroy_device create_device_fns destroy_device_fns create_stream_executor
destroy_stream_executor create_timer_fns destroy_timer_fns
"""
EVENT_COMPLETE = 3


def _struct(**fields):
    fields = [("struct_size", c_size_t), ("ext", c_void_p), *fields.items()]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


def _pointers(names):
    return dict.fromkeys(names.split(), c_void_p)


Memory = _struct(opaque=c_void_p, size=c_uint64, payload=c_uint64)
Device = _struct(ordinal=c_int32, handle=c_void_p, hardware_name=c_char_p, vendor=c_char_p, bus=c_char_p)
Platform = _struct(name=c_char_p, type=c_char_p, unified=c_ubyte, bfc=c_ubyte, growth=c_ubyte)
Registration = _struct(
    **dict.fromkeys(["major", "minor", "patch"], c_int32),
    **_pointers("platform functions destroy destroy_fns"),
)
Executor, PlatformFunctions = _struct(**_pointers(EXECUTOR)), _struct(**_pointers(PLATFORM_FUNCTIONS))
DeviceParams, ExecutorParams = _struct(ordinal=c_int32, device=c_void_p), _struct(executor=c_void_p)


class Failed(Exception):
    """A status's code and message."""


_statuses, _numbers = {}, itertools.count(1)
_STATUS_FUNCTIONS = (
    CFUNCTYPE(c_void_p)(lambda: next(_numbers)),
    CFUNCTYPE(None, c_void_p)(lambda status: _statuses.pop(status, None)),
    CFUNCTYPE(None, c_void_p, c_int, c_char_p)(
        lambda status, code, text: _statuses.update({status: (code, text)})
    ),
)


def _call(function, *arguments, result=None):
    """Without the GIL, as from TensorFlow's threads. A status goes last, and is raised if it is set."""
    status = next(_numbers)
    words = [
        byref(x) if isinstance(x, ctypes.Structure) else c_uint64(x) if isinstance(x, int) else x
        for x in (*arguments, status)
    ]
    returned = ctypes.cast(function, CFUNCTYPE(result))(*words)
    if failure := _statuses.pop(status, None):
        raise Failed(failure[0], failure[1].decode())
    return returned


class Host:
    """One device. Each callback of its executor is a method that takes the arguments after the device."""

    def __init__(self, homes, ordinal=0):
        plugin = library.load(ctypes.CDLL)
        plugin.tfb_bind_statuses(*_STATUS_FUNCTIONS)
        library.offer(homes)
        self.platform, functions, count = Platform(), PlatformFunctions(), c_int()
        self._device, self._executor = Device(), Executor()
        place = ctypes.addressof
        _call(plugin.SE_InitPlugin, Registration(platform=place(self.platform), functions=place(functions)))
        _call(functions.get_device_count, self.platform, byref(count))
        _call(
            functions.create_device, self.platform, DeviceParams(ordinal=ordinal, device=place(self._device))
        )
        _call(functions.create_stream_executor, self.platform, ExecutorParams(executor=place(self._executor)))
        self.device_count, self.stream = count.value, self.handle("create_stream")

    def __getattr__(self, callback):
        return functools.partial(_call, getattr(self._executor, callback), self._device)

    def handle(self, callback):
        getattr(self, callback)(byref(made := c_void_p()))
        return made

    def new(self, nbytes):
        self.allocate(nbytes, c_int64(0), memory := Memory())
        return memory

    def upload(self, array, memory=None):
        memory = memory or self.new(array.nbytes)
        self.memcpy_htod(self.stream, memory, array.ctypes.data, array.nbytes)
        return memory

    def download(self, memory, like):
        array = np.empty_like(like)
        self.memcpy_dtoh(self.stream, array.ctypes.data, memory, array.nbytes)
        return array


def inside(memory, offset):
    return Memory(opaque=memory.opaque + offset, size=memory.size - offset)


def block_of(memory):
    """As a kernel finds it."""
    locate = library.load().tfb_locate
    locate.restype, locate.argtypes = ctypes.py_object, [c_void_p]
    return locate(memory.opaque)[0]
