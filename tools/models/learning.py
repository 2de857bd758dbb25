"""Trains a stored step on the batches that TensorFlow trained it on, and compares. It needs no TensorFlow."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tfbridge
from tfbridge.runtime.bundle import Bundle
from tools.models import stored

EARLY_STEPS = 20
EARLY_LIMIT = 1e-4
LIMIT = 1e-3
"""Training magnifies rounding, so later losses are compared by their mean over each tenth of the run."""
RESUMED_STEPS = 10
LEAST_ACCURACY = 0.9


class Findings(NamedTuple):
    """Each step's figures are its loss and its accuracy, on a batch that it has never met."""

    ours: list[list[float]]
    tensorflows: list[list[float]]
    resumed: list[list[float]]
    """From half way on, those of a bundle that was saved there and loaded."""
    changed_by_saving: list[str]
    """The variables that the loaded bundle did not start with."""

    def errors(self) -> dict[str, tuple[float, float]]:
        """The largest relative errors of the losses, each with its limit."""
        ours, theirs, resumed = (np.array(each)[:, 0] for each in (self.ours, self.tensorflows, self.resumed))
        going_on = ours[len(ours) // 2 :][:RESUMED_STEPS]
        return {
            f"the first {EARLY_STEPS} steps": (_error(ours[:EARLY_STEPS], theirs[:EARLY_STEPS]), EARLY_LIMIT),
            "each tenth of the run": (_error(_tenths(ours), _tenths(theirs)), LIMIT),
            "the steps after loading, against not stopping": (_error(resumed, going_on), EARLY_LIMIT),
        }

    def faults(self) -> list[str]:
        faults = [
            f"The losses of {what} are off by {error:.2g}, above {limit:.2g}."
            for what, (error, limit) in self.errors().items()
            if not error <= limit
        ]
        if not (accuracy := _tenths(self.ours)[-1, 1]) >= LEAST_ACCURACY:
            faults.append(f"It ends with an accuracy of {accuracy:.1%}, below {LEAST_ACCURACY:.0%}.")
        return faults + [f"Saving and loading changed {name}." for name in self.changed_by_saving]

    def markdown(self) -> str:
        lines = ["| Up to step | Loss | TensorFlow's | Accuracy | TensorFlow's |", "|--:" * 5 + "|"]
        for n, (ours, theirs) in enumerate(zip(_tenths(self.ours), _tenths(self.tensorflows)), 1):
            cells = f"{ours[0]:.5f} | {theirs[0]:.5f} | {ours[1]:.1%} | {theirs[1]:.1%}"
            lines.append(f"| {n * len(self.ours) // 10} | {cells} |")
        errors = [f"Largest error of {what}: {error:.1e}" for what, (error, _) in self.errors().items()]
        return "\n".join([*lines, "", *errors, "", *(self.faults() or ["It has learnt the task."])])


def _tenths(figures: Sequence) -> np.ndarray:
    return np.array([part.mean(0) for part in np.array_split(np.array(figures), 10)])


def _error(values: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.max(np.abs(values / wanted - 1)))


def learn(directory: stored.Directory, name: str, backend: str) -> Findings:
    inputs, recipe = stored.load_recipe(directory, name).inputs, stored.load_step_recipe(directory, name)

    def train(bundle: Bundle, steps: range) -> list[list[float]]:
        return [list(map(float, bundle(*(each.array(recipe.size, n) for each in inputs)))) for n in steps]

    bundle, count = stored.load_stored(directory, name, backend=backend), len(recipe.figures)
    ours = train(bundle, range(half := count // 2))
    with tempfile.TemporaryDirectory() as folder:
        bundle.save(path := Path(folder, "half way.tfb"))
        loaded = tfbridge.load(path, backend=backend)
    saved, found = dict(bundle.variables), dict(loaded.variables)
    changed = [key for key in saved if not np.array_equal(saved[key], found.get(key))]
    ours += train(bundle, range(half, count))
    return Findings(ours, recipe.figures, train(loaded, range(half, half + RESUMED_STEPS)), changed)
