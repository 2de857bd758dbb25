"""Finds out why a model did not load. TensorFlow and Keras seldom name the file or the cure."""

import contextlib
import json
import re
import zipfile
from pathlib import Path

import tensorflow as tf

from tfbridge.cli.models.locating import Kind, Location
from tfbridge.cli.models.running import cause_of

_SAFE_MODE = (
    "it holds Python code, such as a Lambda layer, which Keras's safe mode refuses to run. If you trust the "
    "file, load it in Python and save it with model.export()."
)
_READ_ERRORS = (tf.errors.OpError, OSError, IndexError, RuntimeError)
_UNKNOWN_OBJECT = re.compile(r"(?:Could not locate \w+|Unknown [\w ]+:) '([^']+)'")


def load_failure(location: Location, error: Exception) -> str:
    if location.kind in (Kind.KERAS, Kind.HDF5):
        return _keras_failure(location, error)
    if location.kind is not Kind.GRAPH and isinstance(error, _READ_ERRORS):
        return _weights_failure(location.weights_prefix) or cause_of(error)
    return cause_of(error)


def _weights_failure(prefix: Path) -> str | None:
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        for name in reader.get_variable_to_shape_map():
            reader.get_tensor(name)
    except (*_READ_ERRORS, ValueError):
        return f"its weights, {prefix}.index and {prefix.name}.data-*, are missing, cut short or damaged."
    return None


def _keras_failure(location: Location, error: Exception) -> str:
    text = str(error)
    if "safe_mode" in text:
        return _SAFE_MODE
    if "No model config found" in text:
        return "it holds weights, but no model. Build the model in Python and save it with model.export()."
    if (version := _keras_version(location)).startswith(("1.", "2.")):
        return (
            f"Keras {version} saved it, and Keras 3 cannot read it. Load it with the package tf_keras, "
            "and save it with model.export()."
        )
    if unknown := _UNKNOWN_OBJECT.search(text):
        return (
            f"it needs the Python code of {unknown[1]!r}, which is not in the file. Load it in the program "
            "that defines that, and save it with model.export()."
        )
    # Keras puts a whole configuration before the cause.
    return cause_of(ValueError(text.rpartition("Exception encountered: ")[2]))


def _keras_version(location: Location) -> str:
    """Of the Keras that wrote the file; empty if it does not say."""
    import h5py

    with contextlib.suppress(OSError, LookupError, ValueError, TypeError, zipfile.BadZipFile):
        if location.kind is Kind.HDF5:
            with h5py.File(location.path, "r") as file:
                return str(tf.compat.as_text(file.attrs["keras_version"]))
        with zipfile.ZipFile(location.path) as archive:
            return str(json.loads(archive.read("metadata.json"))["keras_version"])
    return ""
