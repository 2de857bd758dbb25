"""The GPU as the benchmarks see it."""

import contextlib
import functools
import gc
import importlib.metadata
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import tfbridge
from tfbridge.backends.gpu.execution.program import GpuProgram
from tfbridge.backends.gpu.tuning.tuner import Tuner
from tfbridge.errors import BackendError
from tfbridge.runtime.compiler import Compiler
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend
from tools.benchmarks.cases import BYTES_PER_MICROSECOND, FASTER_MEMORIES
from tools.benchmarks.sweep.turns import Turns

PACKAGES = ("triton", "nvidia-cublas", "nvidia-cudnn-cu13", "jaxlib", "torch")


def backend() -> Any:
    return open_backend(Options(backend="GPU"))


def wait(_: Any = None) -> None:
    device = backend().device
    with device:
        device.synchronize()


def held_bytes() -> int:
    """What tfbridge holds, once garbage and the shared scratch memory are gone."""
    gc.collect()
    device = backend().device
    with device:
        device.drop_scratch()
    return device.held_bytes


def release_memory() -> None:
    """Gives the driver back what tfbridge keeps for later, so that other processes can have it."""
    device = backend().device
    with device:
        device.drop_scratch()
    with device:
        device._pool.trim()


def timed_launches(program: Any, inputs: Any, weights: Any) -> list[dict[str, Any]]:
    times = program.time_launches(inputs, weights) if program.launches else []
    return [
        {
            "kernel": str(kernel),
            "call": type(launch.call).__name__,
            "origin": kernel.origins[-1] if kernel.origins else "",
            "microseconds": round(microseconds, 2),
        }
        for kernel, launch, microseconds in zip(program.kernel_of_launch, program.launches, times)
    ]


@dataclass
class FirstCall:
    """What tfbridge did in a model's first call."""

    candidates: list[dict[str, Any]] = field(default_factory=list)
    """For each kernel that was tuned, the winner and every candidate's microseconds."""
    runs: list[tuple[Any, Any, Any]] = field(default_factory=list)

    def time_launches(self) -> list[dict[str, Any]]:
        return [launch for run in self.runs for launch in timed_launches(*run)]


@contextlib.contextmanager
def first_call(alone: Callable[[], contextlib.AbstractContextManager[None]]) -> Iterator[FirstCall]:
    """Watches a first call. It plans and compiles freely, but times and runs kernels only within `alone`.

    The call waits for tuning. So it would with `deterministic`, but that also sorts what scatters add.
    """
    seen, timings = FirstCall(), {}
    real_tune, real_time, real_run = Tuner.tune, Tuner._time, GpuProgram.run

    def tune(tuner: Any, contests: Any, *arguments: Any, **options: Any) -> None:
        if not contests:
            return
        launches = [launch for contest in contests.values() for each in contest.values() for launch in each]
        tuner.prepare(launches)
        for launch in launches:  # The libraries take long to make their plans.
            with contextlib.suppress(BackendError), tuner._device:
                tuner._device.with_workspace(launch)
        with alone():
            real_tune(tuner, contests, *arguments, **options)
        for key, contest in contests.items():
            seen.candidates.append(
                {"winner": tuner.winner(key), "microseconds": timings.get(id(contest), {})}
            )

    def time(tuner: Any, contest: Any, *arguments: Any, **options: Any) -> Any:
        result = real_time(tuner, contest, *arguments, **options)
        timings.setdefault(id(contest), {}).update(result)
        return result

    def run(program: Any, inputs: Any, weights: Any, *arguments: Any, **options: Any) -> Any:
        seen.runs.append((program, inputs, weights))
        with alone():
            return real_run(program, inputs, weights, *arguments, **options)

    def plan(compiler: Any, request: Any, judge: Any, tuned: bool, plain: Any = Compiler._plan) -> Any:
        return plain(compiler, request, judge, True)

    with (
        mock.patch.multiple(Tuner, tune=tune, _time=time),
        mock.patch.object(GpuProgram, "run", run),
        mock.patch.object(Compiler, "_plan", plan),
    ):
        yield seen
        tfbridge.wait_for_tuning()  # A stored plan may begin with a stopgap.


@contextlib.contextmanager
def tuning_in_turns(turns: Turns) -> Iterator[None]:
    """No other process's timing disturbs one of this process."""

    def in_turn(*arguments: Any, plain: Any = Tuner._time) -> Any:
        with turns.take("timing"):
            return plain(*arguments)

    with mock.patch.object(Tuner, "_time", in_turn):
        yield


def hardware() -> dict[str, str]:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    name, driver = subprocess.check_output(query, text=True).strip().split(", ")
    return {"gpu": name, "driver": driver}


@functools.cache
def bytes_per_microsecond(small: bool = False) -> float:
    """What floors are reckoned with: an H100's rate, unless this card's is known. `small` has no card."""
    return FASTER_MEMORIES.get("" if small else hardware()["gpu"], BYTES_PER_MICROSECOND)


def versions() -> dict[str, str]:
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    return {"tfbridge": tfbridge.__version__} | {
        name: installed[name] for name in PACKAGES if name in installed
    }
