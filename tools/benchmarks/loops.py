"""Times generation and recurrent models beside XLA's loop and cuDNN's LSTM, with inputs on the GPU."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tfbridge
from tfbridge.backends.base import Settings
from tfbridge.backends.gpu.execution.profiling import profile
from tfbridge.cli.calls import recorded_calls
from tfbridge.runtime.bundle import Bundle
from tools.benchmarks import gpu
from tools.benchmarks.report import Row
from tools.benchmarks.timing import Contender, Pace, race
from tools.models import stored

PACE = Pace(rounds=3, round_seconds=0.05, rest_seconds=0.02, least_calls=2)
LENGTHS = 40, 4000
TF32_LIMIT, BFLOAT16_LIMIT = 5e-3, 5e-2
"""Of the relative distance from a peer, which rounds as much as we do."""


class Job(NamedTuple):
    directory: Path
    peers: Collection[str]
    small: bool = False
    """Whether all run on the CPU."""
    lists_launches: bool = False


class _Ours:
    def __init__(self, job: Job, name: str, batch: int) -> None:
        self.job, self.name, self.batch = job, name, batch
        self.variables = stored.load_variables(job.directory, name)
        self.inputs = stored.draw_inputs(job.directory, name, batch)
        contents = stored.load_contents(job.directory, name, self.variables)
        bundle = Bundle(contents, backend="CPU" if job.small else "GPU", precision="tf32")
        inputs = self.inputs if job.small else [gpu.backend().upload(x, Settings()) for x in self.inputs]
        self.contender = Contender(partial(bundle, *inputs), (lambda _: None) if job.small else gpu.wait)

    def results(self) -> list[np.ndarray]:
        return [np.asarray(x) for x in self.contender.call()]

    def tuned(self) -> "_Ours":
        self.results()
        tfbridge.wait_for_tuning()
        return self

    def xla(self, kind: str = "XlaModel") -> Any:
        from tools.benchmarks import xla_models

        module = stored.load_stablehlo(self.job.directory, self.name, self.batch)
        return getattr(xla_models, kind)(module, contextlib.nullcontext)

    def raced(
        self, peers: Mapping[str, Contender], errors: Iterable[float], limit: float, turns: int = 1
    ) -> Row:
        times = race({"tfbridge": self.contender, **peers}, latency=True, pace=PACE)
        row: Row = {"error": (error := max(errors, default=None))}
        row["microseconds"] = {name: round(statistics.median(x) / turns, 1) for name, x in times.items()}
        if error is not None and not error <= limit:
            row["failure"] = f"it is further than {limit} from a peer"
        return row | ({"launches": self._launches()} if self.job.lists_launches else {})

    def _launches(self) -> list[str]:
        """Where a call's time goes, with each launch timed alone."""
        with recorded_calls() as calls:
            self.results()
        executable, inputs, weights = calls[0].executable, calls[0].inputs, calls[0].weights
        compiled = executable.compiled(inputs, weights)
        found = profile(compiled.program, [getattr(x, "memory", x) for x in inputs], compiled.bind(weights))
        groups: dict[str, list[float]] = {}
        for program, times, runs in found.launches:
            for kernel, launch, microseconds in zip(program.kernel_of_launch, program.launches, times):
                groups.setdefault(f"{kernel} by {type(launch.call).__name__}", []).extend(
                    [microseconds] * runs
                )
        lines = [f"a loop: {x.turns} turns of {x.microseconds / max(x.turns, 1):.1f} us" for x in found.loops]
        ordered = sorted(groups.items(), key=lambda group: -sum(group[1]))
        return lines + [f"{name}: {len(x)} of {statistics.mean(x):.1f} us" for name, x in ordered[:24]]


def _distance(ours: Any, theirs: Any) -> float:
    ours, theirs = (np.asarray(x).astype(np.float64) for x in (ours, theirs))
    return float(np.nan_to_num(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs), nan=np.inf))


def _generation(name: str, batch: int, job: Job) -> Row:
    """Microseconds a token, with the whole call counted. The floor reads weights and given rows once."""
    ours, peers, errors = _Ours(job, name, batch).tuned(), {}, []
    tokens, logits = ours.results()
    if "xla" in job.peers:
        peers["xla"] = ours.xla().contender([*ours.inputs, *ours.variables])
        their_tokens, their_logits = peers["xla"].call()
        errors.append(_distance(logits, their_logits) if np.array_equal(tokens, their_tokens) else np.inf)
    read = sum(x.nbytes for x in [*ours.variables, *ours.inputs])
    row = ours.raced(peers, errors, BFLOAT16_LIMIT, turns=tokens.shape[1])
    return {"floor": round(read / gpu.bytes_per_microsecond(job.small), 1)} | row


def _cudnn(x: np.ndarray, variables: Sequence[np.ndarray]) -> Contender:
    import torch

    torch.backends.cudnn.allow_tf32 = True
    network = torch.nn.LSTM(x.shape[-1], x.shape[-1], 2, batch_first=True, device="cuda").requires_grad_(
        False
    )
    for number, own in enumerate(network.all_weights):
        kernel, recurrent, bias = variables[3 * number : 3 * number + 3]
        for parameter, value in zip(own, (kernel.T, recurrent.T, bias, 0 * bias), strict=True):
            parameter.copy_(torch.from_numpy(value))
    resident, graph = torch.from_numpy(x).cuda(), torch.cuda.CUDAGraph()
    network.eval()(resident)
    with torch.cuda.graph(graph):
        result = network(resident)[0]

    def call(_kept: Any = (network, resident)) -> Any:
        graph.replay()
        return result

    return Contender(call, lambda _: torch.cuda.synchronize())


def _recurrence(job: Job) -> Row:
    ours, peers, theirs = _Ours(job, "lstm", 2 if job.small else 64).tuned(), {}, []
    if "xla" in job.peers:
        peers["xla"] = ours.xla().contender([*ours.inputs, *ours.variables])
        theirs += peers["xla"].call()
    if "torch" in job.peers:
        peers["cudnn"] = _cudnn(ours.inputs[0], ours.variables)
        theirs.append(peers["cudnn"].call().cpu())
    return ours.raced(peers, [_distance(ours.results()[0], x) for x in theirs], TF32_LIMIT)


def _training(job: Job) -> Row:
    """The two must agree on how the loss falls over the first steps, and so on the gradients."""
    ours, peers, errors = _Ours(job, "lstm_step", 2 if job.small else 64), {}, []
    losses = [float(ours.results()[0]) for _ in range(4)]
    tfbridge.wait_for_tuning()
    if "xla" in job.peers:
        (step := ours.xla("XlaStep")).start_from([*ours.inputs, *ours.variables])
        errors.append(_distance(np.diff(losses), np.diff([float(step()) for _ in losses])))
        peers["xla"] = Contender(step, float)
    return {"losses": losses} | ours.raced(peers, errors, 2 * TF32_LIMIT)


def _first_call(job: Job, length: int) -> float:
    """Its seconds, less those of the next call."""
    ours, seconds = _Ours(job, f"lstm_{length}", 2 if job.small else 8), []
    for _ in range(2):
        start = time.perf_counter()
        ours.contender.wait(ours.contender.call())
        seconds.append(time.perf_counter() - start)
    return round(seconds[0] - seconds[1], 2)


def _first_calls(job: Job) -> Row:
    """Each in a new process with an empty cache."""
    seconds = {}
    for length in LENGTHS:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", __name__, json.dumps([str(job.directory), job.small, length])]
            environment, root = os.environ | {"TFBRIDGE_CACHE_DIR": cache}, Path(__file__).parents[2]
            seconds[length] = float(subprocess.check_output(command, env=environment, cwd=root))
    return {"seconds": seconds}


class Trial(NamedTuple):
    models: Mapping[str, tuple[Any, ...]]
    """By their folders: the builder in tools/models/looping.py, and its further arguments."""
    run: Callable[[Job], Row]


TRIALS = {
    "llama_1": Trial({"llama_1": ("llama_after_prompt",)}, partial(_generation, "llama_1", 1)),
    "llama_8": Trial({"llama_8": ("llama_after_cache",)}, partial(_generation, "llama_8", 8)),
    "lstm_forward": Trial({"lstm": ("lstm",)}, _recurrence),
    "lstm_step": Trial({"lstm_step": ("lstm_step",)}, _training),
    "lstm_first_call": Trial({f"lstm_{length}": ("lstm", length, 8) for length in LENGTHS}, _first_calls),
}


def export(directory: Path, trials: Iterable[str], small: bool) -> None:
    from tools.models import definition, large_exporting, looping, step_exporting, tasks

    for name, (builder, *arguments) in (model for trial in trials for model in TRIALS[trial].models.items()):
        tasks.forget_earlier_models()
        model = getattr(looping, builder)(small, *arguments)
        if isinstance(model, definition.Step):
            step_exporting.export_step(model, directory / name)
        else:
            large_exporting.export_large(model, directory / name)


if __name__ == "__main__":
    folder, is_small, steps = json.loads(sys.argv[1])
    print(_first_call(Job(Path(folder), (), is_small), steps))
