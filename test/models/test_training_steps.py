"""The training steps: their export, the task that one learns, and how the others are raced."""

import re
import sys
from concurrent.futures import Future

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from tools.benchmarks import report
from tools.benchmarks.training import running, trials
from tools.models import catalog, learning, stored, tasks

DLRM = "dlrm_f32"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("steps")
    for name in catalog.LEARNING_STEP, DLRM:
        tasks.export_step(name, directory, small=True)
    return directory


@pytest.fixture(scope="module")
def findings(directory):
    return learning.learn(directory, catalog.LEARNING_STEP, "CPU")


def test_a_bundle_learns_to_sort_with_tensorflows_losses_and_goes_on_after_saving(findings):
    assert findings.faults() == []
    assert findings.ours[0][1] < 0.5 and len(findings.ours) == len(findings.tensorflows) == 60
    assert findings.resumed == findings.ours[30:40]


def test_each_way_of_not_learning_is_a_fault(findings):
    stuck = [findings.ours[0]] * len(findings.ours)
    faults = findings._replace(ours=stuck, changed_by_saving=["dense/bias"]).faults()
    for fault, words in zip(faults, ["first 20", "tenth", "loading", "accuracy", "dense/bias"], strict=True):
        assert words in fault


def test_a_step_exported_without_its_weights_trains_as_in_tensorflow(directory):
    tasks.forget_earlier_models()
    step = catalog.build_step(DLRM, small=True)
    names = [variable.name for variable in stored.load_recipe(directory, DLRM).variables]
    start = dict(zip(names, stored.load_variables(directory, DLRM)))
    for variable in step.trainable:
        variable.assign(start[variable.path])
    bundle = stored.load_stored(directory, DLRM, backend="CPU")
    batch, runs = stored.draw_inputs(directory, DLRM, *step.size), tfbridge.stats().cluster_runs
    for _ in range(2):
        np.testing.assert_allclose(bundle(*batch), step(*map(tf.constant, batch)), rtol=1e-5)
    assert tfbridge.stats().cluster_runs == runs + 2
    variables = bundle.variables
    for variable in step.trainable:
        np.testing.assert_allclose(variables[variable.path], variable.numpy(), rtol=1e-5, atol=1e-7)
    assert (directory / DLRM / stored.BUNDLE).stat().st_size < start["top1/kernel"].nbytes / 10
    assert len(stored.load_graph(directory, DLRM, *step.size).main.updates) == len(variables)


def test_xla_is_donated_every_variable_that_the_step_writes(directory):
    text = stored.load_stablehlo(directory, DLRM, *stored.load_step_recipe(directory, DLRM).size)
    donated = {int(n) for n in re.findall(r"%arg(\d+): tensor<\w+> \{tf.aliasing_output", text)}
    recipe = stored.load_recipe(directory, DLRM)
    kept = [each.name for n, each in enumerate(recipe.variables, len(recipe.inputs)) if n not in donated]
    assert [name.rpartition("/")[2] for name in kept] == ["learning_rate"]


class InThisProcess(running.Worker):
    def __init__(self, begin):
        self.failure, self._trial = None, begin()

    def start(self, step):
        (future := Future()).set_result(getattr(self._trial, step)())
        return future

    def close(self, wait=True):
        pass


def race(directory, monkeypatch, change):
    class Peer(trials.Ours):
        def take_first_steps(self):
            figures = super().take_first_steps()
            return figures | change(figures)

    monkeypatch.setattr(running, "Worker", InThisProcess)
    monkeypatch.setattr(trials.Trial, "time_round", lambda self: 4.0 if type(self) is Peer else 2.0)
    for peer in "jax", "torch":
        monkeypatch.setitem(sys.modules, peer, None)
    job = trials.Job(directory, small=True)
    [row] = running.run(job, [DLRM], ["xla"], trials={"tfbridge": trials.Ours, "xla": Peer})
    hardware = {"gpu": "none", "driver": "none"}
    return report.markdown({"hardware": hardware, "versions": {}, "results": [row]})


@pytest.mark.parametrize(
    ("change", "cells"),
    [
        (lambda peer: {}, "| 2 | 4 |  | 2.00 |"),
        (lambda peer: {"losses": peer["losses"][:1] * 4}, "| FAILED: the error against XLA's losses"),
        (
            lambda peer: {"update": 2 * peer["update"]},
            "| FAILED: the error against XLA's first update is 0.5",
        ),
    ],
    ids=["same", "other losses", "other rows"],
)
def test_a_step_has_a_speed_only_if_it_trains_as_xlas_does(directory, monkeypatch, change, cells):
    assert f"| {DLRM} 16 {cells}" in race(directory, monkeypatch, change)


def test_a_peer_that_is_late_or_fails_costs_only_its_column(directory, tmp_path, monkeypatch):
    (tmp_path / "idle_trials.py").write_text(
        "import signal\n"
        "from tools.benchmarks.training.trials import Trial\n"
        "class Ready(Trial):\n"
        "    def _compile(self): return {'compile_seconds': 0}\n"
        "    def _step(self): return 1.0\n"
        "    def take_first_steps(self): return {'losses': [2.0]}\n"
        "    def time_round(self): return 3.0\n"
        "class Late(Ready):\n"
        "    def _compile(self): signal.pause()\n"
        "class Broken:\n"
        "    def __init__(self, *arguments): raise ValueError('no good')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from idle_trials import Broken, Late, Ready

    contenders = {"tfbridge": Ready, "xla": Broken, "torch": Late}
    [row] = running.run(trials.Job(directory, small=True), [DLRM], ["xla", "torch"], 0, contenders)
    assert "failure" not in row and row["microseconds"] == {"tfbridge": [3.0] * trials.PACE.rounds}
    assert row["peer_failures"] == {"xla": "ValueError: no good", "torch": "it was not ready within 0 s"}
