"""Reads and writes a bundle's file."""

import errno
import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tfbridge.files import replacing
from tfbridge.ir import Array
from tfbridge.ir.types import BF16, C64, C128, DTYPE_BY_NAME, E4M3, E5M2, F32, F64, U8, U16
from tfbridge.runtime.bundle import manifest
from tfbridge.runtime.bundle.contents import MAX_HEADER_BYTES, VERSION, BundleError, Contents
from tfbridge.runtime.options import PRECISIONS

_FORMAT = "tfbridge"
_WEIGHT = "weight/"
_STORED_AS = {E4M3: U8, E5M2: U8, BF16: U16, C64: F32, C128: F64}
"""The dtypes that safetensors cannot exchange with NumPy."""

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    """Write the file whole or not at all. Raises OSError if the write fails."""
    path = Path(path)
    try:
        tensors, metadata = _encode(contents)
    except BundleError as error:
        raise BundleError(f"Cannot write the bundle {path}: {error}.") from None
    with replacing(path) as partial:
        _save(tensors, partial, metadata)
        if _header_size(partial) > MAX_HEADER_BYTES:
            raise BundleError(
                f"Cannot write the bundle {path}: its graph is above {MAX_HEADER_BYTES:,} bytes."
            )


def _save(tensors: dict[str, Array], path: Path, metadata: dict[str, str]) -> None:
    try:
        safetensors.numpy.save_file(tensors, path, metadata)
    except safetensors.SafetensorError as error:
        # safetensors has one type of error, and gives the system's number only in its text.
        if number := re.search(r"(?:os error|Os \{ code:) (\d+)", str(error)):
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from None
        raise OSError(errno.EIO, str(error)) from None


def _encode(contents: Contents) -> tuple[dict[str, Array], dict[str, str]]:
    encoder = manifest.Encoder()
    graph = encoder.subgraph(contents.subgraph)
    arrays = encoder.constants | {_WEIGHT + name: array for name, array in contents.weights.items()}
    stored = {name: _to_stored(np.asarray(array, order="C")) for name, array in arrays.items()}
    description = {
        "graph": graph,
        "input_names": contents.input_names,
        "structure": manifest.encode_structure(contents.structure),
        "allow_tf32": contents.allow_tf32,
        "precision": contents.precision,
        "tensors": {name: [a.dtype.name, a.shape, _checksum(stored[name])] for name, a in arrays.items()},
    }
    if contents.variables:
        description["variables"] = [[name, *written] for name, written in contents.variables.items()]
    text = json.dumps(description, separators=(",", ":"))
    checksum = str(zlib.crc32(text.encode()))
    return stored, {"format": _FORMAT, "version": str(contents.version), "manifest": text, "crc32": checksum}


def _to_stored(array: Array) -> Array:
    return array.reshape(-1).view(_STORED_AS[array.dtype]) if array.dtype in _STORED_AS else array


def _checksum(array: Array) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def _header_size(path: str | os.PathLike[str]) -> int:
    with open(path, "rb") as file:
        return int.from_bytes(file.read(8), "little")


def read(path: str | os.PathLike[str]) -> Contents:
    """Read and check a bundle. Raises BundleError for a bad file and OSError for a missing one."""
    header_size = _header_size(path)
    try:
        if not 0 < header_size < os.path.getsize(path):
            raise BundleError("it is cut short, or is not a safetensors file")
        if header_size > MAX_HEADER_BYTES:
            raise BundleError(f"its graph is larger than the limit of {MAX_HEADER_BYTES:,} bytes")
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            description = _description(file.metadata() or {})
            tensors = {name: _tensor(file, name, *entry) for name, entry in description["tensors"].items()}
        return _decode(description, tensors)
    except BundleError as error:
        raise BundleError(f"Cannot load the bundle {path}: {error}.") from None
    except (safetensors.SafetensorError, *_MALFORMED) as error:
        raise BundleError(f"Cannot load the bundle {path}: it is damaged ({error!r:.200}).") from error


def _description(metadata: Mapping[str, str]) -> Any:
    if metadata.get("format") != _FORMAT:
        raise BundleError("it is a safetensors file that tfbridge.export did not write")
    if (version := metadata.get("version")) not in [str(n) for n in range(1, VERSION + 1)]:
        raise BundleError(
            f"it has format version {version!s:.20}, and this tfbridge reads versions 1 to {VERSION}. "
            "A newer bundle needs a newer tfbridge"
        )
    if str(zlib.crc32(metadata["manifest"].encode())) != metadata["crc32"]:
        raise BundleError("it is damaged: the graph does not match its checksum")
    return json.loads(metadata["manifest"])


def _tensor(file: Any, name: str, dtype: str, shape: list[int], checksum: int) -> Array:
    stored = file.get_tensor(name)
    if _checksum(stored) != checksum:
        raise BundleError(f"it is damaged: the tensor {name!r} does not match its checksum")
    if stored.dtype != _STORED_AS.get(DTYPE_BY_NAME[dtype], DTYPE_BY_NAME[dtype]):
        raise BundleError(f"it is damaged: the tensor {name!r} is not stored as {dtype}")
    return stored.view(DTYPE_BY_NAME[dtype]).reshape(shape)


def _decode(description: Any, tensors: Mapping[str, Array]) -> Contents:
    subgraph = manifest.Decoder(tensors).subgraph(description["graph"])
    if any(port.dtype.name not in DTYPE_BY_NAME for port in subgraph.inputs + subgraph.weights):
        raise BundleError("an input or a weight has a dtype that tfbridge does not run")
    names = tuple(manifest.expect(name, str, "an input's name") for name in description["input_names"])
    if not len(set(names)) == len(names) == len(subgraph.inputs):
        raise BundleError("its inputs do not have one name each")
    if description["precision"] not in (None, *PRECISIONS):
        raise BundleError("its precision is not known")
    return Contents(
        subgraph,
        names,
        manifest.decode_structure(description["structure"], len(subgraph.outputs)),
        {name.removeprefix(_WEIGHT): array for name, array in tensors.items() if name.startswith(_WEIGHT)},
        manifest.expect(description["allow_tf32"], bool, "the TF32 switch"),
        description["precision"],
        manifest.decode_variables(description.get("variables", []), subgraph),
    )
