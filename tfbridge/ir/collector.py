"""Pauses Python's garbage collector, which the whole process shares, for any number of threads."""

import contextlib
import gc
import os
import threading
from collections.abc import Iterator


class _Pauses:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: set[object] = set()
        self._resume = False

    def begin(self, pause: object) -> None:
        with self._lock:
            self._open.add(pause)
            self._resume |= gc.isenabled()
            gc.disable()

    def end(self, pause: object) -> None:
        with self._lock:
            self._open.discard(pause)
            if self._resume and not self._open:
                self._resume = False
                gc.enable()

    def end_all(self) -> None:
        """A forked child has none of the threads that would end their pauses or free the lock."""
        self._lock, self._open = threading.Lock(), set()
        self.end(None)


_PAUSES = _Pauses()
os.register_at_fork(after_in_child=_PAUSES.end_all)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Graphs are many small, lasting objects. Walking them again and again takes a third of a compile."""
    pause = object()
    try:
        _PAUSES.begin(pause)
        yield
    finally:
        _PAUSES.end(pause)
