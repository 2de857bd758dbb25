"""Times first calls: from an empty cache beside XLA's compile, until tuned, and in a later process.

All processes draw their weights at once. They are then timed one at a time, but for the tuning, in which
they only take turns on the GPU.
"""

import contextlib
import os
import queue
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tfbridge
from tfbridge.backends import background
from tfbridge.runtime.bundle import Bundle
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend
from tools.benchmarks import gpu
from tools.benchmarks.report import Row
from tools.benchmarks.sweep.turns import Turns
from tools.benchmarks.trial_process import Worker
from tools.models import stored
from tools.models.comparison import Answer, relative_error
from tools.models.recipes import Size

SIZES = {
    "models/bert_base_f16": Size(64, 384),
    "models/resnet50_f16": Size(64, None),
    "models/unet_f16": Size(8, None),
    "*/detector": Size(8, 416),
    "training/bert_base_bf16": Size(32, None),
    "training/resnet50_f16": Size(64, None),
}
"""By a pattern for a model's folder."""
BESIDE_TUNING_SECONDS, TUNED_SECONDS = 1.0, 0.3
MOST_DIFFERENCE = 0.03
"""Between the results of two programs in half precision."""
HEADING = (
    "| Model | XLA's compile, s | Empty cache, s | Call until tuned, ms | Mean | Longest | Tuned, ms "
    "| Opening the GPU, s | Warm cache, s |\n|---" + "|--:" * 8 + "|"
)


class Job(NamedTuple):
    folder: Path
    size: Size
    backend: str = "GPU"
    most_tuning_seconds: float | None = None
    """After that its tuning is given up, and the later process finds the first choice in the cache."""


def _fault_of_tuning() -> Exception | None:
    try:
        return tfbridge.wait_for_tuning()
    except Exception as error:
        return error


class Ours:
    """A new process. Its first call takes host arrays to the GPU, and brings the results back."""

    def __init__(self, job: Job, cache: Path, lock_path: str) -> None:
        os.environ["TFBRIDGE_CACHE_DIR"] = str(cache)
        self._job, self._turns = job, Turns(lock_path, finish=lambda: None)
        self._contents = stored.load_contents(job.folder.parent, job.folder.name)
        self._inputs = stored.draw_inputs(job.folder.parent, job.folder.name, *job.size)
        self._tuning_held = contextlib.ExitStack()

    def begin(self) -> Row:
        return {}

    def from_empty_cache(self) -> Row:
        found = self._first_call()
        times = self._call_times(BESIDE_TUNING_SECONDS)
        self._tuning_held.enter_context(background.urgent())
        until_tuned = {"median": statistics.median(times), "mean": statistics.mean(times), "max": max(times)}
        return {"empty_cache": found, "until_tuned_ms": until_tuned}

    def tune(self) -> Row:
        start, done = time.perf_counter(), queue.SimpleQueue()
        with gpu.tuning_in_turns(self._turns):
            self._tuning_held.close()
            threading.Thread(target=lambda: done.put(_fault_of_tuning()), daemon=True).start()
            try:
                if fault := done.get(timeout=self._job.most_tuning_seconds):
                    raise fault
            except queue.Empty:
                return {"tuning_seconds": None}
        return {"tuning_seconds": time.perf_counter() - start}

    def when_tuned(self) -> Row:
        milliseconds = statistics.median(self._call_times(TUNED_SECONDS))
        return {"tuned_ms": milliseconds} | ({} if self._contents.variables else {"answers": self._answers()})

    def from_warm_cache(self) -> Row:
        return {"warm_cache": self._first_call()}

    def _first_call(self) -> Row:
        start = time.perf_counter()
        backend = open_backend(Options(backend=self._job.backend))
        opened = time.perf_counter()
        self._model = Bundle(self._contents, backend=backend.name)
        loaded = time.perf_counter()
        self._resident = [backend.upload(x, self._model._executable.settings) for x in self._inputs]
        results = list(map(np.asarray, self._model(*self._resident)))
        return {
            "seconds": time.perf_counter() - loaded,
            "opening_seconds": opened - start,
            "loading_seconds": loaded - opened,
            "kernel_compiles": tfbridge.stats().kernel_compiles,
            "imported_triton": "triton" in sys.modules,
            "answers": list(map(Answer.of, results)),
        }

    def _answers(self) -> list[Answer]:
        return list(map(Answer.of, self._model(*self._resident)))

    def _call_times(self, seconds: float) -> list[float]:
        times, end = [], time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            self._model(*self._resident)
            if self._job.backend == "GPU":
                gpu.wait()
            times.append(1e3 * (time.perf_counter() - start))
        return times


class Xla:
    def __init__(self, job: Job) -> None:
        import jax

        from tools.benchmarks.xla_models import XlaModel, XlaStep

        jax.devices()
        self._text = stored.load_stablehlo(job.folder.parent, job.folder.name, *job.size)
        self._build = XlaStep if (job.folder / stored.STEP_RECIPE).exists() else XlaModel

    def begin(self) -> Row:
        return {}

    def compile(self) -> Row:
        return {"xla_seconds": self._build(self._text, contextlib.nullcontext).compile_seconds}


def jobs_in(directory: Path) -> list[Job]:
    return [Job(folder, size) for name, size in SIZES.items() for folder in sorted(directory.glob(name))[:1]]


def run(jobs: Sequence[Job], with_xla: bool) -> Iterator[Row]:
    """Each step's figures go to stderr as they come, and the rows follow."""
    rows: dict[Job, Row] = {x: {"test": f"{x.folder.parent.name}/{x.folder.name} {x.size}"} for x in jobs}
    began = time.perf_counter()

    def take(step: str, workers: dict[Job, Worker], together: bool = False) -> None:
        started: Any = ((job, each, each.start(step)) for job, each in workers.items() if not each.failure)
        for job, worker, future in list(started) if together else started:
            found = worker.outcome(future)
            rows[job] |= {"failure": worker.failure} if found is None else found
            if found != {}:
                seconds, shown = time.perf_counter() - began, _without_answers(found or {})
                print(f"{seconds:4.0f} s  {rows[job]['test']}: {shown}", file=sys.stderr, flush=True)

    with tempfile.TemporaryDirectory() as caches, tempfile.NamedTemporaryFile() as lock:
        first, later = (
            {job: Worker(partial(Ours, job, Path(caches, str(at)), lock.name)) for at, job in enumerate(jobs)}
            for _ in range(2)
        )
        peers = {x: Worker(partial(Xla, x)) for x in jobs if with_xla and any(x.folder.glob("stablehlo_*"))}
        every = [*first.values(), *later.values(), *peers.values()]
        try:
            for worker, future in [(worker, worker.start("begin")) for worker in every]:
                worker.outcome(future)
            take("from_empty_cache", first)
            take("tune", first, together=True)
            tuned = {job: each for job, each in first.items() if rows[job].get("tuning_seconds") is not None}
            for job in first.keys() - tuned.keys():
                first[job].close()
            take("when_tuned", tuned)
            take("from_warm_cache", later)
            for worker in [*first.values(), *later.values()]:
                worker.close(wait=False)
            for job, row in rows.items():
                if job in peers:
                    take("compile", {job: peers[job]})
                    peers[job].close(wait=False)
                if failure := first[job].failure or later[job].failure or _disagreement(row):
                    row["failure"] = failure
                yield _without_answers(row)
        finally:
            for worker in every:
                worker.close()


def _without_answers(row: Row) -> Row:
    return {
        name: _without_answers(x) if isinstance(x, dict) else round(x, 3) if isinstance(x, float) else x
        for name, x in row.items()
        if name != "answers"
    }


def _disagreement(row: Row) -> str | None:
    """The first choice and the tuned program have both run from the same start."""
    first = row["empty_cache"]["answers"]
    pairs = [*zip(first, row["warm_cache"]["answers"]), *zip(first, row.get("answers", ()))]
    if "detector" in row["test"]:  # Rounding changes which boxes are kept.
        return None if all(np.isfinite(x.samples).all() for pair in pairs for x in pair) else "not finite"
    row["difference"] = max(relative_error([x.samples], [Answer.of(y.samples)]) for x, y in pairs)
    return (
        None
        if row["difference"] <= MOST_DIFFERENCE
        else f"tuning changed a result by {row['difference']:.2g}"
    )


def line(row: Row) -> str:
    if "failure" in row:
        return f"| {row['test']} | {' '.join(row['failure'].split())} |"
    figures = (
        row.get("xla_seconds"),
        row["empty_cache"]["seconds"],
        *row["until_tuned_ms"].values(),
        row.get("tuned_ms"),
        row["warm_cache"]["opening_seconds"],
        row["warm_cache"]["seconds"],
    )
    cells = ["" if x is None else f"{x:,.2f}" for x in figures]
    return f"| {' | '.join([row['test'], *cells])} |"
