"""Threads that work for a caller whom Ctrl-C may interrupt.

ThreadPoolExecutor takes its locks in Python, so an interrupt can leave one held and hang the next caller.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class _Job(NamedTuple):
    function: Callable[[Any], Any]
    item: Any
    round: int
    outcome: SimpleQueue[tuple[Any, BaseException | None]]


def _answer(job: _Job) -> Any:
    answer, error = job.outcome.get()
    if error is not None:
        raise error
    return answer


class Workers:
    def __init__(self, count: int, name: str) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._round = 0
        self._busy = [threading.Lock() for _ in range(count)]
        for busy in self._busy:
            threading.Thread(target=self._serve, args=(busy,), name=name, daemon=True).start()

    def map(self, function: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
        """Starts on all items at once, and yields their answers in order."""
        jobs = [_Job(function, item, self._round, SimpleQueue()) for item in items]
        for job in jobs:
            self._jobs.put(job)
        return map(_answer, jobs)

    def abandon(self) -> None:
        """Drop the jobs that have not started, and wait for those that have."""
        self._round += 1
        for busy in self._busy:
            with busy:
                pass

    def close(self) -> None:
        self.abandon()
        for _ in self._busy:
            self._jobs.put(None)

    def _serve(self, busy: threading.Lock) -> None:
        while job := self._jobs.get():
            with busy:
                if job.round == self._round:
                    try:
                        job.outcome.put((job.function(job.item), None))
                    except BaseException as error:
                        job.outcome.put((None, error))
            del job  # An idle thread must not keep the caller's arrays.
