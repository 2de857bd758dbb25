"""Prepares, checks and times cases in one process, beside others that share the GPU."""

import contextlib
import gc
import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import tfbridge
from tools.benchmarks import gpu
from tools.benchmarks.sweep import exporting, tensors
from tools.benchmarks.sweep.case import OPERATIONS_PER_MICROSECOND, Case
from tools.benchmarks.sweep.drawing import draw_cases
from tools.benchmarks.sweep.pool import Job, blank_row
from tools.benchmarks.sweep.turns import Turns
from tools.benchmarks.timing import BRISK, Contender, Pace, race

MOST_XLA_BYTES = 6 << 30
PEER_TOLERANCE = 0.1
"""A peer may round more than tfbridge does. Beyond this error it computes something else."""
ONCE = Pace(1, 0, 0, 1)

Row = dict[str, Any]


def _message(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


@contextlib.contextmanager
def _optional(row: Row, part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        row["absent"][part] = _message(error)


def _floor(case: Case, arrays: list[Any], bytes_per_microsecond: float) -> float:
    """Too high for a gather that leaves much of its table unread."""
    arithmetic = (
        case.multiplications and 2 * case.multiplications / OPERATIONS_PER_MICROSECOND[case.inputs[0].dtype]
    )
    return round(max(sum(x.nbytes for x in arrays) / bytes_per_microsecond, arithmetic), 1)


class Worker:
    def __init__(self, job: Job, lock_path: str) -> None:
        self._job, self._device = job, "cpu" if job.small else "cuda"
        self._cases = {case.label: case for case in draw_cases(job.seed, job.small)}
        self._turns = Turns(lock_path, self._wait)
        self._memory_rate = gpu.bytes_per_microsecond(job.small)
        warnings.simplefilter("ignore", UserWarning)  # PyTorch's reasons for passing over a kernel.
        torch.set_num_threads(1)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
        torch.backends.cudnn.benchmark = True
        if "xla" in job.peers:
            from tools.benchmarks.sweep import xla

            self._xla = xla
        if not job.small:
            self._warm_up()
        gc.freeze()

    def _warm_up(self) -> None:
        """Loads the libraries now, so that no turn is spent on it."""
        gpu.wait()
        with contextlib.suppress(Exception):
            for dtype in torch.float16, torch.float64:
                x = torch.randn(8, 8, 8, 8, dtype=dtype, device="cuda", requires_grad=True)
                torch.autograd.grad(torch.conv2d(x @ x, x).sum(), x)
            if "xla" in self._job.peers:
                self._xla.warm_up()

    def _wait(self, _: Any = None) -> None:
        if not self._job.small:
            torch.cuda.synchronize()

    def can_go_on(self) -> bool:
        """After a fatal CUDA error, every call fails."""
        try:
            gc.collect()
            if not self._job.small:
                self._wait()
                torch.cuda.empty_cache()
                gpu.release_memory()
            return "xla" not in self._job.peers or self._xla.pool_bytes() < MOST_XLA_BYTES
        except Exception:
            return False

    def run(self, label: str) -> Row:
        case = self._cases[label]
        row = blank_row(case)
        self._turns.seconds.clear()
        try:
            self._measure(case, row)
        except Exception as error:
            row["failure"] = _message(error)
        return row | {"gpu_seconds": {key: round(value, 3) for key, value in self._turns.seconds.items()}}

    def _measure(self, case: Case, row: Row) -> None:
        with self._turns.take("inputs", shared=True):
            torch.manual_seed(self._job.seed)
            inputs = [tensors.draw(spec, self._device) for spec in case.inputs]
        contenders, first_call = {}, None
        try:
            contenders["tfbridge"], first_call = self._ours(case, inputs)
        except Exception as error:  # The peers are timed all the same, for a later run to reuse.
            row["failure"] = _message(error)
        contenders |= self._peers(case, inputs, row)
        with self._turns.take("check and race"):
            start = time.perf_counter()
            contenders = self._correct(case, inputs, contenders, row)
            row["check_seconds"] = round(time.perf_counter() - start, 3)
            row["microseconds"] = race(contenders, pace=ONCE if self._job.small else BRISK)
            if first_call:
                row["candidates"] = first_call.candidates
                with _optional(row, "launches"):
                    row["launches"] = first_call.time_launches()
            torch.cuda.empty_cache()

    def _ours(self, case: Case, inputs: list[Any]) -> tuple[Contender, gpu.FirstCall]:
        small = self._job.small
        model = tfbridge.load(
            exporting.bundle_path(self._job.directory, case),
            backend="CPU" if small else "GPU",
        )
        call = partial(model, *map(tensors.to_numpy if small else gpu.backend().adopt, inputs))
        with gpu.first_call(partial(self._turns.take, "tfbridge")) as first_call:
            call()
        return Contender(call, self._wait), first_call

    def _peers(self, case: Case, inputs: list[Any], row: Row) -> dict[str, Contender]:
        """Each has been compiled and tuned. Only products and convolutions are tuned by timing."""
        peers, shared = {}, self._job.tune_together
        if "xla" in self._job.peers:
            with _optional(row, "xla"):
                text = exporting.read_stablehlo(self._job.directory, case)
                tunes = "stablehlo.dot" in text or "stablehlo.convolution" in text
                with self._turns.take("xla", shared) if tunes else contextlib.nullcontext():
                    executable = self._xla.compile_module(text)
                peers["xla"] = self._xla.contender(executable, inputs)
        for name, spelling in ("torch", case.torch), ("cudnn", None if self._job.small else case.cudnn):
            if spelling and name in self._job.peers:
                with _optional(row, name), self._turns.take(name, shared):
                    call = partial(spelling, torch, *tensors.for_torch(case, inputs))
                    call()
                    peers[name] = Contender(call, self._wait)
                    torch.cuda.empty_cache()  # cuDNN's search takes gigabytes.
        return peers

    def _correct(
        self, case: Case, inputs: list[Any], contenders: dict[str, Contender], row: Row
    ) -> dict[str, Contender]:
        """The contenders whose results are right. The row says why each other is left out."""
        wanted, right = tensors.expected(case, inputs), {}
        row["errors"] = {}
        for name, contender in contenders.items():
            ours = name == "tfbridge"
            # Only TensorFlow says which of two equal elements is first, so a peer's values alone count.
            count = 1 if case.exact and not ours else None
            limit = case.tolerance if ours or not case.tolerance else PEER_TOLERANCE
            try:
                contender.wait(result := contender.call())
                actual = tensors.results_of(result)
                row.setdefault("floor", _floor(case, [*inputs, *actual], self._memory_rate))
                error = row["errors"][name] = tensors.error(actual[:count], wanted[:count])
                if error > limit:
                    raise ValueError(f"the error is {error:.2g}, above {limit:.2g}")
                right[name] = contender
            except Exception as error:
                (row if ours else row["absent"])["failure" if ours else name] = _message(error)
        return right
