"""Hands the cases to worker processes, and replaces a worker that dies or retires."""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from tools.benchmarks.sweep.case import Case


class Job(NamedTuple):
    directory: Path
    seed: int
    small: bool
    peers: tuple[str, ...]
    tune_together: bool = False


def blank_row(case: Case) -> dict[str, Any]:
    return {"test": case.name, "group": case.family, "microseconds": {}, "absent": {}}


def _serve(job: Job, lock_path: str, connection: Connection) -> None:
    """Answers each label with a row, and with whether it can take another."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    from tools.benchmarks.sweep.worker import Worker

    worker = Worker(job, lock_path)
    while True:
        row = worker.run(connection.recv())
        connection.send((row, worker.can_go_on()))


def run(
    job: Job, cases: Sequence[Case], workers: int, seconds: float | None, serve: Any = _serve
) -> Iterator[dict[str, Any]]:
    """A row for each case as it ends, until the time is up."""
    context, start = multiprocessing.get_context("spawn"), time.monotonic()
    waiting, done = list(reversed(cases)), 0
    busy: dict[Any, tuple[Any, Case]] = {}

    def assign(connection: Connection, process: Any) -> None:
        busy[connection] = process, waiting.pop()
        connection.send(busy[connection][1].label)

    with tempfile.NamedTemporaryFile() as lock:
        try:
            while waiting or busy:
                while waiting and len(busy) < workers:
                    ours, theirs = context.Pipe()
                    process = context.Process(target=serve, args=(job, lock.name, theirs), daemon=True)
                    process.start()
                    assign(ours, process)
                    theirs.close()
                left = None if seconds is None else start + seconds - time.monotonic()
                if left is not None and left <= 0:
                    return
                for connection in wait(list(busy), left):
                    process, case = busy.pop(connection)
                    try:
                        row, goes_on = connection.recv()
                    except (EOFError, OSError):
                        process.join(5)
                        row = blank_row(case) | {
                            "failure": f"its process ended with status {process.exitcode}"
                        }
                        goes_on = False
                    if goes_on and waiting:
                        assign(connection, process)
                    else:
                        process.kill()
                    done += 1
                    progress = f"{time.monotonic() - start:.0f} s, {done} of {len(cases)}: {case.label}"
                    print(progress, row.get("failure", ""), file=sys.stderr, flush=True)
                    yield row
        finally:
            for process, _ in busy.values():
                process.kill()
