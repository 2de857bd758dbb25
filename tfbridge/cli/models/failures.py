"""Finds out why a model did not load. TensorFlow and Keras seldom name the file or the cure."""

import re
from pathlib import Path

import tensorflow as tf

from tfbridge.cli.models import keras_2
from tfbridge.cli.models.locating import FileKind, Location
from tfbridge.cli.models.running import cause_of

_SAFE_MODE = (
    "it holds Python code, such as a Lambda layer, which Keras's safe mode refuses to run. If you trust the "
    "file, load it in Python and save it with model.export()."
)
_READ_ERRORS = (tf.errors.OpError, OSError, IndexError, RuntimeError)
_UNKNOWN_OBJECT = re.compile(r"(?:Could not locate \w+|Unknown [\w ]+:) '([^']+)'")


def load_failure(location: Location, error: Exception) -> str:
    if location.kind in (FileKind.KERAS, FileKind.HDF5):
        return _keras_failure(location, error)
    if location.kind is not FileKind.GRAPH and isinstance(error, _READ_ERRORS):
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
    if "safe_mode" in text or isinstance(error, keras_2.HoldsCodeError):
        return _SAFE_MODE
    if "No model config found" in text:
        return "it holds weights, but no model. Build the model in Python and save it with model.export()."
    if keras_2.is_keras_2(location) and not keras_2.has_tf_keras():
        series = ".".join(tf.__version__.split(".")[:2])
        return (
            f"Keras {keras_2.keras_version(location)} saved it, and Keras 3 cannot read it. "
            f"Run: pip install --no-deps 'tf-keras=={series}.*'"
        )
    if needed := [text] if isinstance(error, keras_2.NeedsCodeError) else _UNKNOWN_OBJECT.findall(text):
        return (
            f"it needs the Python code of {needed[0]!r}, which is not in the file. Load it in the program "
            "that defines that, and save it with model.export()."
        )
    # Keras puts a whole configuration before the cause.
    return cause_of(ValueError(text.rpartition("Exception encountered: ")[2]))
