"""Loads the device's C library, and answers the calls of its stream executor."""

import ctypes
from collections.abc import Sequence
from ctypes import c_char_p, c_int, py_object
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tfbridge.errors import OutOfMemoryError
from tfbridge.ir import Array
from tfbridge.ir.types import U8
from tfbridge.runtime.resident.blocks import Block, Home

PATH = Path(__file__).parent / "libtfbridge_device.abi3.so"
RESOURCE_EXHAUSTED, INTERNAL = 8, 13

OnDevice: TypeAlias = tuple[Block, int]
"""A block and an offset."""
OnHost: TypeAlias = tuple[None, int]
"""None and an address."""

homes: list[Home] = []
"""By the device's number."""
_NAMES = {"GPU": b"NVIDIA GPU", "CPU": b"host memory", "INTERPRETER": b"host memory"}


def load(kind: type[ctypes.CDLL] = ctypes.PyDLL) -> ctypes.CDLL:
    if not PATH.exists():
        raise ImportError(f"{PATH} is not built. Install tfbridge with pip, as in `pip install -e .`.")
    return kind(str(PATH))


def offer(devices: Sequence[Home]) -> None:
    """These are the devices that `SE_InitPlugin` will register."""
    # The library keeps these for ever, so their backends are not torn down while Python is.
    homes[:] = kept = tuple(devices)
    set_devices = load().tfb_set_devices
    set_devices.restype, set_devices.argtypes = None, (c_int, c_char_p, py_object, py_object)
    set_devices(len(homes), _NAMES[homes[0].name], lambda ordinal, size: Block(kept[ordinal], size), _serve)


def host_bytes(address: int, nbytes: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(address)) if nbytes else b"", U8)


def _upload(target: OnDevice, source: OnHost, nbytes: int) -> None:
    target[0].write(target[1], host_bytes(source[1], nbytes))


def _download(target: OnHost, source: OnDevice | OnHost, nbytes: int) -> None:
    """A function returns its variants on the host, even to a caller that takes them to be on the device."""
    block, start = source
    host_bytes(target[1], nbytes)[:] = block.read(start, nbytes) if block else host_bytes(start, nbytes)


def _copy(target: OnDevice, source: OnDevice | OnHost, nbytes: int) -> None:
    if source[0] is None:
        _upload(target, source, nbytes)
    else:
        target[0].copy_from(target[1], *source, nbytes)


def _fill(target: OnDevice, word: int, nbytes: int) -> None:
    target[0].write(target[1], np.full(-(-nbytes // 4), word, np.uint32).view(U8)[:nbytes])


_REQUESTS: dict[str, Any] = {
    "upload": _upload,
    "download": _download,
    "copy": _copy,
    "fill": _fill,
    "synchronize": lambda ordinal: homes[ordinal].synchronize(),
}


def _serve(request: str, *arguments: Any) -> tuple[int, str] | None:
    try:
        _REQUESTS[request](*arguments)
    except Exception as error:
        code = RESOURCE_EXHAUSTED if isinstance(error, OutOfMemoryError | MemoryError) else INTERNAL
        return code, f"tfbridge cannot {request} on the device BRIDGE. {error}"
    return None
