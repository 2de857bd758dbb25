"""Times requests of random sizes: in a new process after `warm`, and from an empty cache.

A request's own run is its time in a later pass over the same requests, when nothing is left to load.
Tuning an exact program for each request would take too long, so a sample of them is timed both ways,
and the total for exact programs is the later pass's total times the sample's ratio.
"""

import math
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import tfbridge
from tfbridge.ir import Array, TensorType
from tfbridge.runtime.bundle import Bundle
from tools.benchmarks import gpu
from tools.benchmarks.sweep.turns import Turns
from tools.benchmarks.trial_process import Worker
from tools.models import stored
from tools.models.comparison import limit
from tools.models.recipes import LENGTH, Size

REQUESTS = 500
SAMPLE = 8
"""The requests are put in order of size and cut into so many shares. Each gives its middle one."""
ROUNDS = 4
SETTLING = 50
"""From an empty cache, the waits of so many requests are not counted."""
BATCHES = 1, 64
LENGTHS = {"bert_base_f16": (16, 512), "resnet50_any_size_f16": (128, 384), "detector": (160, 416)}
HEADING = (
    "| Model | Programs | `warm` | `load` | Longest wait at once | Longest wait when ready | Total "
    "| Of exact programs, host arrays | GPU arrays | Empty cache: 95% wait less than |\n" + "|---" * 10 + "|"
)
_AFTER_WARMING = [
    ("serve_at_once", True),
    ("get_ready", False),
    ("serve_when_ready", True),
    ("build_exact", False),
    ("serve_exactly", True),
]
"""Each step, with whether it is timed."""


class Job(NamedTuple):
    directory: Path
    name: str
    small: bool

    @property
    def spans(self) -> tuple[tuple[int, int], tuple[int, int]]:
        least = LENGTHS[self.name][0]
        return ((1, 2), (least, least + 8)) if self.small else (BATCHES, LENGTHS[self.name])


def export(directory: Path, names: Sequence[str]) -> None:
    from tools.models import catalog, detector, exporting, tasks

    for name in names:
        tasks.forget_earlier_models()
        if name == detector.NAME:
            detector.export(directory)
        else:
            exporting.export(catalog.build(name), directory / name)


class Server:
    """One process. A request is the start of the largest one, so that making it takes no time."""

    def __init__(self, job: Job, cache: Path, lock_path: str) -> None:
        os.environ["TFBRIDGE_CACHE_DIR"] = str(cache)
        self._turns = Turns(lock_path, finish=lambda: None)
        self._job, self._backend = job, "CPU" if job.small else "GPU"
        self._contents = stored.load_contents(job.directory, job.name)
        (self._input,) = stored.load_recipe(job.directory, job.name).inputs
        least, most = zip(*job.spans)
        one = self._input.array(Size(min(most[0], 4), most[1]), seed=0)
        self._largest = np.resize(one, self._input.shape_at(Size(*most)))
        drawn = np.random.default_rng(0).integers(
            least, most, (3 if job.small else REQUESTS, 2), endpoint=True
        )
        shapes = [self._input.shape_at(Size(*each)) for each in drawn.tolist()]
        self._requests = [self._largest.reshape(-1)[: math.prod(shape)].reshape(shape) for shape in shapes]
        share = max(len(self._requests) // SAMPLE, 1)
        self._sample = sorted(self._requests, key=np.size)[share // 2 :: share][:SAMPLE]
        if not job.small:
            gpu.backend()

    def begin(self) -> dict[str, Any]:
        return {}

    def warm(self) -> dict[str, Any]:
        start, model, (batches, lengths) = time.perf_counter(), self._load(), self._job.spans
        with gpu.tuning_in_turns(self._turns):
            if not stored.load_recipe(self._job.directory, self._job.name).sizes:
                model(self._largest)  # Only data shows how much room the counts need.
            model.warm([batches, *(lengths if size == LENGTH else size for size in self._input.shape)])
        seconds, families = time.perf_counter() - start, model._executable.router.families()
        return {
            "programs": sum(x.is_warmed for each in families for x in each.entries()),
            "warm_seconds": seconds,
        }

    def serve_at_once(self) -> dict[str, Any]:
        start, self._model = time.perf_counter(), self._load()
        return {"load_seconds": time.perf_counter() - start, "at_once": self._timed(self._requests)}

    def get_ready(self) -> dict[str, Any]:
        self._model.warm()
        return {}

    def serve_when_ready(self) -> dict[str, Any]:
        found: dict[str, Any] = {"ready": self._timed(self._requests), "settled": self._timed(self._requests)}
        if (recipe := stored.load_recipe(self._job.directory, self._job.name)).sizes and not self._job.small:
            found["error"] = error = stored.measure_error(self._job.directory, self._job.name, self._model)
            if not error <= limit(recipe.precision, recipe.stock_errors):
                found["failure"] = f"its results are {error:.3g} from TensorFlow's"
        return found

    def build_exact(self) -> dict[str, Any]:
        with mock.patch("tfbridge.runtime.executable.resume"):  # It has none of the warmed programs.
            self._exact = self._load()
            self._exact(self._sample[-1])  # Only data shows how much room the counts need.
        executable, weights = self._exact._executable, self._exact._weights
        with gpu.tuning_in_turns(self._turns):
            for x in self._sample:
                self._exact.warm(x.shape)  # It is tuned for this shape, and borrows from no other program.
                for visit in executable.visits([TensorType.of(x)], weights, True):
                    executable.compiled([x], weights, visit.request.streamed)
            tfbridge.wait_for_tuning()
        return {}

    def serve_exactly(self) -> dict[str, Any]:
        """The two take turns, since the time to lock a request's pages drifts over minutes."""
        executable, ways = self._model._executable, {"host": self._sample}
        if not self._job.small:
            ways["resident"] = [executable.backend.upload(x, executable.settings) for x in self._sample]
        found: dict[str, Any] = {"ranged": {}, "exact": {}}
        for way, requests in ways.items():
            rounds = [[self._timed(requests, x) for x in (self._model, self._exact)] for _ in range(ROUNDS)]
            found["ranged"][way], found["exact"][way] = np.min(rounds, axis=0).tolist()
        return found

    def settle(self) -> dict[str, Any]:
        self._model = self._load()
        return {"settling": self._timed(self._requests[:SETTLING])}

    def serve_cold(self) -> dict[str, Any]:
        """The models take turns, a request at a time, while all of them compile and tune."""
        times = []
        for x in self._requests[-(REQUESTS - SETTLING) :]:
            with self._turns.take("request"):
                times += self._timed([x])
        return {"cold": times, "cold_compiles": tfbridge.stats().cluster_compiles}

    def _load(self) -> Bundle:
        return Bundle(self._contents, backend=self._backend)

    def _timed(self, requests: Sequence[Array], model: Bundle | None = None) -> list[float]:
        """Milliseconds."""
        times = []
        for x in requests:
            start = time.perf_counter()
            (model or self._model)(x)
            if type(x) is not np.ndarray:
                gpu.wait()
            times.append(round((time.perf_counter() - start) * 1e3, 3))
        return times


def run(jobs: Sequence[Job]) -> Iterator[list[dict[str, Any]]]:
    """Yields the rows whenever they have grown. After warming, the processes are timed in turn."""
    start = time.perf_counter()
    rows = {job: {"test": job.name, "batches": job.spans[0], "lengths": job.spans[1]} for job in jobs}

    def take(step: str, workers: dict[Job, Worker]) -> list[dict[str, Any]]:
        started = {worker.start(step): job for job, worker in workers.items() if not worker.failure}
        for future in as_completed(started):
            job = started[future]
            found = workers[job].outcome(future)
            rows[job] |= {"failure": workers[job].failure} if found is None else found
            print(
                f"{time.perf_counter() - start:4.0f} s  {job.name}: {step} ended", file=sys.stderr, flush=True
            )
        return list(rows.values())

    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as lock:
        empty, warmed, copied = (Path(folder, name) for name in ("empty", "warmed", "copied"))
        cold, warming, serving = (
            {job: Worker(partial(Server, job, cache / job.name, lock.name)) for job in jobs}
            for cache in (empty, warmed, copied)
        )
        for cache in empty, warmed, copied:
            cache.mkdir()
        for future in [x.start("begin") for workers in (cold, warming, serving) for x in workers.values()]:
            future.exception()
        for steps, workers in (["settle", "serve_cold"], cold), (["warm"], warming):
            for step in steps:
                yield take(step, workers)
            for worker in workers.values():
                worker.close()
        shutil.copytree(warmed, copied, dirs_exist_ok=True)
        for step, is_timed in _AFTER_WARMING:
            sound = {job: worker for job, worker in serving.items() if "failure" not in rows[job]}
            for workers in [{job: worker} for job, worker in sound.items()] if is_timed else [sound]:
                yield take(step, workers)
        for worker in serving.values():
            worker.close()


def line(row: dict[str, Any]) -> str:
    """As much of it as has been measured. Until a request's own run is known, it counts as a wait."""
    if "failure" in row:
        return f"| {row['test']} | failed: {row['failure']} |"
    cells = [
        row["test"],
        row.get("programs", "-"),
        f"{row['warm_seconds']:.0f} s" if "programs" in row else "-",
    ]
    own = np.zeros(REQUESTS)
    if "settled" in row:
        own = np.minimum(row["ready"], row["settled"])
        cells += [
            f"{row['load_seconds']:.2f} s",
            *(f"{max(row[x] - own):.1f} ms" for x in ("at_once", "ready")),
        ]
        cells += [f"{sum(row['ready']) / 1e3:.2f} s"]
        for way, exact in row.get("exact", {}).items():
            first_pass = sum(row["ready"]) / sum(row["settled"]) if way == "host" else 1
            cells += [f"{first_pass * sum(row['ranged'][way]) / sum(exact):.2f}x"]
    cells += ["-"] * (9 - len(cells))
    cold = row.get("cold")
    cells += [f"{np.percentile(cold - own[-len(cold) :], 95):.1f} ms" if cold else "-"]
    return f"| {' | '.join(map(str, cells))} |"
