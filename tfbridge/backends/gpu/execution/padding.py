"""Moves true tensors into and out of ports that are larger."""

from collections.abc import Sequence
from typing import Any

from tfbridge.backends.gpu.devices.base import Device
from tfbridge.backends.gpu.execution.arrays import DeviceArray
from tfbridge.backends.padding import Trim, poison
from tfbridge.ir import Array, TensorType


def fill_start(device: Device, address: int, nbytes: int, array: Array | DeviceArray) -> None:
    """Put an input at the start of a port of `nbytes`."""
    used = array.nbytes
    if isinstance(array, DeviceArray):
        if used:
            device.copy(address, array.address, used)
    elif used:
        device.write(address, array)
    if device.poisons and used < nbytes:
        device.write(address + used, poison(array.dtype, (nbytes - used) // array.dtype.itemsize))


def trimmed(
    device: Device, ports: Sequence[tuple[int, TensorType]], trim: Trim, holds: bool, to_host: bool
) -> list[Any]:
    """New arrays with the true elements of these outputs, which are all but the verdict and the updates."""
    counts = device.read(ports[-1:]) if trim.counted else []
    ports = ports[: len(ports) - trim.counted]
    if not holds:
        return [None] * len(ports) + counts
    shapes = trim.shapes(counts[0] if counts else None)
    true = [(at, TensorType(type.dtype, shape)) for (at, type), shape in zip(ports, shapes, strict=True)]
    if to_host:
        return device.read(true) + counts
    results: list[Any] = [DeviceArray.empty(device, type) for _, type in true]
    for result, (address, type) in zip(results, true):
        if type.size:
            device.copy(result.address, address, type.nbytes)
    return results + counts
