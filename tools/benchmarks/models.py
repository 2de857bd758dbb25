"""Races whole models, each in a process of its own.

All compile at once, and take turns at whatever times the GPU. Then all are checked at once. Then each is
timed while the rest are idle, since the host's clock would show their work too.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from functools import partial
from pathlib import Path
from typing import Any

from tools.benchmarks.model_trial import Trial, empty_row
from tools.benchmarks.report import Row
from tools.benchmarks.trial_process import Worker
from tools.benchmarks.workloads import Workload


def _run_together(workers: Mapping[Worker, Workload]) -> Iterator[Row]:
    start = time.perf_counter()

    def announce(worker: Worker, step: str) -> None:
        seconds, verdict = time.perf_counter() - start, "failed" if worker.failure else "done"
        print(f"{seconds:4.0f} s  {workers[worker].test}: {step} {verdict}", file=sys.stderr, flush=True)

    for step in "compile", "check":
        started = {worker.start(step): worker for worker in workers if not worker.failure}
        for future in as_completed(started):
            started[future].outcome(future)
            announce(started[future], step)
    for worker in workers:
        rows = None if worker.failure else worker.outcome(worker.start("measure"))
        announce(worker, "measure")
        yield from rows or [empty_row(workers[worker]) | {"failure": worker.failure}]
        worker.close()


def run(
    directory: Path, works: Sequence[Workload], peers: Collection[str], trial: Callable[..., Any] = Trial
) -> Iterator[Row]:
    """Yield each model's rows as they come. As many run together as there are cores."""
    cores = len(os.sched_getaffinity(0))
    with tempfile.NamedTemporaryFile() as lock:
        for first in range(0, len(works), cores):
            some = works[first : first + cores]
            workers = {Worker(partial(trial, directory, work, peers, lock.name)): work for work in some}
            try:
                yield from _run_together(workers)
            finally:
                for worker in workers:
                    worker.close()
