"""Runs one task for each model in worker processes, so that a crash costs only that model."""

import multiprocessing
import queue
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from tools.models.checking import Result


def _new_worker() -> ProcessPoolExecutor:
    # A pool fails all of its tasks when one process dies, so each process is a pool of its own.
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_each(task: Callable[[str], Result], names: Sequence[str], jobs: int) -> Iterator[Result]:
    """Yield the results as they come. A worker is kept between models, since its imports are slow."""
    idle: queue.LifoQueue[ProcessPoolExecutor] = queue.LifoQueue()
    for _ in range(jobs):
        idle.put(_new_worker())

    def run(name: str) -> Result:
        worker = idle.get()
        try:
            return worker.submit(_catching, task, name).result()
        except (BrokenProcessPool, _Failure) as error:
            # After a fault on the GPU, nothing more would work in that process.
            worker.shutdown()
            worker = _new_worker()
            return Result(
                name, faults=[str(error) if isinstance(error, _Failure) else "Its process crashed."]
            )
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(jobs)
    try:
        for future in as_completed([threads.submit(run, name) for name in names]):
            yield future.result()
    finally:
        threads.shutdown(cancel_futures=True)
        while not idle.empty():
            idle.get().shutdown()


class _Failure(Exception):
    """An exception as text, since not every library's exceptions survive pickling."""


def _catching(task: Callable[[str], Result], name: str) -> Result:
    try:
        return task(name)
    except Exception as error:
        traceback.print_exc()
        raise _Failure(f"{type(error).__name__}: {error}") from None
