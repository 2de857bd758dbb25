"""One whole model beside its peers: compiled, then checked, then timed."""

import contextlib
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tfbridge.backends.base import Settings
from tfbridge.runtime.bundle import Bundle
from tfbridge.runtime.executable import LEAST_STREAMED_BYTES
from tools.benchmarks import gpu
from tools.benchmarks.report import Row
from tools.benchmarks.sweep.turns import Turns
from tools.benchmarks.timing import CompileClock, Contender, race
from tools.benchmarks.workloads import Workload
from tools.models import comparison, stored
from tools.models.comparison import Answer, relative_error


def empty_row(work: Workload) -> Row:
    row = {"test": work.test, "group": "model", "batch": work.batch}
    return row | {"error": None, "floor": None, "microseconds": {}}


def _on_gpu(arrays: Sequence[np.ndarray]) -> list[Any]:
    return [gpu.backend().upload(array, Settings()) for array in arrays]


class Trial:
    """Other trials may run beside `compile` and `check`, but nothing beside `measure`."""

    def __init__(self, directory: Path, work: Workload, peers: Collection[str], lock_path: str) -> None:
        self._directory, self._work, self._peers, self._lock_path = directory, work, peers, lock_path
        self._size, self._recipe = (
            stored.Size(work.batch, work.length),
            stored.load_recipe(directory, work.name),
        )
        self._variables = stored.load_variables(directory, work.name)
        self._inputs = stored.draw_inputs(directory, work.name, *self._size)
        contents = stored.load_contents(directory, work.name, self._variables)
        self._model = Bundle(contents, backend=gpu.backend().name)
        precision = "tf32" if self._recipe.precision == "float32" else self._recipe.precision
        self._limit = comparison.limit(precision, self._recipe.stock_errors)
        self._row = empty_row(work) | {"checked_against": [], "peer_failures": {}}
        self._contenders: dict[str, Contender] = {}
        self._xla: Any = None

    def compile(self) -> None:
        if "torch" in self._peers and self._work.in_torch:
            with self._excused("torch"):
                import torch  # noqa: F401  (Before JAX, and before there are threads.)
        with ThreadPoolExecutor(1) as beside:
            if "xla" in self._peers:
                with self._excused("xla"):
                    from tools.benchmarks.xla_models import XlaModel

                    beside.submit(self._compile_xla, XlaModel)
            if "torch" in self._peers and self._work.in_torch:
                with self._excused("torch"):
                    from tools.benchmarks.torch_models import tuned

                    replay = tuned(self._work.name, self._inputs[0], self._turn("torch"))
                    self._contenders["torch"] = Contender(replay, gpu.wait)
            self._compile_ours()

    def check(self) -> None:
        """TensorFlow's answer is stored for one sample, which takes the last place in the batch."""
        name, single = self._work.name, self._size._replace(batch=1)
        if has_answer := single in self._recipe.sizes:
            for batch, sample in zip(self._inputs, stored.draw_inputs(self._directory, name, *single)):
                batch[-1:] = sample
        device = gpu.backend().device
        device.peak_bytes = gpu.held_bytes()
        self._resident = _on_gpu(self._inputs)
        results = self._model(*self._resident)
        self._row["peak_bytes"] = device.peak_bytes
        outputs = list(map(np.asarray, results))
        self._ours = list(map(Answer.of, outputs))
        if not all(np.isfinite(output).all() for output in outputs):
            self._row["failure"] = "a result is not finite"
        if has_answer:
            answers = stored.load_answers(self._directory, name, single)
            self._judge("TensorFlow", relative_error([y[-1:] for y in outputs], answers), self._limit)
        if self._work.host_arrays:
            error = relative_error(self._model(*self._inputs), self._ours)
            if not error <= self._limit:
                self._row.setdefault("failure", f"host arrays give results that differ by {error:.2g}")

    def measure(self) -> list[Row]:
        """Batch 1 is timed as latency, larger batches back to back."""
        ours, row = Contender(partial(self._model, *self._resident), gpu.wait), self._row
        if self._xla:
            with self._excused("xla"):
                xla = self._xla.contender([*self._inputs, *self._variables])
                # Each of the two may be as far from the truth as the limit allows.
                error = relative_error(list(map(np.asarray, xla.call())), self._ours)
                self._judge("XLA", error, 2 * self._limit)
                self._contenders["xla"] = xla
        rows = [row]
        if "failure" not in row:
            row["microseconds"] = race({"tfbridge": ours} | self._contenders, latency=self._work.batch == 1)
            if self._work.host_arrays:
                rows.append(self._host_row(ours))
        row["launches"] = self._launches()
        return rows

    def _compiled(self, streamed: bool = False) -> Any:
        return self._model._executable.compiled(self._inputs, self._model._weights, streamed)

    def _turn(self, purpose: str) -> Callable[[], Any]:
        """Each has the lock open for itself, so that threads wait for each other too."""
        return partial(Turns(self._lock_path, finish=lambda: None).take, purpose)

    def _compile_ours(self) -> None:
        clock = CompileClock(self._turn("tfbridge"))
        with gpu.first_call(clock.alone):
            self._compiled()
            self._row["compile_seconds"] = clock.seconds()
            if self._work.host_arrays:
                self._compiled(streamed=sum(x.nbytes for x in self._inputs) >= LEAST_STREAMED_BYTES)

    def _compile_xla(self, build: Callable[..., Any]) -> None:
        with self._excused("xla"):
            xla = build(
                stored.load_stablehlo(self._directory, self._work.name, *self._size), self._turn("xla")
            )
            self._row["xla"] = {
                "compile_seconds": round(xla.compile_seconds, 2),
                "peak_bytes": xla.peak_bytes,
            }
            self._xla = xla

    @contextlib.contextmanager
    def _excused(self, peer: str) -> Iterator[None]:
        """A peer's failure costs only its own figures."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self._row["peer_failures"][peer] = f"{type(error).__name__}: {error}"

    def _judge(self, oracle: str, error: float, limit: float) -> None:
        self._row["checked_against"].append({"oracle": oracle, "error": error, "limit": limit})
        if self._row["error"] is None:
            self._row["error"] = error
        if not error <= limit:
            self._row.setdefault("failure", f"the error against {oracle} is {error:.2g}, above {limit:.2g}")

    def _host_row(self, on_gpu: Contender) -> Row:
        results = on_gpu.call()
        contenders = {
            "tfbridge": Contender(partial(self._model, *self._inputs), gpu.wait),
            "on the GPU": on_gpu,
            "upload": Contender(partial(_on_gpu, self._inputs), gpu.wait),
            "download": Contender(lambda: list(map(np.asarray, results)), gpu.wait),
        }
        row = {"test": f"{self._work.test} host arrays", "group": "host", "error": self._row["error"]}
        return empty_row(self._work) | row | {"microseconds": race(contenders, latency=True)}

    def _launches(self) -> list[Row]:
        compiled = self._compiled()
        return gpu.timed_launches(compiled.program, self._resident, compiled.bind(self._model._weights))
