"""Races whole models, each in a process of its own.

All compile at once, and take turns at whatever times the GPU. Then all are checked at once. Then each is
timed while the rest are idle, since the host's clock would show their work too.
"""

import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import Any

from tools.benchmarks import startup
from tools.benchmarks.model_trial import Trial, empty_row
from tools.benchmarks.report import Row
from tools.benchmarks.workloads import Workload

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


class _Worker:
    def __init__(self, work: Workload, begin: Callable[[], Any]) -> None:
        self.work, self._begin = work, begin
        self.failure: str | None = None
        # A pool fails all of its tasks when one process dies, so each process is a pool of its own.
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def start(self, step: str) -> Future[Any]:
        return self._pool.submit(_take_step, step, self._begin)

    def outcome(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except (_Failure, BrokenProcessPool) as error:
            self.failure = str(error) if isinstance(error, _Failure) else "its process crashed"
            return None

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _run_together(workers: Sequence[_Worker]) -> Iterator[Row]:
    start = time.perf_counter()

    def announce(worker: _Worker, step: str) -> None:
        seconds, verdict = time.perf_counter() - start, "failed" if worker.failure else "done"
        print(f"{seconds:4.0f} s  {worker.work.test}: {step} {verdict}", file=sys.stderr, flush=True)

    for step in "compile", "check":
        started = {worker.start(step): worker for worker in workers if not worker.failure}
        for future in as_completed(started):
            started[future].outcome(future)
            announce(started[future], step)
    for worker in workers:
        rows = None if worker.failure else worker.outcome(worker.start("measure"))
        announce(worker, "measure")
        yield from rows or [empty_row(worker.work) | {"failure": worker.failure}]
        worker.close()


def run(
    directory: Path, works: Sequence[Workload], peers: Collection[str], trial: Callable[..., Any] = Trial
) -> Iterator[Row]:
    """Yield each model's rows as they come. As many run together as there are cores."""
    cores = len(os.sched_getaffinity(0))
    with tempfile.NamedTemporaryFile() as lock:
        for first in range(0, len(works), cores):
            some = works[first : first + cores]
            workers = [_Worker(work, partial(trial, directory, work, peers, lock.name)) for work in some]
            try:
                yield from _run_together(workers)
            finally:
                for worker in workers:
                    worker.close()


def time_startup(directory: Path, work: Workload) -> Row:
    size = work.batch, work.length
    with tempfile.TemporaryDirectory() as cache:
        empty = startup.first_calls(directory, work.name, [size, *work.later_sizes], Path(cache))
        warm = startup.first_calls(directory, work.name, [size], Path(cache))
    return {"test": work.test, "sizes": [size, *work.later_sizes], "empty_cache": empty, "warm_cache": warm}
