"""Races training steps.

All contenders of all steps compile at once, and take turns at whatever times the GPU. When a step's are
ready it gets the GPU to itself: they take their first steps, are compared, and are timed in turn.
"""

import math
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from functools import partial
from typing import Any

import numpy as np

from tools.benchmarks.report import Row
from tools.benchmarks.sweep.turns import Turns
from tools.benchmarks.training.trials import PACE, TRIALS, Job
from tools.benchmarks.trial_process import Worker
from tools.models import stored
from tools.models.comparison import Answer, relative_error
from tools.models.recipes import Limits

OURS = "tfbridge"
IN_TORCH = ("bert_base_bf16", "dlrm_f32")

Figures = dict[str, Row]
"""What is known of each contender."""


def run(
    job: Job,
    names: Sequence[str],
    peers: Collection[str],
    seconds: float | None = None,
    trials: Mapping[str, Callable[..., Any]] = TRIALS,
) -> Iterator[Row]:
    """Yield each step's row as it comes. A peer that has not compiled within `seconds` is left out."""
    start = time.monotonic()
    deadline = None if seconds is None else start + seconds

    def announce(text: str) -> None:
        print(f"{time.monotonic() - start:4.0f} s  {text}", file=sys.stderr, flush=True)

    with tempfile.NamedTemporaryFile() as lock:
        turns, workers = Turns(lock.name, finish=lambda: None), {}
        for name in names:
            workers[name] = {
                who: Worker(partial(trials[who], job, name, lock.name, None if who == OURS else deadline))
                for who in (OURS, *peers)
                if who != "torch" or name in IN_TORCH
            }
        compiling = {
            each.start("compile"): (name, who) for name in names for who, each in workers[name].items()
        }
        figures: dict[str, Figures] = {name: {} for name in names}
        try:
            for future in as_completed(compiling):
                name, who = compiling[future]
                worker = workers[name][who]
                figures[name][who] = worker.outcome(future) or {}
                if worker.crashed and who != OURS and time.monotonic() >= (deadline or math.inf):
                    worker.failure = f"it was not ready within {seconds:g} s"
                announce(f"{name}: {who} {worker.failure or 'is ready'}")
                if len(figures[name]) == len(workers[name]):
                    with turns.take("race"):
                        busy = sum(not each.done() for each in compiling)
                        row = _race(job, name, workers[name], figures[name]) | {"others_compiling": busy}
                    times = {who: min(each) for who, each in row["microseconds"].items()}
                    announce(f"{name}: at best {times} {row.get('failure', '')}")
                    yield row
                    for each in workers[name].values():
                        each.close(wait=False)
        finally:
            for each in workers.values():
                for worker in each.values():
                    worker.close()


def _race(job: Job, name: str, workers: Mapping[str, Worker], figures: Figures) -> Row:
    def ask(method: str, *some: str) -> dict[str, Any]:
        started = {who: workers[who].start(method) for who in some if not workers[who].failure}
        answers = {who: workers[who].outcome(future) for who, future in started.items()}
        return {who: answer for who, answer in answers.items() if answer is not None}

    recipe = stored.load_step_recipe(job.directory, name)
    for who, answer in ask("take_first_steps", *workers).items():
        figures[who] |= answer
    checks = _compare(figures[OURS], figures.get("xla", {}), recipe.limits)
    times: dict[str, list[float]] = {}
    for _ in range(PACE.rounds):
        for each in workers:
            for who, microseconds in ask("time_round", each).items():
                times.setdefault(who, []).append(microseconds)
    failures = {who: worker.failure for who, worker in workers.items() if worker.failure}
    for who in workers:
        figures[who].pop("update", None)
        figures[who] |= ask("finish", who).get(who, {})
        if who not in failures and not math.isfinite(_last_loss(figures[who])):
            failures[who] = "its loss is not finite"
    if OURS not in failures and (fault := _fault(figures[OURS], checks)):
        failures[OURS] = fault

    row = {"test": f"{name} {recipe.size}", "group": "step", "batch": recipe.size.batch, "floor": None}
    row |= figures.pop(OURS) | figures | {"checked_against": checks}
    row["error"] = checks[0]["error"] if checks else None
    if OURS in failures:
        row["failure"] = failures.pop(OURS)
    elif workers[OURS].failure:
        failures["the timing of launches"] = workers[OURS].failure
    row["microseconds"] = {who: each for who, each in times.items() if who not in failures}
    return row | {"peer_failures": failures}


def _compare(ours: Row, xla: Row, limits: Limits) -> list[Row]:
    if "losses" not in ours or "losses" not in xla:
        return []
    losses = float(np.max(np.abs(np.divide(ours["losses"], xla["losses"]) - 1)))
    update = relative_error([ours["update"]], [Answer.of(xla["update"])])
    return [
        {"oracle": "XLA's losses", "error": losses, "limit": limits.losses},
        {"oracle": "XLA's first update", "error": update, "limit": limits.update},
    ]


def _last_loss(figures: Row) -> float:
    return figures.get("last_loss", figures["losses"][-1])


def _fault(ours: Row, checks: Sequence[Row]) -> str | None:
    """Every step is on the same batch, so the loss must fall. Without XLA that is the only check."""
    for check in checks:
        if not check["error"] <= check["limit"]:
            return "the error against {oracle} is {error:.2g}, above {limit:.2g}".format(**check)
    first, last = ours["losses"][0], _last_loss(ours)
    return None if last < first else f"the loss went from {first:.5g} to {last:.5g}"
