"""Calls TensorFlow's functions with arrays."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbridge.cli.command import one_line
from tfbridge.cli.models.base import RefusedError, Runner
from tfbridge.errors import InputError
from tfbridge.ir import Array


@contextlib.contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (tf.errors.OpError, ValueError) as error:
        raise RefusedError(f"The model failed: {cause_of(error, 1000)}") from error


def cause_of(error: Exception, most: int = 400) -> str:
    """TensorFlow's message, without the call stacks that it quotes."""
    text = str(getattr(error, "message", error)).split("\n\t [[")[0]
    lines = text.splitlines()
    if "Detected at node" in text:
        last_frame = max((n for n, line in enumerate(lines) if line.lstrip().startswith("File ")), default=-1)
        lines = [line for line in lines[last_frame + 1 :] if not line.startswith(_NOISE)]
    return one_line(ValueError(" ".join(lines)) if lines else error, most)


_NOISE = ("Graph execution error", "Detected at node", "<stack traces unavailable>")


def runner(function: Callable[..., Any]) -> Runner:
    """`function` takes a tensor for each input, and returns a nest of tensors."""

    def run(arrays: Sequence[Array]) -> list[Array]:
        with refusals():
            results = tf.nest.flatten(function(*map(tf.constant, arrays)), expand_composites=True)
            return [_to_array(tensor) for tensor in results if tensor is not None]

    return run


def _to_array(tensor: Any) -> Array:
    return np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None)
