"""Runs cases in worker processes, and outlives one that aborts or hangs. Needs no TensorFlow."""

import faulthandler
import itertools
import math
import multiprocessing
import time
from dataclasses import dataclass
from multiprocessing.connection import wait

CASES_PER_PROCESS = 1500
"""TensorFlow never frees some of what it keeps for a graph."""


@dataclass(frozen=True)
class Died:
    """Stands for the result of a case that took its process down."""

    stage: str | None
    how: str

    @property
    def raised(self):
        """Whether an exception in Python ended it, not a crash."""
        return self.how == "exit code 1"


class Restart(Exception):
    """Raised by a task with its result, if its process is not fit to go on."""


def _serve(task, connection):
    faulthandler.enable(all_threads=False)
    for case in iter(connection.recv, None):
        try:
            connection.send(("done", task(case, lambda stage: connection.send(("stage", stage)))))
        except Restart as restart:
            connection.send(("last", restart.args[0]))


class _Worker:
    def __init__(self, task):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(task, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.cases_left = CASES_PER_PROCESS

    def start(self, case):
        self.case, self.stage, self.heard = case, None, time.monotonic()
        self.cases_left -= 1
        self.connection.send(case)

    def poll(self, patience):
        """The case's result, or None if there is none yet."""
        if not self.connection.poll():
            if time.monotonic() - self.heard < patience:
                return None
            self.cases_left = 0
            return Died(self.stage, f"no answer in {patience} s")
        try:
            kind, message = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            self.cases_left = 0
            return Died(self.stage, f"exit code {self.process.exitcode}")
        if kind == "stage":
            self.stage, self.heard = message, time.monotonic()
            return None
        self.cases_left *= kind == "done"
        return message

    def stop(self):
        self.process.kill()
        self.process.join()


def run_cases(task, cases, workers=1, seconds=math.inf, patience=900):
    """Yield each case with `task(case, announce)` or a Died, until all are done or the time is up.

    The task calls `announce(stage)` to say what it would have died of.
    """
    waiting, busy, deadline = iter(cases), [], time.monotonic() + seconds
    try:
        for case in itertools.islice(waiting, workers):
            busy.append(_Worker(task))
            busy[-1].start(case)
        while busy and time.monotonic() < deadline:
            wait([worker.connection for worker in busy], timeout=1)
            for worker in list(busy):
                if (result := worker.poll(patience)) is None:
                    continue
                yield worker.case, result
                case = next(waiting, None)
                if case is None or not worker.cases_left:
                    busy.remove(worker)
                    worker.stop()
                if case is not None:
                    if not worker.cases_left:
                        busy.append(worker := _Worker(task))
                    worker.start(case)
    finally:
        for worker in busy:
            worker.stop()


def parse_numbers(text):
    """For example, 3,10:13 is 3, 10, 11 and 12."""
    bounds = [[int(bound) for bound in part.split(":")] for part in text.split(",")]
    return [number for each in bounds for number in (range(*each) if len(each) == 2 else each)]
