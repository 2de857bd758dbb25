"""Opens the files of Keras 2 with tf_keras.

Its safe mode does not cover HDF5, imports any module that a file names, and calls any of TensorFlow's
functions. So a file is first read here, and may name only Keras's own layers and TensorFlow's arithmetic.
"""

import builtins
import contextlib
import functools
import importlib.util
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfbridge.cli.models.locating import FileKind, Location

_KERAS_MODULE = re.compile(
    r"(tf_)?keras(\.src)?(\.(activations|constraints|engine|initializers|layers|losses|metrics"
    r"|mixed_precision|models|optimizers|regularizers|experimental)(\.\w+)*)?"
)
_KERAS_FUNCTION_MODULE = re.compile(r"(tf_)?keras(\.src)?\.(activations|losses|metrics)")
_ARITHMETIC_MODULE = re.compile(
    r"tensorflow\.python\.(framework\.tensor_conversion|ops\.(gen_)?(array|bincount|bitwise|check|clip"
    r"|ctc|data_flow|embedding|histogram|image|linalg|manip|math|nn|numerics|ragged|random|sets|signal|sort"
    r"|sparse|special_math|spectral|stateless_random|string|tensor_getitem|tensor_math)([._]\w+)*)"
)
_SPEC_MODULE = re.compile(r"tensorflow\.python\.(framework\.\w*(tensor|spec)|ops\.ragged\.ragged_tensor)")
_COMPOSITES = ("RaggedTensor", "SparseTensor", "sparse.SparseTensor")


class HoldsCodeError(ValueError):
    """The file has Python's bytecode or a pickle in it."""


class NeedsCodeError(ValueError):
    """The file names a function or a class, which is the argument, that is not known to be harmless."""


def keras_version(location: Location) -> str:
    """Of the Keras that wrote the file; empty if it does not say."""
    import h5py

    with contextlib.suppress(OSError, LookupError, ValueError, TypeError, zipfile.BadZipFile):
        if location.kind is FileKind.HDF5:
            with h5py.File(location.path, "r") as file:
                return str(tf.compat.as_text(file.attrs["keras_version"]))
        with zipfile.ZipFile(location.path) as archive:
            return str(json.loads(archive.read("metadata.json"))["keras_version"])
    return ""


def is_keras_2(location: Location) -> bool:
    return keras_version(location).startswith(("1.", "2."))


def has_tf_keras() -> bool:
    return importlib.util.find_spec("tf_keras") is not None


def load_model(path: Path) -> Any:
    """The suffix of `path` tells its format."""
    for entry in _dicts(_configuration(path)):
        _require_harmless(entry)
    import tf_keras

    return tf_keras.models.load_model(str(path), compile=False, safe_mode=True)


def _configuration(path: Path) -> Any:
    import h5py

    if path.suffix == ".h5":
        with h5py.File(path, "r") as file:
            return json.loads(file.attrs.get("model_config", "null"))
    with zipfile.ZipFile(path) as archive:
        if "model.weights.npz" in archive.namelist():
            raise HoldsCodeError
        # What the model was trained with is not loaded, so it may be the user's own.
        return json.loads(archive.read("config.json")) | {"compile_config": None}


def _dicts(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _dicts(item)


def _require_harmless(entry: dict[str, Any]) -> None:
    """It goes by an entry's keys, since a file can give one class the name of another."""
    if entry.get("class_name") == "__lambda__" or any(
        key.endswith("_type") and value == "lambda" for key, value in entry.items()
    ):
        raise HoldsCodeError
    if isinstance(function := entry.get("function"), str) and not _is_arithmetic(function):
        raise NeedsCodeError(function)
    if "cls_symbol" in entry and entry["cls_symbol"] not in _COMPOSITES:
        raise NeedsCodeError(entry["cls_symbol"])
    for key in ("attr_name", "method_name"):
        if isinstance(entry.get(key), str) and entry[key].startswith("_"):
            raise NeedsCodeError(entry[key])
    if "class_name" in entry and entry.get("module"):
        name = str(entry.get("config") if entry["class_name"] == "function" else entry["class_name"])
        if not _may_import(str(entry["module"]), name, entry):
            raise NeedsCodeError(name)


def _may_import(module: str, name: str, entry: dict[str, Any]) -> bool:
    names = [name, str(entry.get("registered_name")), str(entry.get("spec_name"))]
    if any("." in each for each in names):  # It would reach into the modules that the module imports.
        return False
    if entry["class_name"] == "__typespec__":
        return bool(_SPEC_MODULE.fullmatch(module))
    if entry["class_name"] != "function":
        return bool(_KERAS_MODULE.fullmatch(module))
    if module == "builtins":  # As Keras records a function of its own that was given by name.
        return not any(hasattr(builtins, each) for each in names if each != "None")
    return bool(_KERAS_FUNCTION_MODULE.fullmatch(module) or _ARITHMETIC_MODULE.fullmatch(module))


def _is_arithmetic(symbol: str) -> bool:
    """`symbol` is what follows "tf." in a function's name."""
    if symbol.startswith("keras."):
        return symbol.startswith("keras.activations.")
    function = functools.reduce(lambda owner, name: getattr(owner, name, None), symbol.split("."), tf)
    return bool(_ARITHMETIC_MODULE.fullmatch(str(getattr(function, "__module__", ""))))
