"""Reads --inputs."""

import os
import zipfile
import zlib
from collections.abc import Sequence

import numpy as np

from tfbridge.cli.command import CommandError
from tfbridge.cli.inputs.shapes import describe_ports, find_port, fits
from tfbridge.cli.terminal import format_port
from tfbridge.ir import Array, TensorType
from tfbridge.ir.types import BF16, COMPLEX
from tfbridge.runtime.bundle.conversion import ChangedValueError, convert
from tfbridge.translate import ForeignType, Port


def read_arrays(path: str, ports: Sequence[Port]) -> dict[str, Array]:
    """The file's arrays, by input name and in the inputs' dtypes."""
    arrays = _read(path)
    if not arrays:
        raise CommandError(f"{path} holds no array.")
    if len(arrays) == len(ports) == 1 or list(arrays) == [f"arr_{number}" for number in range(len(ports))]:
        chosen = list(ports)
    elif list(arrays) == [""]:
        raise CommandError(f"{path} holds one unnamed array, but the model takes {describe_ports(ports)}.")
    else:
        chosen = [find_port(name, ports, path) for name in arrays]
    return {port.name: _converted(array, port, path) for port, array in zip(chosen, arrays.values())}


def _read(path: str) -> dict[str, Array]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is cut short, or is not an .npz file"
        if "Object arrays" in str(error):
            cause = "it holds pickled objects. Save strings as np.array(texts, dtype=str)"
        raise CommandError(f"Cannot read {path}: {cause}.") from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise CommandError(f"Cannot read {path}: it is a zip archive, but not an .npz file.")
    return arrays


def _converted(array: Array, port: Port, path: str) -> Array:
    def refuse(cause: str) -> CommandError:
        given = TensorType.of(array)
        return CommandError(f"The input {port.name!r} is {format_port(port)}, but {path} has {given}{cause}.")

    if not fits(array.shape, port):
        raise refuse("")
    if isinstance(port.dtype, ForeignType):
        if array.dtype.kind not in "SU":
            raise refuse("")
        return (np.char.encode(array, "utf-8") if array.dtype.kind == "U" else array).astype(object)
    if array.dtype == np.dtype("V2"):  # All that an .npz file keeps of bfloat16.
        array = array.view(BF16).astype(np.float32)
    if array.dtype.kind not in ("biufc" if port.dtype in COMPLEX else "biuf"):
        raise refuse("")
    try:
        return np.asarray(convert(array, port.dtype), order="C")
    except ChangedValueError as error:
        raise refuse(f", with values that {port.dtype.name} cannot hold, such as {error.value}") from None
