"""Keeps Python's garbage collector out of the building of graphs."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Graphs are many small, lasting objects. Walking them again and again takes a third of a compile."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
