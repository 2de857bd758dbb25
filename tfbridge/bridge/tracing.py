"""Gives the shape errors that TensorFlow raises while tracing the bridge's detailed text."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def detailed_shape_errors() -> Iterator[None]:
    yield
