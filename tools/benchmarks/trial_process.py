"""A process that holds one trial, and calls its methods when asked."""

import multiprocessing
import os
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

_CRASH = "its process crashed"

_trial: Any = None
"""In a worker, its one trial."""


class _Failure(Exception):
    """An exception as text, since not every library's exceptions survive pickling."""


def _take_step(step: str, begin: Callable[[], Any]) -> Any:
    global _trial
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        _trial = _trial or begin()
        return getattr(_trial, step)()
    except Exception as error:
        traceback.print_exc()
        raise _Failure(f"{type(error).__name__}: {error}") from None


class Worker:
    def __init__(self, begin: Callable[[], Any]) -> None:
        self._begin = begin
        self.failure: str | None = None
        # A pool fails all of its tasks when one process dies, so each process is a pool of its own.
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    @property
    def crashed(self) -> bool:
        return self.failure == _CRASH

    def start(self, step: str) -> Future[Any]:
        return self._pool.submit(_take_step, step, self._begin)

    def outcome(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except (_Failure, BrokenProcessPool) as error:
            self.failure = str(error) if isinstance(error, _Failure) else _CRASH
            return None

    def close(self, wait: bool = True) -> None:
        self._pool.shutdown(wait, cancel_futures=True)
