"""Reads and writes DLPack capsules."""

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tfbridge.backends.gpu.devices.base import Device
from tfbridge.errors import InputError
from tfbridge.ir import Shape, TensorType
from tfbridge.ir.types import BF16, DTYPES, E4M3, E5M2, row_major_strides

CPU, CUDA = 1, 2
NO_STREAM, DEFAULT_STREAM = -1, 1

_CODES = {
    dtype: 4 if dtype == BF16 else {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}[dtype.kind] for dtype in DTYPES
} | {E4M3: 10, E5M2: 12}
_DTYPES = {(code, 8 * dtype.itemsize, 1): dtype for dtype, code in _CODES.items()}


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Borrowed(NamedTuple):
    """Another library's tensor, valid while `capsule` lives."""

    address: int
    type: TensorType
    strides: Shape | None
    """In elements; None if row-major."""
    device: tuple[int, int]
    capsule: object


def read(capsule: Any) -> Borrowed:
    """The capsule stays unconsumed, so dropping it releases the tensor."""
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise InputError(f"tfbridge has no dtype for DLPack's type {tensor.code} of {tensor.bits} bits.")
    shape = tuple(tensor.shape[: tensor.rank])
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else None
    if strides and all(n == 1 or a == b for n, a, b in zip(shape, strides, row_major_strides(shape))):
        strides = None
    device = tensor.device_type, tensor.device_id
    return Borrowed(
        tensor.data + tensor.byte_offset, TensorType(dtype, shape), strides or None, device, capsule
    )


def borrow(array: Any, device: Device) -> Borrowed:
    """An array that says it lies on `device`, whose later work then waits for whatever writes the array."""
    if device.dlpack_device[0] != CUDA:
        return read(array.__dlpack__(stream=None))
    try:
        capsule = array.__dlpack__(stream=DEFAULT_STREAM)
    except (RuntimeError, TypeError, ValueError, BufferError):
        return _borrow_without_stream(array, device)
    return read(capsule)


def _borrow_without_stream(array: Any, device: Device) -> Borrowed:
    """TensorFlow refuses a stream, and computes on streams that ours does not wait for."""
    tensor = read(array.__dlpack__())
    with device:
        # It also numbers only the GPUs that it was told to use.
        if tensor.type.size and not device.holds(tensor.address):
            raise InputError(
                f"An input says that it lies on GPU {tensor.device[1]}, but CUDA finds it on another. Choose "
                "GPUs with CUDA_VISIBLE_DEVICES, so that every library numbers them alike."
            )
        device.wait_for_others()
    return tensor


class _Holder(SimpleNamespace):
    """Shows NumPy an address, and keeps its owner alive."""


def describe(address: int, type: TensorType, device: tuple[int, int], owner: object) -> Any:
    """A capsule that keeps `owner` alive until its consumer lets go.

    NumPy makes it, over an address that it never reads, because the capsule's deleter must be C code.
    """
    typestr = "<u2" if type.dtype == BF16 else type.dtype.str
    interface = {"version": 3, "data": (address, False), "shape": type.shape, "typestr": typestr}
    capsule = np.asarray(_Holder(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    (tensor.device_type, tensor.device_id), tensor.code = device, _CODES[type.dtype]
    return capsule
