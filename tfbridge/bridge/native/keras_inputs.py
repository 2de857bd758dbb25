"""Reads how a Keras model nests its inputs."""

import contextlib
from typing import Any


def declared_inputs(model: Any) -> Any:
    """A Keras model's symbolic inputs, nested as it takes them, or None."""
    # Keras 3 and Keras 2 keep the nesting under these names, and their `inputs` is flat.
    for name in ("_inputs_struct", "_nested_inputs", "inputs"):
        with contextlib.suppress(AttributeError, ValueError):
            declared = getattr(model, name)
            if isinstance(declared, list) and len(declared) <= 1:
                return declared[0] if declared else None
            return declared
    return None
