"""Two facts that TensorFlow's C API keeps to itself, read from the C++ objects behind it.

The layouts are private, so they are tried with reads that cannot crash. Where they differ, the answer
is "unknown" and the callers make do with the C API.
"""

import ctypes
import functools
import os

import tensorflow as tf

from tfbridge.bridge.native import c_api

WORD = 8
_BUFFER_IN_TENSOR = 4 * WORD  # After the vtable and the shape.
_REFERENCES_IN_BUFFER = WORD
_DATA_IN_BUFFER = 2 * WORD
_ID_IN_ITEM = WORD  # A std::string after the vtable.
_LONGEST_ID = 4096


def _read(address: int, size: int) -> bytes:
    """The bytes at an address, or none if it is not mapped: the kernel checks what a pipe is given."""
    source, sink = os.pipe()
    try:
        os.write(sink, (ctypes.c_char * size).from_address(address))
        return os.read(source, size)
    except OSError:
        return b""
    finally:
        os.close(source)
        os.close(sink)


def _word(address: int) -> int:
    return int.from_bytes(_read(address, WORD), "little")


@functools.cache
def buffer_offset() -> int:
    """Where the object behind a TF_Tensor keeps its buffer, or 0 if that is unknown."""
    tensor = c_api.allocate_tensor(tf.float32.as_datatype_enum, None, 0, 4)
    buffer = _word(_word(tensor) + _BUFFER_IN_TENSOR)
    found = _word(buffer + _REFERENCES_IN_BUFFER), _word(buffer + _DATA_IN_BUFFER)
    expected = 1, c_api.tensor_data(tensor)
    c_api.delete_tensor(tensor)
    return _BUFFER_IN_TENSOR if found == expected else 0


def reference_count(buffer: int) -> ctypes.c_int64:
    """A live view of the number of tensors that share a buffer."""
    return ctypes.c_int64.from_address(buffer + _REFERENCES_IN_BUFFER)


def item_id(item: int) -> str:
    """A Grappler item's id, which for a function is its name, or "" if that is unknown."""
    start, length = _word(item + _ID_IN_ITEM), _word(item + _ID_IN_ITEM + WORD)
    return _read(start, length).decode(errors="replace") if 0 < length <= _LONGEST_ID else ""
