"""Gives the worker processes the GPU in turn."""

import contextlib
import fcntl
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator


class Turns:
    """The kernel's own file lock wakes a waiter at once, and is freed when its holder dies."""

    def __init__(self, path: str, finish: Callable[[], None]) -> None:
        self._file, self._finish, self._held = os.open(path, os.O_RDWR), finish, False
        self.seconds: Counter[str] = Counter()
        """How long the GPU was held, by purpose."""

    @contextlib.contextmanager
    def take(self, purpose: str, shared: bool = False) -> Iterator[None]:
        if self._held:
            yield
            return
        fcntl.flock(self._file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        self._held, start = True, time.perf_counter()
        try:
            yield
            self._finish()
        finally:
            self._held = False
            self.seconds[purpose] += time.perf_counter() - start
            fcntl.flock(self._file, fcntl.LOCK_UN)
