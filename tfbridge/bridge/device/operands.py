"""A kernel's tensors as the C library describes them, and the setting of its outputs."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tfbridge.bridge.graph.nodes import to_dtype
from tfbridge.bridge.native import c_api, device_api
from tfbridge.errors import UnsupportedError
from tfbridge.ir import Array, Shape, TensorType
from tfbridge.runtime.resident.blocks import Block, Home
from tfbridge.runtime.resident.library import host_bytes
from tfbridge.runtime.state import Variable
from tfbridge.translate import ForeignType

Operand: TypeAlias = tuple[int, int, Shape, tuple[Block | None, int]]
"""A TF_Tensor, its dtype and shape, and its block and offset. Without a block, that is a host address."""


class StatusIsSet(Exception):
    """TensorFlow has failed, and its own error is in the kernel's status."""


def check(status: int) -> None:
    if c_api.get_code(status):
        raise StatusIsSet


@functools.lru_cache(maxsize=4096)
def tensor_type(enum: int, shape: Shape) -> TensorType:
    if isinstance(dtype := to_dtype(enum), ForeignType):
        raise UnsupportedError(f"The backend has no type {dtype.name}.")
    return TensorType(dtype, shape)


def dims(shape: Shape) -> Any:
    return (ctypes.c_int64 * len(shape))(*shape)


def for_reading(operand: Operand) -> Variable | Array:
    _, enum, shape, (block, offset) = operand
    type = tensor_type(enum, shape)
    if block is None:
        return host_bytes(offset, type.nbytes).view(type.dtype).reshape(shape)
    return block.variable(type, offset)


def for_writing(operand: Operand, home: Home) -> Variable:
    _, enum, shape, (block, offset) = operand
    type = tensor_type(enum, shape)
    if block is None and not type.size:
        return Variable.upload(home.backend, np.empty(shape, type.dtype))
    if block is None or offset:
        raise UnsupportedError("A variable shares its memory, and so cannot be written in place.")
    return block.writable(type)


def set_results(context: int, status: int, results: Sequence[Any]) -> None:
    """The backend's new arrays become the outputs, without a copy."""
    for index, result in enumerate(results):
        enum, shape = device_api.output_type(context, index), tuple(result.shape)
        type = tensor_type(enum, shape)
        if type.dtype != result.dtype:
            raise TypeError(f"result {index} is {result.dtype}, not {type.dtype}")
        tensor = device_api.allocate_output(
            context, index, enum, dims(shape), len(shape), type.nbytes, status
        )
        check(status)
        try:
            if block := device_api.describe(tensor)[3][0]:
                block.take(result)
            elif type.size:
                raise TypeError(f"result {index} is wanted on the host")
        finally:
            c_api.delete_tensor(tensor)
