"""One contender's part in the race of one step. Each runs in a process of its own, on one fixed batch."""

import contextlib
import signal
import time
from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfbridge.backends.base import Settings
from tfbridge.runtime.bundle import Bundle
from tools.benchmarks import gpu, timing
from tools.benchmarks.report import Row
from tools.benchmarks.sweep.turns import Turns
from tools.models import stored
from tools.models.comparison import Answer

CHECKED_STEPS = 4
PACE = timing.Pace(rounds=5, round_seconds=0.08, rest_seconds=0.02, least_calls=3)


class Job(NamedTuple):
    directory: Path
    small: bool = False
    """Whether all run on the CPU."""
    tune_together: bool = False


class Trial(ABC):
    """Its methods are called in their order here. Only `compile` runs beside other steps' trials."""

    def __init__(self, job: Job, name: str, lock_path: str, deadline: float | None) -> None:
        """If it has not compiled by `deadline`, on the monotonic clock, its process ends."""
        if deadline is not None:
            signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 1e-3))
        self._job, self._name = job, name
        self._turns = Turns(lock_path, finish=lambda: None)
        self._recipe = stored.load_recipe(job.directory, name)
        self._step_recipe = stored.load_step_recipe(job.directory, name)
        self._inputs = stored.draw_inputs(job.directory, name, *self._step_recipe.size)
        self._contender = timing.Contender(self._step, float)
        self._calls = 0

    def compile(self) -> Row:
        figures = self._compile()
        signal.setitimer(signal.ITIMER_REAL, 0)
        return figures

    @abstractmethod
    def take_first_steps(self) -> Row:
        """Their `losses`, and where the start is the stored one, the probe's first `update`."""

    def time_round(self) -> float:
        self._calls = self._calls or timing.calls_per_round(self._contender, PACE)
        return timing.time_round(self._contender, self._calls, PACE)

    def finish(self) -> Row:
        return {"last_loss": float(self._step())}

    @abstractmethod
    def _compile(self) -> Row: ...

    @abstractmethod
    def _step(self) -> Any:
        """Starts a step. Making a float of the loss that it returns waits for it."""

    def _losses(self, count: int) -> list[float]:
        return [float(self._step()) for _ in range(count)]

    def _draw_variables(self) -> tuple[list[np.ndarray], int]:
        """With the probe's place among them."""
        names = [variable.name for variable in self._recipe.variables]
        return stored.load_variables(self._job.directory, self._name), names.index(self._probe)

    @property
    def _probe(self) -> str:
        return self._step_recipe.limits.probe

    def _peers_turn(self) -> Any:
        return self._turns.take("compile", shared=self._job.tune_together)


class Ours(Trial):
    def _compile(self) -> Row:
        """The first step compiles."""
        small, (variables, probe) = self._job.small, self._draw_variables()
        contents = stored.load_contents(self._job.directory, self._name, variables)
        self._bundle = Bundle(contents, backend="CPU" if small else gpu.backend().name)
        if not small:
            self._inputs = [gpu.backend().upload(x, Settings()) for x in self._inputs]
            self._contender = timing.Contender(partial(self._bundle, *self._inputs), gpu.wait)
        clock = timing.CompileClock(partial(self._turns.take, "compile"))
        with gpu.first_call(clock.alone):
            self._first_loss = float(self._step())
        figures = {"compile_seconds": clock.seconds()}
        # `variables` would download all of them, which may be gigabytes.
        after = self._bundle._state[list(contents.variables).index(self._probe)].read()
        self._update = Answer.of(after - variables[probe]).samples
        if not small:
            gpu.release_memory()
        return figures

    def _step(self) -> Any:
        return np.asarray(self._bundle(*self._inputs)[0])

    def take_first_steps(self) -> Row:
        if self._job.small:
            return {"losses": [self._first_loss, *self._losses(CHECKED_STEPS - 1)], "update": self._update}
        device = gpu.backend().device
        device.peak_bytes = gpu.held_bytes()
        losses = [self._first_loss, *self._losses(CHECKED_STEPS - 1)]
        return {"losses": losses, "update": self._update, "peak_bytes": device.peak_bytes}

    def finish(self) -> Row:
        """Timing a launch repeats it, which ruins the variables. So it comes after all that reads them."""
        with gpu.first_call(contextlib.nullcontext) as seen:
            figures = super().finish()
        return figures | {"launches": seen.time_launches()}


class Xla(Trial):
    def _compile(self) -> Row:
        from tools.benchmarks.xla_models import XlaStep

        text = stored.load_stablehlo(self._job.directory, self._name, *self._step_recipe.size)
        self._xla = XlaStep(text, self._peers_turn)
        self._variables, self._probe_place = self._draw_variables()
        return {"compile_seconds": round(self._xla.compile_seconds, 2), "peak_bytes": self._xla.peak_bytes}

    def _step(self) -> Any:
        return self._xla()

    def take_first_steps(self) -> Row:
        """XLA never gives memory back, so it takes the variables only now."""
        self._xla.start_from([*self._inputs, *self._variables])
        losses = self._losses(1)
        after = np.array(self._xla.arguments[len(self._inputs) + self._probe_place])
        update = Answer.of(after - self._variables[self._probe_place]).samples
        return {"losses": losses + self._losses(CHECKED_STEPS - 1), "update": update}


class Torch(Trial):
    def _compile(self) -> Row:
        from tools.benchmarks.training.torch_steps import tuned

        clock = timing.CompileClock(self._peers_turn)
        self._torch = tuned(self._name, self._recipe.inputs, self._inputs, self._job.small, clock.alone)
        return {"compile_seconds": clock.seconds()}

    def _step(self) -> Any:
        return self._torch()

    def take_first_steps(self) -> Row:
        return {"losses": self._losses(CHECKED_STEPS)}


TRIALS = {"tfbridge": Ours, "xla": Xla, "torch": Torch}
