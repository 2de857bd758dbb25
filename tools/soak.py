"""Loads one model for a long time from 16 threads, checks every answer, and reports how memory grows.

    python tools/soak.py tensorflow    through the plugin
    python tools/soak.py export DIR    where TensorFlow is
    python tools/soak.py run DIR       through the runtime's door; needs no TensorFlow

It exits with 1 if an answer or a count is wrong, a phase is cut short, or memory grows by 5% or more.
"""

import ctypes
import gc
import itertools
import math
import mmap
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from absl import app, flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import tfbridge
from tfbridge.ir import Array
from tfbridge.runtime import bundle
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.options import Options
from tfbridge.runtime.programs import MOST_PROGRAMS
from tfbridge.runtime.selection import open_backend
from tfbridge.runtime.weights import Weight, Weights

BACKEND = flags.DEFINE_string("backend", None, "CPU, GPU or INTERPRETER. Default: the best that works.")
SCALE = flags.DEFINE_float("scale", 1.0, "A factor on the number of steps in each phase.", lower_bound=0)
SECONDS = flags.DEFINE_float("seconds", math.inf, "Cut the run short after this long.")

BUNDLE = "soak.safetensors"
THREADS = 16
MOST_GROWTH = 0.05
TOLERANCE = 1e-5
WIDTH, HIDDEN = 64, 256
WEIGHT_SHAPES = (WIDTH, HIDDEN), (HIDDEN,), (HIDDEN, WIDTH)
MIXED_ROWS = range(1, 9)


def draw_weights(seed: int) -> list[Array]:
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in WEIGHT_SHAPES]


def draw_input(rows: int) -> Array:
    return np.random.default_rng(rows).standard_normal((rows, WIDTH), np.float32)


def network(xp: Any, x: Any, weights: Sequence[Any]) -> Any:
    """For NumPy or TensorFlow. The scaled bias is work on a weight alone, which an update must redo."""
    up, bias, down = weights
    return x + xp.tanh(x @ up + bias * 0.5) @ down


def reference(x: Array, weights: Sequence[Array]) -> Array:
    return network(np, x.astype(np.float64), weights)


def check(actual: Array, expected: Array) -> None:
    difference = (actual - expected).ravel()
    error = math.sqrt(difference.dot(difference) / np.vdot(expected, expected))
    if actual.shape != expected.shape or not error <= TOLERANCE:
        raise AssertionError(f"An answer of shape {actual.shape} has a relative error of {error:.3g}.")


class Model(Protocol):
    def __call__(self, x: Array) -> Array: ...

    def assign(self, position: int, value: Array) -> None: ...


def _traced(weights: Sequence[Array], name: str) -> tuple[Any, list[Any]]:
    import tensorflow as tf

    variables = [tf.Variable(weight) for weight in weights]

    def call(x: Any) -> Any:
        with tf.name_scope(name):
            return network(tf, x, variables)

    return tf.function(call, [tf.TensorSpec([None, WIDTH])], autograph=False), variables


class PluginModel:
    _numbers = itertools.count()

    def __init__(self, weights: Sequence[Array]) -> None:
        # Under a name of its own, or it would take over the programs of the model before it.
        self._function, self._variables = _traced(weights, f"model{next(self._numbers)}")

    def __call__(self, x: Array) -> Array:
        return self._function(x).numpy()

    def assign(self, position: int, value: Array) -> None:
        self._variables[position].assign(value)


class DoorModel:
    """Calls the door as the encapsulate op does, since a loaded bundle's weights never change."""

    def __init__(self, path: Path, options: Options, weights: Sequence[Array]) -> None:
        subgraph = bundle.read(path).subgraph
        self._executable = Executable(subgraph, options)
        self._order = [WEIGHT_SHAPES.index(port.shape) for port in subgraph.weights]
        self._each = list(map(Weight, weights))
        self._weights = Weights(self._each[position] for position in self._order)

    def __call__(self, x: Array) -> Array:
        return self._executable.run([x], self._weights)[0]

    def assign(self, position: int, value: Array) -> None:
        self._each[position] = Weight(value)
        self._weights = Weights(self._each[position] for position in self._order)


Build = Callable[[Sequence[Array]], Model]


@dataclass(frozen=True)
class Phase:
    step: Callable[[int], None]
    warm_up: int
    """The steps that fill the caches. Growth is counted from there."""
    steps: int
    threads: int = 1
    per_step: dict[str, int] = field(default_factory=dict)
    in_all: dict[str, int] = field(default_factory=dict)
    """What the counters must grow by, besides what each step adds."""
    most_compiles: float = math.inf


def calls(build: Build, steps: int) -> Phase:
    """The threads start on a model that has never run, so they race to compile and to upload."""
    weights = draw_weights(0)
    model, cases = build(weights), [(x, reference(x, weights)) for x in map(draw_input, MIXED_ROWS)]

    def step(number: int) -> None:
        x, expected = cases[(number + number // THREADS) % len(cases)]
        check(model(x), expected)

    once = {"weight_uploads": len(weights)}
    return Phase(step, THREADS * len(cases) * 4, steps, THREADS, in_all=once, most_compiles=2 * len(cases))


def shapes(build: Build, steps: int) -> Phase:
    weights, warm_up = draw_weights(0), 2 * MOST_PROGRAMS
    # The largest comes first, since it sets the size of the scratch memory.
    rows = [warm_up + steps, *np.random.default_rng(0).permutation(range(1, warm_up + steps))]
    model, inputs = build(weights), draw_input(rows[0])
    expected = reference(inputs, weights)

    def step(number: int) -> None:
        check(model(inputs[: rows[number]]), expected[: rows[number]])

    return Phase(step, warm_up, steps, in_all={"weight_uploads": len(weights)}, most_compiles=MOST_PROGRAMS)


def updates(build: Build, steps: int) -> Phase:
    weights, x = draw_weights(0), draw_input(4)
    model = build(weights)

    def step(number: int) -> None:
        position = number % len(weights)
        weights[position] = draw_weights(number + 1)[position]
        model.assign(position, weights[position])
        check(model(x), reference(x, weights))

    once = {"cluster_compiles": 1, "weight_uploads": len(weights) - 1}
    return Phase(step, 30, steps, 1, {"weight_uploads": 1}, once)


def models(build: Build, steps: int) -> Phase:
    x = draw_input(4)

    def step(number: int) -> None:
        weights = draw_weights(number)
        check(build(weights)(x), reference(x, weights))

    return Phase(step, 20, steps, 1, {"cluster_compiles": 1, "weight_uploads": len(WEIGHT_SHAPES)})


PHASES = (updates, 1_000), (models, 100), (shapes, 1_000), (calls, 100_000)


class Usage(NamedTuple):
    """In bytes."""

    host: int
    """The process's resident memory."""
    held: int = 0
    """The arrays that tfbridge has on the device."""
    gpu: int = 0
    """All that is in use on the GPU, as its driver sees it."""


def usage(backend: Any) -> Usage:
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # Memory that is free but still mapped is no leak.
    host = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    if backend.name == "CPU":
        return Usage(host)
    with backend.device:
        backend.device.synchronize()
        free = total = 0
        if backend.name == "GPU":
            from cuda.bindings import driver

            _, free, total = driver.cuMemGetInfo()
    return Usage(host, backend.device.held_bytes, total - free)


def perform(phase: Phase, numbers: range, deadline: float) -> int:
    """Take the steps, on fresh threads if there are several. Returns how many were taken in time."""

    def work(share: range) -> int:
        for done, number in enumerate(share):
            if time.monotonic() > deadline:
                return done
            phase.step(number)
        return len(share)

    if phase.threads == 1:
        return work(numbers)
    with ThreadPoolExecutor(phase.threads) as pool:
        return sum(pool.map(work, [numbers[first :: phase.threads] for first in range(phase.threads)]))


def _wrong_counts(phase: Phase, steps: int, before: Any) -> Iterator[str]:
    after, per_step = tfbridge.stats(), {"cluster_runs": 1, "runtime_fallbacks": 0} | phase.per_step
    for name in per_step | phase.in_all:
        expected = per_step.get(name, 0) * steps + phase.in_all.get(name, 0)
        if after[name] - before[name] != expected:
            yield f"{name} is {after[name] - before[name]}, not {expected}"
    if (compiles := after.cluster_compiles - before.cluster_compiles) > phase.most_compiles:
        yield f"cluster_compiles is {compiles}, above {phase.most_compiles}"


def measure(name: str, phase: Phase, backend: Any, deadline: float) -> bool:
    """Print one row of the table, and return whether the phase passed."""
    counters, start = tfbridge.stats(), time.monotonic()
    perform(phase, range(phase.warm_up), math.inf)
    before = usage(backend)
    done = perform(phase, range(phase.warm_up, phase.warm_up + phase.steps), deadline)
    after = usage(backend)
    faults = list(_wrong_counts(phase, phase.warm_up + done, counters))
    faults += ["cut short"] * (done < phase.steps)
    cells = []
    for kind, old, new in zip(Usage._fields, before, after):
        cells.append(f"{old / 1e6:,.2f} to {new / 1e6:,.2f} ({new / old - 1:+.1%})" if old else "-")
        faults += [f"{kind} memory grew"] * (new > old and new >= old * (1 + MOST_GROWTH))
    verdict = f"FAILED: {'; '.join(faults)}" if faults else "PASSED"
    row = f"{done:,} {name}", f"{time.monotonic() - start:.1f}", *cells, verdict
    print("|", " | ".join(row), "|", flush=True)
    return not faults


def soak(build: Build, options: Options) -> bool:
    deadline, backend = time.monotonic() + SECONDS.value, open_backend(options)
    print(f"Backend {backend.name}\n")
    print("| Phase | Seconds | Host (MB) | Held on the device (MB) | Whole GPU (MB) | Result |")
    print("|---|---|---|---|---|---|")
    passed = [
        measure(make.__name__, make(build, math.ceil(steps * SCALE.value)), backend, deadline)
        for make, steps in PHASES
    ]
    return all(passed)


def main(argv: Sequence[str]) -> int:
    chosen = {"backend": BACKEND.value, "precision": "float32", "strict": True}
    options = Options(**chosen)
    match argv[1:]:
        case ["export", directory]:
            Path(directory).mkdir(parents=True, exist_ok=True)
            tfbridge.export(_traced(draw_weights(0), "model")[0], Path(directory, BUNDLE))
            return 0
        case ["run", directory]:
            return int(not soak(partial(DoorModel, Path(directory, BUNDLE), options), options))
        case ["tensorflow"]:
            tfbridge.enable(**chosen)
            return int(not soak(PluginModel, options))
    raise app.UsageError("Give `tensorflow`, `export DIR` or `run DIR`.")


if __name__ == "__main__":
    app.run(main)
